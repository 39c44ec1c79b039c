"""Judges the placement groups, and whether the manager's statistics are current. Does no I/O.

A placement group is clean if it is `active+clean`, also while it is being scrubbed or trimmed.
`active+clean+remapped` is not clean, because its data may have nowhere to go. `ceph status` is
never used: it shows everything clean while the manager is dead.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable

from nodeevictor.drivers.ceph.maps import Maps
from nodeevictor.drivers.ceph.responses import Group, Statistics
from nodeevictor.drivers.ceph.rook import osd_name

_NO_OSD = 2**31 - 1  # a missing part of an erasure-coded group
_HOUSEKEEPING = frozenset({"scrubbing", "deep", "snaptrim", "snaptrim_wait"})
_CLEAN = frozenset({"active", "clean"})
_SHORT = frozenset({"active", "clean", "undersized", "degraded", "remapped"})
_MOVING = frozenset({"backfilling", "recovering"})
_STATES_SHOWN = 2


def words(group: Group) -> frozenset[str]:
    """Return the words of a placement group's state, without those for scrubbing and trimming."""
    return frozenset(group.state.split("+")) - _HOUSEKEEPING


def holders(group: Group) -> set[int]:
    """Return the OSDs in a placement group's acting set."""
    return set(group.acting) - {_NO_OSD}


def describe(groups: Iterable[Group]) -> str:
    """Return a clause such as "3 placement groups are active+recovering"."""
    states = Counter(group.state[:100] for group in groups)
    count, shown = states.total(), sorted(state for state, _ in states.most_common(_STATES_SHOWN))
    subject = "1 placement group is" if count == 1 else f"{count} placement groups are"
    others = ", among other states" if len(states) > len(shown) else ""
    return f"{subject} {' or '.join(shown)}{others}"


def _is_short(group: Group, maps: Maps) -> bool:
    """It lacks a place for a copy, and nothing moves. A former holder may stand in meanwhile."""
    state, pool, places = words(group), maps.pools.get(group.pool), set(group.up) - {_NO_OSD}
    lacks_one = pool is not None and len(places) < pool.size and places <= holders(group)
    is_told = "undersized" in state or state == {*_CLEAN, "remapped"}
    return lacks_one and is_told and "active" in state and state <= _SHORT


class Groups:
    """The placement groups of one reading, sorted by whether they are clean."""

    def __init__(self, statistics: Statistics, maps: Maps):
        self.reports = {report.osd: report for report in statistics.osd_stats}
        self.short: list[Group] = []  # they lack an OSD, and the rest have every object
        self.unsettled: list[Group] = []  # neither that nor clean
        self._on: dict[int, list[Group]] = defaultdict(list)
        self._every = statistics.pg_stats
        settled: list[Group] = []
        for group in self._every:
            for number in {*group.up, *group.acting}:
                self._on[number].append(group)
            if is_short := _is_short(group, maps):
                self.short.append(group)
            (settled if is_short or words(group) == _CLEAN else self.unsettled).append(group)
        self.staleness = self._staleness(statistics, settled, maps)  # a clause, or empty

    @property
    def are_clean(self) -> bool:
        """Whether every placement group is clean, according to current statistics."""
        return not (self.short or self.unsettled or self.staleness)

    @property
    def are_moving(self) -> bool:
        """Whether data is being recovered or backfilled."""
        return any(words(group) & _MOVING for group in self.unsettled)

    def on(self, number: int) -> list[Group]:
        """Return the placement groups that are on this OSD, or are moving to it."""
        return self._on.get(number, [])

    def bytes_on(self, number: int) -> int | None:
        """Return the size of the data that the OSD still has to hold, if it is known.

        The OSD's own usage would be too high, since a placement group that has moved is deleted
        only later.
        """
        report = self.reports.get(number)
        if report is None or not report.kb:
            return None
        acting = sum(number in group.acting for group in self.on(number))
        return report.kb_used_data * 1024 * acting // max(report.num_pgs, acting, 1)

    def _staleness(self, statistics: Statistics, settled: list[Group], maps: Maps) -> str:
        """Where they contradict the OSD map, which is never behind."""
        expected = {number: pool.pg_num for number, pool in maps.pools.items() if pool.pg_num}
        if not statistics.pg_ready or Counter(g.pool for g in self._every) != expected:
            return "the manager does not know every placement group yet"
        for number in sorted(maps.up - maps.drained):
            report = self.reports.get(number)
            if report is None or report.up_from != maps.osds[number].up_from:
                return f"the manager has not heard from {osd_name(number)} since it started"
        remapped = {each.pgid: set(each.osds) for each in maps.dump.pg_temp}
        for group in settled:
            if down := holders(group) - maps.up:
                return f"the manager still counts on {osd_name(min(down))}, which is down"
            if drained := maps.drained.intersection(group.up):
                return f"the manager has not noticed that {osd_name(min(drained))} is to be emptied"
            is_whole = len(holders(group)) >= maps.pools[group.pool].size
            # An entry with the same OSDs only picks the primary, and can stay for good.
            is_moving = group.pgid in remapped and remapped[group.pgid] != set(group.up)
            if words(group) == _CLEAN and (is_moving or not is_whole):
                return "the manager calls a placement group clean that is being moved"
        return ""
