"""The form of `status.state`: all that the daemon needs to resume."""

from typing import Any

import msgspec

from nodeevictor.model.drain_state import Progress, Stored
from nodeevictor.model.selectors import Scope
from nodeevictor.model.units import Count, ObjectName, Seconds

FORMAT_VERSION = 1


class StateError(Exception):
    """The state must be kept as it is, and its pods held."""


class Disk(Stored, frozen=True, kw_only=True):
    """Where a member's local data was last seen, for when its pod is gone."""

    pod: ObjectName
    node: ObjectName
    node_uid: str
    claims: tuple[ObjectName, ...] = ()  # none for a host path


class Departure(Stored, frozen=True, kw_only=True):
    """A pod that left a marked node, whose drainer may still be asking for its name."""

    pod_uid: str
    node: ObjectName
    node_uid: str
    at: Seconds


class State(Stored, frozen=True, kw_only=True):
    version: int
    counter: Count = 0  # makes every write a change, so that a stale writer conflicts
    progress: Progress = Progress()
    engaged: bool = False  # a member holds a marked node, or a zone is open
    target: dict[str, Any] = {}  # the last usable driver section of the spec
    scope: Scope | None = None
    memo: dict[str, str] = {}  # the driver's
    disks: dict[str, Disk] = {}  # by member
    departures: dict[str, Departure] = {}  # by pod name
    budgets: tuple[ObjectName, ...] = ()  # PDBs that we have changed or created, or are about to
    last_request_at: Seconds | None = None
    askers: dict[str, tuple[str, ...]] = {}  # by node UID: who has asked since it was marked
    forced_nodes: tuple[str, ...] = ()  # part of format 1. A force-release is recorded on its node
    epoch: int = 0  # of the leader that wrote it
    observing: bool = False  # the daemon stood down, and had no drain to finish


def decode_state(raw: object) -> State:
    if raw is None:
        return State(version=FORMAT_VERSION)
    version = raw.get("version") if isinstance(raw, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise StateError(f"status.state has format {version}, from a newer nodeevictor")
    if isinstance(raw, dict) and isinstance(disks := raw.get("disks"), msgspec.Raw):
        raw = raw | {"disks": msgspec.json.decode(disks)}
    try:
        return msgspec.convert(raw, State)
    except msgspec.ValidationError as error:
        raise StateError(f"status.state is damaged ({error})") from None


def encode_state(state: State) -> dict[str, Any]:
    return msgspec.json.decode(msgspec.json.encode(state), type=dict[str, Any])
