"""The limit on how often one replica of the daemon asks a hook for its state."""

import asyncio
from collections import deque

CALLS_PER_SECOND = 4
_TIMER_SLACK = 0.005  # a timer may fire a little early


class RateLimit:
    """The times of the last calls to one pod.

    Pod events and the steps of a move each ask for a reading, so intervals alone set no limit.
    """

    def __init__(self) -> None:
        self._last: deque[float] = deque(maxlen=CALLS_PER_SECOND)
        self._turn = asyncio.Lock()  # a reading and an order may overlap

    async def wait(self) -> None:
        """Return once one more call keeps within the limit."""
        clock = asyncio.get_running_loop().time
        async with self._turn:
            if len(self._last) == CALLS_PER_SECOND and (left := self._last[0] + 1 - clock()) > 0:
                await asyncio.sleep(left + _TIMER_SLACK)
            self._last.append(clock())
