"""The form of `status.state`: all that the daemon needs to resume."""

from typing import Any

import msgspec

from nodeevictor.model.drain_state import DrainState, Stored
from nodeevictor.model.selectors import PodSelector
from nodeevictor.model.units import Count, ObjectName, Seconds

FORMAT_VERSION = 1


class StateError(Exception):
    """A stored state that cannot be read. It must be kept as it is, and its pods held."""


class Disk(Stored, frozen=True, kw_only=True):
    """Where a member's local data was last seen, for when its pod is gone."""

    pod: ObjectName
    node: ObjectName
    node_uid: str
    claims: tuple[ObjectName, ...] = ()  # none for a host path


class DepartedPod(Stored, frozen=True, kw_only=True):
    """A pod that left a marked node, whose drainer may still be asking for its name."""

    pod_uid: str
    node: ObjectName
    node_uid: str
    at: Seconds


class Host(Stored, frozen=True, kw_only=True):
    """The node on which a member was last seen, so that its loss shows after a restart too."""

    node: ObjectName
    node_uid: str


class Loss(Stored, frozen=True, kw_only=True):
    """A member that was forced off its node or lost with it, until the database is whole."""

    node: ObjectName
    at: Seconds  # when the daemon noticed


class State(Stored, frozen=True, kw_only=True):
    """The content of `status.state`: all that the daemon needs to resume after a restart."""

    version: int
    counter: Count = 0  # makes every write a change, so that a stale writer conflicts
    drain_state: DrainState = msgspec.field(name="progress", default=DrainState())
    # A member holds a marked node, or a zone is open.
    drain_active: bool = msgspec.field(name="engaged", default=False)
    target: dict[str, Any] = {}  # the last usable driver section of the spec
    pod_selector: PodSelector | None = msgspec.field(name="scope", default=None)
    driver_state: dict[str, str] = msgspec.field(name="memo", default_factory=dict)  # the driver's
    disks: dict[str, Disk] = {}  # by member
    hosts: dict[str, Host] = {}  # by member: those with data that are not in `disks`
    losses: dict[str, Loss] = {}  # by member
    # By pod name.
    departed_pods: dict[str, DepartedPod] = msgspec.field(name="departures", default_factory=dict)
    budgets: tuple[ObjectName, ...] = ()  # PDBs that we have changed or created, or are about to
    last_request_at: Seconds | None = None
    # By node UID: who has asked since it was marked.
    requesters: dict[str, tuple[str, ...]] = msgspec.field(name="askers", default_factory=dict)
    forced_nodes: tuple[str, ...] = ()  # part of format 1. A force-release is recorded on its node
    epoch: int = 0  # of the leader that wrote it
    observing: bool = False  # the daemon stood down, and had no drain to finish


def decode_state(raw: object) -> State:
    """Return the stored state, or an empty one if there is none. Raises `StateError`."""
    if raw is None:
        return State(version=FORMAT_VERSION)
    version = raw.get("version") if isinstance(raw, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise StateError(f"status.state has format {version}, from a newer nodeevictor")
    try:
        return msgspec.convert(raw, State)
    except msgspec.ValidationError as error:
        raise StateError(f"status.state is damaged ({error})") from None


def encode_state(state: State) -> dict[str, Any]:
    """Return the JSON form of a state, for the policy's status."""
    return msgspec.json.decode(msgspec.json.encode(state), type=dict[str, Any])
