"""What this replica may do."""

import math
from collections.abc import Callable

from nodeevictor.cluster.lease import UninstallRequest
from nodeevictor.model.clock import Clock

OBSERVE_ONLY = "the daemon is observe-only"
UNINSTALLING = "nodeevictor is being uninstalled"


class Leadership:
    """Every replica observes, plans and answers the webhook. Only the leader acts."""

    def __init__(self, clock: Clock, *, observe_only: bool = False):
        self.epoch = 0  # grows with each change of leader, and is stored with each policy's state
        self.standing_down = ""  # a clause that says why
        self.lets_go = False  # a policy with no drain to finish then stops holding
        self.forced = False  # stand down even while a marked node holds unreleased data
        self.listeners: list[Callable[[], None]] = []
        self._clock = clock
        self._observe_only = observe_only
        self._until = -math.inf
        self.obey(None)

    @property
    def is_leader(self) -> bool:
        """Turns false by the clock alone, so ask right before each action."""
        return self._clock() < self._until

    def lead(self, epoch: int, *, until: float) -> None:
        is_news = not self.is_leader or epoch != self.epoch
        self.epoch, self._until = epoch, until
        if is_news:
            self._changed()

    def follow(self) -> None:
        if self._until != -math.inf:
            self._until = -math.inf
            self._changed()

    def obey(self, request: UninstallRequest | None) -> None:
        """Takes on what `uninstall` asks for, if anything."""
        why = OBSERVE_ONLY if self._observe_only else UNINSTALLING if request else ""
        forced = request is not None and request.forced
        # An uninstall may yet meet a drain and give up, so all hold until it deletes the webhook.
        lets_go = self._observe_only or forced
        if (why, forced, lets_go) != (self.standing_down, self.forced, self.lets_go):
            self.standing_down, self.forced, self.lets_go = why, forced, lets_go
            self._changed()

    def _changed(self) -> None:
        for listener in self.listeners:
            listener()
