"""Whether this replica leads, and whether it has been asked to stop guarding."""

import math

from nodeevictor.cluster.lease import UninstallRequest
from nodeevictor.kube.topics import Topic
from nodeevictor.model.clock import Clock
from nodeevictor.model.mode import Mode


class Leadership:
    """What this replica may do at the moment.

    Every replica reads the databases, plans, and answers the webhook. Only the leader acts.
    """

    def __init__(self, clock: Clock, *, observe_only: bool = False):
        self.epoch = 0  # grows with each change of leader, and is stored with each policy's state
        self.mode = Mode.ENFORCING
        self.forced = False  # whether to stop holding even while a marked node has needed data
        self.changed: Topic[[]] = Topic()
        self._clock = clock
        self._observe_only = observe_only
        self._until = -math.inf
        self.obey(None)

    @property
    def is_leader(self) -> bool:
        """Whether this replica holds the Lease.

        The answer turns false by the clock alone, so ask right before each action.
        """
        return self._clock() < self._until

    @property
    def is_enforcing(self) -> bool:
        """Whether the daemon takes on new drains."""
        return self.mode is Mode.ENFORCING

    @property
    def stops_holding(self) -> bool:
        """Whether a policy with no drain to finish holds nothing any more.

        An uninstall may yet meet a drain and give up, so all hold until it deletes the webhook.
        """
        return self.mode is Mode.OBSERVE_ONLY or self.forced

    def lead(self, epoch: int, *, until: float) -> None:
        """Record that this replica leads in this epoch, until the given time."""
        is_news = not self.is_leader or epoch != self.epoch
        self.epoch, self._until = epoch, until
        if is_news:
            self.changed.publish()

    def follow(self) -> None:
        """Record that this replica does not lead."""
        if self._until != -math.inf:
            self._until = -math.inf
            self.changed.publish()

    def obey(self, request: UninstallRequest | None) -> None:
        """Record what `nodeevictor uninstall` asks for, or that there is no such request."""
        mode = Mode.STOPPING if request else Mode.ENFORCING
        wanted = Mode.OBSERVE_ONLY if self._observe_only else mode, bool(request and request.forced)
        if wanted != (self.mode, self.forced):
            self.mode, self.forced = wanted
            self.changed.publish()
