"""Follows each process group from one reading to the next. Does no I/O.

Status calls the database healthy for a minute after a storage server dies or restarts on a wiped
disk, and all through maintenance. Only comparing with what should be there shows the damage. A
group's parts are its processes and its storage servers: once seen, a part is expected until it is
excluded, or until its data is proven rebuilt.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from msgspec import Struct, structs

from nodeevictor.drivers.common.contract import why_not_running
from nodeevictor.drivers.foundationdb import health, membership
from nodeevictor.drivers.foundationdb.copying import Removal, follow
from nodeevictor.drivers.foundationdb.identity import Identity
from nodeevictor.drivers.foundationdb.raw_status import Disk, Group, RawStatus, find_groups
from nodeevictor.drivers.foundationdb.status import Locality, Recovery
from nodeevictor.model.drain_state import Move

# FoundationDB takes 60 s to declare a failure and 5 s to publish it. No setting shortens these.
FAILURE_SHOWS_WITHIN = 65
ABSENCE = 150
CALM = 75
_LONGEST_PAUSE = 180  # between readings; time that nobody watched proves nothing


class Record(Struct, frozen=True, kw_only=True):
    """What is known of one group, as of the last reading."""

    zone: str | None = None
    locality: Locality | None = None  # the last that it reported
    disk: Disk | None = None  # when it was last whole
    processes: frozenset[str] = frozenset()  # expected
    storage_ids: frozenset[str] = frozenset()  # expected
    wiggled_ids: frozenset[str] = frozenset()  # those that the wiggle was emptying
    missing: frozenset[str] = frozenset()  # expected parts that the reading lacks
    missing_since: float | None = None  # counted outside maintenance only
    rebuilt_at: float | None = None  # when those count as rebuilt, if the database stays whole
    has_reported: bool = False
    has_restarted: bool = False  # since the reading before
    was_marked: bool = False
    skipped_exclusion: bool = False
    was_seen_empty: bool = False  # all its processes were, and none has held anything since
    is_evacuated: bool = False
    is_rebuilt: bool = False  # it is dead, and its data is whole elsewhere
    is_bystander: bool = False
    removal: Removal | None = None

    @property
    def is_drained(self) -> bool:
        """Whether the group holds nothing that the database needs."""
        return self.is_evacuated or self.is_rebuilt or self.is_bystander

    @property
    def lost_storage_ids(self) -> frozenset[str]:
        """The IDs of the storage servers that the group had, and no longer reports."""
        return self.missing & self.storage_ids


@dataclass(frozen=True, slots=True)
class ProcessGroupHistory:
    """What the readings so far have shown of every process group."""

    records: Mapping[str, Record] = field(default_factory=dict)
    sampled_at: float | None = None  # None after a break in the readings
    stable_since: float | None = None
    watched_since: float = 0  # see `_watched_since`; a few failed readings do not move this
    # Of the last usable reading:
    usable_at: float = 0
    generation: int | None = None
    recovery: Recovery = field(default_factory=Recovery)

    def interrupted(self) -> "ProcessGroupHistory":
        """Return the history after a failed reading, in which every wait starts again."""
        return replace(self, sampled_at=None, stable_since=None)

    def emptied(self, groups: Mapping[str, Group]) -> frozenset[str]:
        """Return the drained groups that only linger in their FoundationDBCluster.

        They must be stored, because they can never be seen to be empty again.
        """
        return frozenset(
            name
            for name, group in groups.items()
            if group.is_being_cleared_up and self.records[name].is_drained
        )


def with_known_recovery(before: ProcessGroupHistory, raw_status: RawStatus) -> RawStatus:
    """Return the reading with what a slow status left out about the last recovery.

    An unchanged generation shows that there has been none since the reading before. Otherwise a
    recovery of unknown age counts as having just happened.
    """
    state = raw_status.status.cluster
    if state.generation is None:
        return raw_status
    now = state.recovery_state
    then = before.recovery if state.generation == before.generation else Recovery()
    age, old_age = now.seconds_since_last_recovered, then.seconds_since_last_recovered
    if age is None or age < 0:
        age = 0 if old_age is None else old_age + max(0, raw_status.taken_at - before.usable_at)
    recovery = structs.replace(now if now.name else then, seconds_since_last_recovered=age)
    state = structs.replace(state, recovery_state=recovery)
    return replace(raw_status, status=structs.replace(raw_status.status, cluster=state))


def merge_responses(
    before: ProcessGroupHistory, raw_status: RawStatus
) -> tuple[ProcessGroupHistory, dict[str, Group]]:
    """Return the history after one more reading, and that reading's groups.

    The status must be usable.
    """
    if raw_status.taken_at - before.usable_at > _LONGEST_PAUSE:
        before = ProcessGroupHistory(before.records, watched_since=raw_status.ended_at)
    moves = [move for move in raw_status.moves if not _is_for_a_leftover_disk(move)]
    known = {move.member: _as_recorded(move) for move in moves} | dict(before.records)
    moving = {move.member for move in raw_status.moves}
    groups = find_groups(raw_status, known)

    is_stable = not health.unhealthy(raw_status.status) and not health.is_healing(raw_status.status)
    stable_since = raw_status.ended_at if before.stable_since is None else before.stable_since
    count = _Count(raw_status, groups, before.sampled_at, stable_since if is_stable else None)
    records = {}
    for name, group in groups.items():
        record = count.update(known.get(name) or Record(), group)
        is_gone = not (group.entry or group.expected or group.processes or name in moving)
        if not (is_gone and (record.is_drained or membership.is_stray(name))):
            records[name] = record
    after = ProcessGroupHistory(
        records,
        sampled_at=raw_status.ended_at,
        stable_since=count.stable_since,
        watched_since=_watched_since(before, raw_status),
        usable_at=raw_status.ended_at,
        generation=raw_status.status.cluster.generation,
        recovery=raw_status.status.cluster.recovery_state,
    )
    return after, {name: groups[name] for name in records}


def _watched_since(before: ProcessGroupHistory, raw_status: RawStatus) -> float:
    """The start of the first stretch in which the loss of a server would have shown, and did not.

    From its end on, the readings have seen every server that holds data.
    """
    if before.usable_at >= before.watched_since + FAILURE_SHOWS_WITHIN:
        return before.watched_since
    if health.missing_copies(raw_status.status) or raw_status.slot.zone is not None:
        return raw_status.ended_at
    age = raw_status.status.cluster.recovery_state.seconds_since_last_recovered or 0
    return max(before.watched_since, raw_status.ended_at - age)


def _is_for_a_leftover_disk(move: Move) -> bool:
    """No reading knew the member, so the planner judges its disk by the whole database."""
    return move.zone is None and not move.driver_data and not move.forced


def _as_recorded(move: Move) -> Record:
    """What a daemon that has just started knows of a group that it was moving.

    Having asked for an exclusion does not show that the operator marked the group.
    """
    identity = Identity.of(move)
    return Record(
        zone=move.zone,
        storage_ids=frozenset(identity.storage_ids),
        has_reported=True,
        was_marked=identity.evacuated,
        is_evacuated=identity.evacuated,
    )


class _Count:
    def __init__(
        self,
        raw_status: RawStatus,
        groups: Mapping[str, Group],
        previous_at: float | None,
        stable_since: float | None,
    ):
        self.stable_since = stable_since
        self._sample = raw_status
        self._previous_at = previous_at
        self._emptied = membership.emptied_in(raw_status.members.driver_state)
        # Setting or clearing any zone restarts FoundationDB's own failure timers.
        self._clocks_run = previous_at is not None and raw_status.slot.zone is None
        processes = (raw_status.status.cluster.processes or {}).values()
        self._has_nameless_roles = any(not p.locality and p.roles != () for p in processes)
        self._own_groups_report = any(g.is_own and g.processes for g in groups.values())
        self._foreign_hosts = {p.host for g in groups.values() if not g.is_own for p in g.processes}

    def update(self, before: Record, group: Group) -> Record:
        if self._is_a_bystander(group):
            return Record(is_bystander=True)
        was_marked = group.is_marked if group.entry else before.was_marked
        skipped = group.skips_exclusion if group.entry else before.skipped_exclusion
        was_seen_empty = self._was_seen_empty(before, group)
        is_evacuated = was_seen_empty and not skipped and self._is_evacuated(before, group)

        names = frozenset(group.process_names)
        ids = frozenset(role.id for role in group.roles("storage") if role.has_figures)
        processes = (before.processes | names) or frozenset({group.id})
        if not before.has_reported or not before.processes - {group.id}:
            processes = names or processes
        wiggled = self._wiggled(before, group)
        listed = {role.id for role in group.roles("storage")}
        storage_ids = (before.storage_ids | ids) - (wiggled - listed)
        if is_evacuated or before.is_rebuilt:
            processes, storage_ids = names, ids
        elif group.is_complete and names >= processes and all(p.excluded for p in group.processes):
            storage_ids = ids

        missing = (processes - names) | (storage_ids - ids)
        missing_since = before.missing_since if missing else None
        if missing and not (self._clocks_run and missing <= before.missing):
            missing_since = self._sample.ended_at
        is_rebuilt = before.is_rebuilt and not names
        can_be_rebuilt = names or self._is_surely_dead(group)
        rebuilt_at = self._rebuilt_at(missing_since) if can_be_rebuilt else None
        if rebuilt_at is not None and self._sample.taken_at >= rebuilt_at:
            processes, storage_ids, missing, missing_since = names, ids, frozenset(), None
            is_rebuilt, rebuilt_at = not names, None

        return Record(
            zone=_zone(before, group, has_lost_data=bool(storage_ids - ids)),
            locality=group.locality if names else before.locality,
            disk=(group.disk if group.is_complete and not missing else None) or before.disk,
            processes=processes,
            storage_ids=storage_ids,
            wiggled_ids=wiggled & listed,
            missing=missing,
            missing_since=missing_since,
            rebuilt_at=rebuilt_at,
            has_reported=before.has_reported or bool(names),
            has_restarted=before.has_reported and not before.missing and self._is_young(group),
            was_marked=was_marked,
            skipped_exclusion=skipped,
            was_seen_empty=was_seen_empty,
            is_evacuated=is_evacuated,
            is_rebuilt=is_rebuilt,
            removal=follow(before.removal, group, self._sample.ended_at),
        )

    def _wiggled(self, before: Record, group: Group) -> frozenset[str]:
        """The storage servers that may vanish from the group without any loss.

        A server stays in the status of a running process until its data has been moved off. After
        a restart it may have gone with its disk instead.
        """
        has_run_on = self._previous_at is not None and not self._is_young(group)
        if not (has_run_on and _is_whole(before, group)) or (
            group.is_own and why_not_running(group.pod)
        ):
            return frozenset()
        named = self._sample.status.cluster.storage_wiggler.wiggle_server_ids
        return before.wiggled_ids | (before.storage_ids - before.missing).intersection(named)

    def _is_a_bystander(self, group: Group) -> bool:
        """Whether the pod only borrows the cluster's label, as a shell for fdbcli may."""
        pod, cluster = group.pod, self._sample.cluster
        if pod is None or not membership.is_stray(group.id) or pod.metadata.controller:
            return False
        return not (
            any(volume.is_persistent_kind for volume in pod.spec.volumes)
            or pod.metadata.name in map(cluster.pod_name, cluster.status.process_groups)
            or pod.status.pod_ip in self._foreign_hosts
        )

    def _was_seen_empty(self, before: Record, group: Group) -> bool:
        """An absent process proves nothing: it can hold the last copy.

        Nor does the operator's `exclusionTimestamp`, which outlasts an `include` for a while.
        """
        if not group.reports_nothing_held:
            return False
        if _is_whole(before, group) or not membership.keeps_data(group.process_class):
            return True
        if group.id in self._emptied and group.is_being_cleared_up:
            return True
        return before.is_evacuated or (before.was_seen_empty and self._previous_at is not None)

    def _is_evacuated(self, before: Record, group: Group) -> bool:
        """EVACUATED, for a group that was seen empty."""
        is_whole = _is_whole(before, group)
        if self._has_nameless_roles and not is_whole and not before.is_evacuated:
            return False  # an unreachable process loses its name, so those roles could be ours
        if group.entry:
            return group.is_marked and group.entry.is_confirmed_empty
        if group.pod:
            return before.is_evacuated and before.was_marked
        has_left_its_cluster = before.was_marked and bool(
            self._sample.cluster.status.process_groups
        )
        # With no CR to ask, all its processes must have been seen empty.
        return has_left_its_cluster or before.is_evacuated or is_whole

    def _rebuilt_at(self, missing_since: float | None) -> float | None:
        if missing_since is None or self.stable_since is None:
            return None
        return max(missing_since + ABSENCE, self.stable_since + CALM)

    def _is_surely_dead(self, group: Group) -> bool:
        """A running pod could be serving under a name that we do not know it by."""
        pod = group.pod
        if pod is None or pod.status.phase != "Running":
            return True
        if membership.is_stray(group.id) or pod.status.pod_ip in self._foreign_hosts:
            return False
        return self._own_groups_report

    def _is_young(self, group: Group) -> bool:
        if self._previous_at is None or (group.is_own and why_not_running(group.pod)):
            return False
        pause = self._sample.taken_at - self._previous_at
        return any((process.uptime_seconds or 0) < pause for process in group.processes)


def _is_whole(before: Record, group: Group) -> bool:
    """Whether every process reports. Until one has, the group's ID stands in for their names."""
    expected = before.processes - {group.id}
    return bool(group.processes) and group.is_complete and group.process_names >= expected


def _zone(before: Record, group: Group, *, has_lost_data: bool) -> str | None:
    if not group.processes:
        return before.zone or (group.entry.fault_domain if group.entry else None) or None
    # Data that it has lost was in the zone that it came from, so it stands for two zones.
    if has_lost_data and group.reported_zone != before.zone:
        return None
    return group.reported_zone
