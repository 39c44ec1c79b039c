"""Whether this replica leads, and whether it has been asked to stop guarding."""

import math

from nodeevictor.cluster.lease import UninstallRequest
from nodeevictor.kube.topics import Topic
from nodeevictor.model.clock import Clock

OBSERVE_ONLY = "the daemon is observe-only"
UNINSTALLING = "nodeevictor is being uninstalled"


class Leadership:
    """What this replica may do at the moment.

    Every replica reads the databases, plans, and answers the webhook. Only the leader acts.
    """

    def __init__(self, clock: Clock, *, observe_only: bool = False):
        self.epoch = 0  # grows with each change of leader, and is stored with each policy's state
        self.standing_down = ""  # why no new drain is begun, as a clause, or empty
        self.lets_go = False  # whether a policy with no drain to finish stops holding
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
        why = OBSERVE_ONLY if self._observe_only else UNINSTALLING if request else ""
        forced = request is not None and request.forced
        # An uninstall may yet meet a drain and give up, so all hold until it deletes the webhook.
        lets_go = self._observe_only or forced
        if (why, forced, lets_go) != (self.standing_down, self.forced, self.lets_go):
            self.standing_down, self.forced, self.lets_go = why, forced, lets_go
            self.changed.publish()
