"""What the Lease says: who holds it, and whether `uninstall` has asked for anything. No I/O."""

import contextlib
import datetime
from collections.abc import Iterable, Mapping

import msgspec
from msgspec.structs import replace

from nodeevictor.kube.object_watch import Document
from nodeevictor.model import names

DURATION = 15  # the others wait this long after the last renewal that they saw
GOOD_FOR = 10.0  # the holder acts this long after it sent its last renewal
REQUEST_LAPSES = 60.0
UNINSTALL = f"{names.GROUP}/uninstall"
MARKS = f"{names.GROUP}/marks"
STANDING_DOWN = f"{names.GROUP}/standing-down"
HIGHEST_EPOCH = 2**30  # the field is an int32, so a wild value elsewhere must not be followed
_LONGEST_DURATION = 120


class UninstallRequest(msgspec.Struct, frozen=True, kw_only=True):
    """The annotation by which the `uninstall` command asks the daemon to stop.

    The command changes `beat` while it runs, so the request of a killed command lapses.
    """

    by: str
    forced: bool = False
    removing: bool = False  # the wait is over, and the command needs the Lease
    beat: int = 0


def request_on(lease: Document | None) -> UninstallRequest | None:
    """Return the Lease's uninstall request, if it has one that can be read."""
    with contextlib.suppress(msgspec.DecodeError, RecursionError):
        if lease and UNINSTALL in lease.metadata.annotations:
            return msgspec.json.decode(lease.metadata.annotations[UNINSTALL], type=UninstallRequest)
    return None


def with_request(lease: Document, request: UninstallRequest | None) -> Document:
    """Return the Lease with this uninstall request, or with none."""
    return annotated(lease, {UNINSTALL: msgspec.json.encode(request).decode() if request else ""})


def annotated(lease: Document, notes: Mapping[str, str]) -> Document:
    """Return the Lease with these annotations. An empty value removes its annotation."""
    annotations = {
        key: text for key, text in lease.metadata.annotations.items() if key not in notes
    }
    annotations |= {key: text for key, text in notes.items() if text}
    return replace(lease, metadata=replace(lease.metadata, annotations=annotations))


def holder_of(lease: Document | None) -> str:
    """Return the identity of the Lease's holder, or an empty string."""
    return str(lease.spec.get("holderIdentity") or "") if lease else ""


def epoch_of(lease: Document | None) -> int:
    """Return the Lease's epoch, which grows with each change of leader."""
    return int(lease.spec.get("leaseTransitions") or 0) if lease else 0


def duration_of(lease: Document) -> float:
    """Return how many seconds the Lease lasts after a renewal, kept within sane limits."""
    return min(_LONGEST_DURATION, max(DURATION, int(lease.spec.get("leaseDurationSeconds") or 0)))


def identity(name: str, seat: str, nonce: str) -> str:
    """Return a process's `holderIdentity`.

    `seat` names a place that only one process can have at a time, such as a listening address.
    """
    return f"{name}_{seat}_{nonce}"


def share_a_seat(one: str, other: str) -> bool:
    """Whether two identities have the same seat.

    Only one of the two processes can then be alive.
    """
    seats = [each.split("_")[-2:-1] for each in (one, other)]
    return seats[0] == seats[1] and seats[0] not in ([], [""])


def next_epoch(own: int | None, seen: Iterable[int]) -> int:
    """Return the epoch under which to lead, given the epochs that leaders have left on objects.

    `own` is the epoch of this replica's unbroken leadership. It stays unless a higher one is seen.
    """
    highest = max((epoch for epoch in seen if 0 <= epoch <= HIGHEST_EPOCH), default=0)
    return own if own is not None and own >= highest else highest + 1


def held(lease: Document, holder: str, epoch: int, now: float) -> Document:
    """Return the Lease as taken or renewed by `holder` at the time `now`."""
    stamp = datetime.datetime.fromtimestamp(now, datetime.UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    spec = {
        "holderIdentity": holder,
        "leaseDurationSeconds": DURATION,
        "leaseTransitions": epoch,
        "acquireTime": lease.spec.get("acquireTime") if holder_of(lease) == holder else stamp,
        "renewTime": stamp,
    }
    return replace(lease, spec=spec)


def given_up(lease: Document) -> Document:
    """Return the Lease with no holder, so that another replica can take it at once."""
    return replace(lease, spec=lease.spec | {"holderIdentity": ""})
