"""What only many readings can show: that OSDs report, and that an empty one stays so. Does no I/O.

The manager answers from the OSDs' last reports, which come every 5 to 60 s. So after any change its
answers are old for a while, and if reports stop, they stay old.
"""

import statistics
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from nodeevictor.drivers.ceph.raw_status import RawStatus
from nodeevictor.drivers.ceph.responses import Osd
from nodeevictor.drivers.ceph.rook import osd_name, osd_number
from nodeevictor.drivers.common import copying

CLEAN_FOR = 12  # more than two periods of the statistics
_LONGEST_PERIOD = 60  # to which a busy manager raises mgr_stats_period by itself
_LONGEST_PAUSE = 90  # between readings; time that nobody watched proves nothing


@dataclass(frozen=True, slots=True)
class OsdReport:
    """What the readings have shown of one OSD's reports to the manager."""

    seq: int
    first_seen_at: float
    sent_after: float | None  # None until it has been seen to change
    last_seen_at: float
    last_stood: float = 0  # how long the report before this one was seen to be the latest


@dataclass(frozen=True, slots=True)
class History:
    """What earlier readings have shown: reports, how long all has been clean, and empty OSDs."""

    taken_at: float | None = None  # None after a break in the readings
    layout: int = 0
    layout_since: float = 0
    clean_since: float | None = None  # with no change of the layout either
    osd_reports: Mapping[int, OsdReport] = field(default_factory=dict)
    empty: Mapping[int, str] = field(default_factory=dict)  # proven so, each with its `_run`
    copies: Mapping[int, copying.Copying] = field(default_factory=dict)

    def interrupted(self) -> "History":
        """Return the history after a failed reading, which keeps only the progress of copies."""
        return History(copies=self.copies)

    @property
    def period(self) -> float:
        """The time between two reports of most OSDs. Sparse readings make it too short."""
        stood = [each.last_stood for each in self.osd_reports.values()]
        return min(statistics.median_low(stood), _LONGEST_PERIOD) if stood else 0

    def unheard(self, osds: Iterable[int], since: float) -> list[int]:
        """Return those of these OSDs that are not known to have reported after that time."""
        sent = (
            (n, self.osd_reports[n].sent_after if n in self.osd_reports else None) for n in osds
        )
        return sorted(number for number, after in sent if after is None or after < since)

    def has_stayed_clean(self, raw_status: RawStatus) -> bool:
        """Whether all has been clean for `CLEAN_FOR` seconds, and every OSD has reported since."""
        since = self.clean_since
        if since is None or raw_status.taken_at - since < CLEAN_FOR:
            return False
        return not self.unheard(raw_status.maps.up - raw_status.maps.drained, since)


def stored_proofs(driver_state: Mapping[str, str]) -> dict[int, str]:
    """Return the stored proofs that OSDs are empty, by OSD number."""
    numbered = ((osd_number(member), proof) for member, proof in driver_state.items())
    return {number: proof for number, proof in numbered if number is not None}


def proofs_to_store(history: History, raw_status: RawStatus) -> dict[str, str]:
    """Return the proofs that OSDs are empty, to be stored in the policy's status.

    An OSD that is empty and down stays empty until it starts, even across a restart of the daemon.
    """
    return {osd_name(n): run for n, run in history.empty.items() if n not in raw_status.maps.up}


def follow(before: History, raw_status: RawStatus) -> History:
    """Return the history after one more reading."""
    if (
        before.taken_at is not None
        and not 0 <= raw_status.taken_at - before.taken_at <= _LONGEST_PAUSE
    ):
        before = before.interrupted()
    layout = raw_status.maps.layout
    is_same = before.taken_at is not None and layout == before.layout
    clean_since = before.clean_since if is_same else None
    if not raw_status.groups.are_clean:
        clean_since = None
    elif clean_since is None:
        clean_since = raw_status.taken_at
    now = History(
        taken_at=raw_status.taken_at,
        layout=layout,
        layout_since=before.layout_since if is_same else raw_status.taken_at,
        clean_since=clean_since,
        osd_reports=_osd_reports(before, raw_status),
        copies={
            number: copying.follow(before.copies.get(number), left, raw_status.taken_at)
            for number in raw_status.maps.drained
            if (left := raw_status.groups.bytes_on(number)) is not None
        },
    )
    proven = stored_proofs(raw_status.members.driver_state) | dict(before.empty)
    return replace(now, empty=_empty(proven, raw_status, now.has_stayed_clean(raw_status)))


def _osd_reports(before: History, raw_status: RawStatus) -> dict[int, OsdReport]:
    osd_reports = {}
    for number in raw_status.maps.up & raw_status.groups.reports.keys():
        seq, last = raw_status.groups.reports[number].seq, before.osd_reports.get(number)
        if last and seq == last.seq:
            osd_reports[number] = replace(last, last_seen_at=raw_status.ended_at)
        else:  # one that goes back is another manager's older news
            sent_after = before.taken_at if last and seq > last.seq else None
            stood = last.last_seen_at - last.first_seen_at if last else 0
            osd_reports[number] = OsdReport(
                seq, raw_status.ended_at, sent_after, raw_status.ended_at, stood
            )
    return osd_reports


def _empty(
    proven: Mapping[int, str], raw_status: RawStatus, has_stayed_clean: bool
) -> dict[int, str]:
    """A proof is kept, since Ceph vouches for no OSD that is down while any group is unclean."""
    maps, empty = raw_status.maps, {}
    for number in maps.drained:
        run, is_safe = _run(maps.osds[number]), number in raw_status.safe_to_destroy
        is_still_so = proven.get(number) == run and (is_safe or number not in maps.up)
        if is_still_so or (is_safe and has_stayed_clean):
            empty[number] = run
    # Purged since, and its Deployment is still there.
    seated = (number for number in proven if osd_name(number) in raw_status.members.by_id)
    return empty | {number: proven[number] for number in seated if number not in maps.osds}


def _run(osd: Osd) -> str:
    """Names one OSD from one of its starts to the next."""
    return f"{osd.uuid}@{osd.up_from}"
