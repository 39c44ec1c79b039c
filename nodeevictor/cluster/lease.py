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
    """Its command changes `beat` while it lives, so that a killed one does not stand for ever."""

    by: str
    forced: bool = False
    removing: bool = False  # the wait is over, and the command needs the Lease
    beat: int = 0


def request_on(lease: Document | None) -> UninstallRequest | None:
    with contextlib.suppress(msgspec.DecodeError, RecursionError):
        if lease and UNINSTALL in lease.metadata.annotations:
            return msgspec.json.decode(lease.metadata.annotations[UNINSTALL], type=UninstallRequest)
    return None


def with_request(lease: Document, request: UninstallRequest | None) -> Document:
    return annotated(lease, {UNINSTALL: msgspec.json.encode(request).decode() if request else ""})


def annotated(lease: Document, notes: Mapping[str, str]) -> Document:
    """An empty note is removed."""
    annotations = {
        key: text for key, text in lease.metadata.annotations.items() if key not in notes
    }
    annotations |= {key: text for key, text in notes.items() if text}
    return replace(lease, metadata=replace(lease.metadata, annotations=annotations))


def holder_of(lease: Document | None) -> str:
    return str(lease.spec.get("holderIdentity") or "") if lease else ""


def epoch_of(lease: Document | None) -> int:
    return int(lease.spec.get("leaseTransitions") or 0) if lease else 0


def duration_of(lease: Document) -> float:
    return min(_LONGEST_DURATION, max(DURATION, int(lease.spec.get("leaseDurationSeconds") or 0)))


def identity(name: str, seat: str, nonce: str) -> str:
    return f"{name}_{seat}_{nonce}"


def share_a_seat(one: str, other: str) -> bool:
    """Two processes of one seat never live at once."""
    seats = [each.split("_")[-2:-1] for each in (one, other)]
    return seats[0] == seats[1] and seats[0] not in ([], [""])


def next_epoch(own: int | None, seen: Iterable[int]) -> int:
    """`own` is the epoch of a term that has not been broken, which stays unless it was passed."""
    highest = max((epoch for epoch in seen if 0 <= epoch <= HIGHEST_EPOCH), default=0)
    return own if own is not None and own >= highest else highest + 1


def held(lease: Document, holder: str, epoch: int, now: float) -> Document:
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
    return replace(lease, spec=lease.spec | {"holderIdentity": ""})
