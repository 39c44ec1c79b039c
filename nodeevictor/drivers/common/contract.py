"""What the daemon asks of a driver."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from nodeevictor.drivers.common.transport import (
    NetworkTransport,
    Transport,
)
from nodeevictor.kube.client import Kube
from nodeevictor.kube.objects import Node, Pod, PodVolume
from nodeevictor.model.clock import Clock
from nodeevictor.model.drain_state import Move
from nodeevictor.model.observation import Observation, Traits
from nodeevictor.model.plan import Finish, Prepare
from nodeevictor.model.selectors import PodSelector

# Of one policy, under any driver. The state of more members on local disks might not fit in etcd.
MOST_MEMBERS = 2000


class DriverError(Exception):
    """A failure that the driver can explain. The message is shown to users: no secrets."""


class MissingDatabaseError(DriverError):
    """The object that the policy names does not exist."""


def check_size(subject: str, members: int) -> None:
    """Refuses a database that is too large. Call it before anything is made for each member."""
    if members > MOST_MEMBERS:
        raise DriverError(
            f"{subject} has {members} members, and one policy guards at most {MOST_MEMBERS}"
        )


def program_of(image: str) -> str:
    """An image's name, without the registry and the tag that an upgrade may change."""
    return image.partition("@")[0].rpartition("/")[2].partition(":")[0]


@dataclass(frozen=True, slots=True)
class ExpectedMember:
    """A member that exists or should."""

    id: str  # the database's own name for it
    pod_name: str
    pod: Pod | None
    volumes: tuple[PodVolume, ...]  # only those that hold its data
    is_excludable: bool = True  # if not, it is rebuilt where the others would be excluded
    pin: tuple[str, str] | None = None  # the label of the one node that has its host paths
    is_remembered: bool = False  # it has no pod, and no owner that we can read says that it should
    is_scaled_down: bool = False  # only its disk is left, since its StatefulSet is scaled to zero


@dataclass(frozen=True, slots=True)
class Members:
    by_id: Mapping[str, ExpectedMember]
    size: int  # members at full health, without surge
    # Stored, and given to the next `members`.
    driver_state: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class DriverContext:
    kube: Kube
    namespace: str
    clock: Clock
    nodes: Callable[[], Iterable[tuple[Node, bool]]]  # each node, and whether it is marked
    transport: Transport = field(default_factory=NetworkTransport)


class Driver(Protocol):
    """One database. The coroutines raise `DriverError` or `KubeError`, and either one holds.

    `resolve_selector` and `read` never overlap each other, nor do `prepare` and `finish`. The
    daemon may die
    at any point and call either of the last two again.
    """

    @property
    def traits(self) -> Traits: ...

    @property
    def fallback_selectors(self) -> Sequence[PodSelector]:
        """The pods to hold on the policy's word alone, before any survey has succeeded."""

    async def resolve_selector(self) -> PodSelector:
        """Reads the Kubernetes objects that describe the database. The scope has a selector."""

    def members(self, pods: Sequence[Pod], driver_state: Mapping[str, str]) -> Members:
        """Pure: seats every pod, and adds the members that the last survey expects, if any."""

    async def read(self, members: Members, moves: Sequence[Move], taken_at: float) -> Observation:
        """Asks the database. The roster comes from a live list of pods, begun at `taken_at`."""

    async def prepare(self, request: Prepare, members: Members) -> None: ...

    async def finish(self, request: Finish, members: Members) -> None: ...


def why_not_running(pod: Pod | None) -> str:
    """Empty if the pod may be serving. Otherwise a phrase to follow the member's name."""
    if pod is None:
        return "has no pod"
    if pod.is_terminating:
        return "is terminating"
    if not pod.spec.node_name:
        return "is not scheduled"
    if pod.status.phase != "Running":
        return f"is {pod.status.phase or 'Pending'}"
    return ""
