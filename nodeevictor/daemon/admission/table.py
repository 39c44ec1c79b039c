"""What a table of admission answers is made of: the question, the rows and the verdicts."""

import enum
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Generic, TypeVar

from nodeevictor.daemon.admission.views import Views
from nodeevictor.daemon.policy.config import PolicyConfig
from nodeevictor.daemon.policy.view import PolicyView
from nodeevictor.kube.objects import Node, Pod, Policy
from nodeevictor.model.drainers import Drainer
from nodeevictor.model.holds import Hold
from nodeevictor.telemetry.events import ObjectReference


@dataclass(frozen=True, slots=True, kw_only=True)
class Removal:
    """A caller's request to remove an object, as the API server passes it to the webhook."""

    namespace: str
    name: str
    username: str
    uid: str = ""  # of an eviction: the precondition, if the caller set one
    dry_run: bool = False
    grace_period: int = 0  # in seconds, if the caller set one
    requested_by: str = ""  # the descheduler's annotation


@dataclass(frozen=True, slots=True, kw_only=True)
class Eviction(Removal):
    """A request to evict a pod, of which it shows only the name."""

    token: str = ""  # the daemon's own evictions carry its credential's token


@dataclass(frozen=True, slots=True, kw_only=True)
class Deletion(Removal):
    """A DELETE, which shows the whole object."""

    kind: str  # pod, pvc or node
    is_terminating: bool = False
    is_forced: bool = False
    is_ready: bool = False
    old_pod: Pod | None = None
    old_node: Node | None = None


R_co = TypeVar("R_co", bound=Removal, covariant=True)


@dataclass(frozen=True, slots=True)
class Live:
    """The objects that have been read from the API server for one request.

    A name that is absent has not been read. A name with None was read, and does not exist.
    """

    pods: Mapping[str, Pod | None] = field(default_factory=dict)
    nodes: Mapping[str, Node | None] = field(default_factory=dict)
    # By namespace/name, the policies that the caches did not have in this version when they were
    # listed. None until then.
    new_policies: Mapping[str, PolicyConfig] | None = None
    policies: Mapping[str, Policy | None] = field(default_factory=dict)  # by namespace/name
    members: Mapping[str, Sequence[Pod]] = field(default_factory=dict)  # by the policy's key
    databases: frozenset[str] = frozenset()  # the policies whose next reading has been waited for


class Lookup(enum.Enum):
    """The kinds of object that a row can ask to have read live."""

    POD = enum.auto()
    NODE = enum.auto()
    POLICIES = enum.auto()  # all those of the request's namespace
    POLICY = enum.auto()
    MEMBERS = enum.auto()  # the pods of one policy
    DATABASE = enum.auto()  # a new reading, which arrives in the policy's view


@dataclass(frozen=True, slots=True)
class NeedLive:
    """No answer yet: read this object from the API server, add it to `Live`, and ask again."""

    lookup: Lookup
    name: str = ""


@dataclass(frozen=True, slots=True)
class WouldHold:
    """The Event for a request that passes only because the daemon is observe-only."""

    message: str
    subjects: tuple[ObjectReference, ...]


@dataclass(frozen=True, slots=True)
class Allow:
    """Let the request go on to the PDBs."""

    warning: str = ""
    would_hold: WouldHold | None = None
    # The policy that must still be at this version, and the UID of the pod to note on it first.
    note: tuple[Policy, str] | None = None


@dataclass(frozen=True, slots=True)
class PodRequest:
    """A request to record: the caller wants the pod of this name to leave `node`."""

    namespace: str
    name: str
    pod: Pod | None
    node: str


@dataclass(frozen=True, slots=True)
class Deny:
    """Record `requests`, and answer 429 with the hold.

    Recording a retry can show that its request has ended. The answer is then `hold_if_withdrawn`,
    where that is set.
    """

    hold: Hold
    requests: tuple[PodRequest, ...] = ()
    hold_if_withdrawn: Hold | None = None


@dataclass(frozen=True, slots=True)
class NotFound:
    """Answer 404, which tells a drainer that the pod has gone and that it may destroy the node."""

    message: str


@dataclass(frozen=True, slots=True)
class ProbeReply:
    """Refuse the daemon's own probe, with a message that proves that the webhook was called."""

    message: str


@dataclass(frozen=True, slots=True)
class Undecided:
    """Give no answer to a DELETE. It then passes at rest, and is refused during a drain."""

    cause: str


Verdict = Allow | Deny | NotFound | ProbeReply | Undecided


@dataclass(frozen=True)
class Question(Generic[R_co]):
    """A request, with all that a row may read. It lasts for one pass through a table."""

    request: R_co
    views: Views
    live: Live

    @cached_property
    def gated(self) -> Sequence[PolicyView]:
        """The policies of the request's namespace whose gate is the webhook, oldest first."""
        return [
            each for each in self.views.policies_in(self.request.namespace) if each.uses_webhook
        ]

    @cached_property
    def enforcing(self) -> Sequence[PolicyView]:
        """The gated policies that hold evictions, as opposed to only observing them."""
        return [each for each in self.gated if not each.is_observing]

    @property
    def sender(self) -> Drainer:
        """The caller's row in the table of drainers."""
        return self.views.sender(self.request.username, self.request.requested_by)


# A row returns None for a request that is not its case.
Row = Callable[[Question[R_co]], Verdict | NeedLive | None]


def first_answer(table: Sequence[Row[R_co]], question: Question[R_co]) -> Verdict | NeedLive:
    """Return the answer of the first row that applies. A table's last row must always apply."""
    for row in table:
        if answer := row(question):
            return answer
    raise LookupError("no row of the table applies")
