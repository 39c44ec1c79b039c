"""What a run under faults needs to know of the database."""

import math
import time
from dataclasses import dataclass
from typing import Protocol

from nodeevictor.lab.objects import Object
from nodeevictor.model.units import parse_instant

_UNTIL_READY = 5


@dataclass(slots=True)
class Death:
    pod: Object
    began: float
    ended: float = math.inf

    @property
    def is_current(self) -> bool:
        """Also for a moment after its end, until the pod is seen to be Ready again."""
        return time.time() < self.ended + _UNTIL_READY


class Witness(Protocol):
    """Judges each eviction from outside the daemon, and picks the members to kill."""

    deaths: list[Death]
    evicted: set[str]
    """The UIDs of the members' pods that have been deleted."""
    violations: list[str]
    fewest_copies: int

    @property
    def nodes_reached(self) -> int:
        """How many nodes have had a member evicted."""

    @property
    def is_whole(self) -> bool:
        """The last member to go is back, so the next release is near."""

    async def look(self) -> None: ...

    async def run(self) -> None:
        """Looks until cancelled."""

    def pod_changed(self, old: Object | None, new: Object | None) -> None:
        """For a watch of the members' pods."""

    async def member_to_kill(self, *, is_severe: bool) -> tuple[Object, str] | None:
        """A pod and its role, in words, or None if none can be killed now."""


def deleted_at(pod: Object) -> float:
    """By the API server, since a watch can be late."""
    meta = pod.metadata
    if meta.deletion_timestamp is None:
        return time.time()
    return parse_instant(meta.deletion_timestamp) - (meta.deletion_grace_period_seconds or 0)
