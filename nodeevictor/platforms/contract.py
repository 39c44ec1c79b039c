"""What a NodeUpgrade asks of its platform."""

import enum
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from nodeevictor.kube.client import Kube
from nodeevictor.kube.objects import Node


class PlatformError(Exception):
    """A call to the platform failed, and is made again later. The message names the cause."""


@dataclass(frozen=True, kw_only=True)
class PlatformContext:
    """What a platform is given."""

    kube: Kube
    name: str  # the NodeUpgrade's
    uid: str  # the NodeUpgrade's, from which names and idempotency tokens are derived
    # Why these nodes may hold needed data, guarded or not, or "" if a fresh check shows that they
    # hold none. A platform calls it right before it deletes anything.
    why_not_clear: Callable[[Sequence[str]], Awaitable[str]]


class UpdateOutcome(enum.Enum):
    """How one attempt of a platform's own update stands."""

    RUNNING = enum.auto()
    SUCCEEDED = enum.auto()
    TIMED_OUT = enum.auto()  # a drain passed its deadline, so another attempt may get further
    FAILED = enum.auto()


@dataclass(frozen=True, slots=True)
class Update:
    """One attempt of a platform's own update."""

    id: str
    outcome: UpdateOutcome
    message: str = ""


class Platform:
    """The interface of a platform. By itself it is no platform, and adds and removes nothing.

    Every method can be called again at any time, by a new leader too, and must then do nothing
    twice. None waits for the platform: one that returns text returns what it is waiting for, as a
    clause, or "" once it is done. Each may raise `PlatformError`, and none ever forces a drain.
    """

    # Its new nodes come unasked, so no placeholder pods are needed for an autoscaler.
    adds_nodes = False

    def __init__(self, context: PlatformContext):
        self.context = context

    def will_delete(self, node: Node) -> bool:
        """Return whether `finish` would destroy this node, which the upgrade must then include."""
        return False

    async def blockers(self, nodes: Sequence[Node], others: Sequence[Node]) -> list[str]:
        """Return, as clauses, why these nodes cannot be upgraded. It changes nothing."""
        return []

    async def add_nodes(self) -> str:
        """Bring up the new nodes. No member leaves until this is done."""
        return ""

    async def update(self, attempt: int, known_id: str) -> Update:
        """Start this attempt of the platform's own update unless it exists, and return its state.

        It is called only where `PlatformSpec.drains_by_itself` is true.
        """
        raise PlatformError("this platform has no update of its own")

    async def remove(self, node: Node) -> str:
        """Remove one emptied node, if this platform removes them one by one."""
        return ""

    async def finish(self) -> str:
        """Remove what is left of the old nodes, once all have been emptied."""
        return ""

    async def cancel(self) -> str:
        """Undo what can be undone, because the NodeUpgrade was deleted before it had succeeded.

        The emptied nodes are opened to pods once this is done, so it waits for any that it has
        begun to delete.
        """
        return ""
