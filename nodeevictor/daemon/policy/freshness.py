"""`Freshness`: the rule for which readings of a database may justify an action."""

import contextlib
import math
from collections.abc import AsyncIterator, Collection

from nodeevictor.kube.topics import Topic
from nodeevictor.model.clock import Clock


class Freshness:
    """The record of when one database was last disrupted, by the daemon or by anything else.

    A reading justifies an eviction only if it is recent, and began after the last disruption.
    The planner checks that on a snapshot. This object is live, so that the executor can check
    again right before each step that cannot be undone.
    """

    def __init__(self, clock: Clock):
        self.invalidated: Topic[[]] = Topic()  # a new reading is needed
        self.is_acting = False
        self._awaits_a_delete = False
        self._clock = clock
        self._disrupted_at = 0.0
        self._evicting: Collection[str] = ()

    @property
    def disrupted_at(self) -> float:
        """The time after which a reading must have begun to count for a new plan.

        It is infinite during an action, since no reading describes a database that is changing.
        """
        return math.inf if self.is_acting or self._awaits_a_delete else self._disrupted_at

    def is_current(self, taken_at: float, max_age: float) -> bool:
        """Return whether a reading that began at `taken_at` can still justify an action.

        The action that is under way does not count as a disruption until it ends.
        """
        is_recent = self._clock() - taken_at <= max_age
        return is_recent and self._disrupted_at < taken_at and not self._awaits_a_delete

    def await_delete(self, *, is_pending: bool) -> None:
        """Record whether a DELETE that the webhook has allowed may yet take a member down."""
        was_pending, self._awaits_a_delete = self._awaits_a_delete, is_pending
        if was_pending and not is_pending:
            self.invalidate()

    def invalidate(self) -> None:
        """Make every reading that has begun by now count for nothing, and ask for a new one."""
        self._disrupted_at = self._clock()
        self.invalidated.publish()

    def invalidate_reading(self, taken_at: float) -> None:
        """Make one reading, and all earlier ones, count for nothing. A later one was worse."""
        self._disrupted_at = max(self._disrupted_at, taken_at)

    def pod_went_down(self, uid: str) -> None:
        """Invalidate, unless the pod is one of those that are being evicted together.

        Otherwise the first eviction of a batch would stop the others.
        """
        if uid not in self._evicting:
            self.invalidate()

    @contextlib.asynccontextmanager
    async def acting(self, *, evicting: Collection[str] = ()) -> AsyncIterator[None]:
        """Mark a block that changes the database, or evicts the pods with these UIDs.

        The end of the block invalidates even after an error, since the action may have happened.
        """
        self.is_acting, self._evicting = True, evicting
        try:
            yield
        finally:
            self.is_acting, self._evicting = False, ()
            self.invalidate()
