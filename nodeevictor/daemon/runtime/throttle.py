"""A limit on how many policies make their routine calls at once."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

WIDTH = 4
LONGEST_TURN = 0.5  # after this the next one starts, so a call that hangs holds nobody up


class Throttle:
    """A semaphore for routine calls, which the work on a drain skips.

    Without it, every policy would open a connection and buffer a list at the same moment.
    """

    def __init__(self) -> None:
        self._waiting: dict[asyncio.Event, object] = {}  # in order, each with its owner
        self._running: dict[asyncio.Event, asyncio.TimerHandle] = {}

    @contextlib.asynccontextmanager
    async def take(self, owner: object, *, urgent: bool = False) -> AsyncIterator[None]:
        """Wait for a turn, unless the call is urgent, and hold the turn during the block."""
        ticket = asyncio.Event()
        try:
            if not urgent:
                self._waiting[ticket] = owner
                self._admit()
                await ticket.wait()
            yield
        finally:
            self._end(ticket)

    def hurry(self, owner: object) -> None:
        """Start this owner's waiting calls at once, because they have become urgent."""
        for ticket in [each for each, its in self._waiting.items() if its is owner]:
            del self._waiting[ticket]
            ticket.set()

    def _admit(self) -> None:
        while self._waiting and len(self._running) < WIDTH:
            ticket = next(iter(self._waiting))
            del self._waiting[ticket]
            loop = asyncio.get_running_loop()
            self._running[ticket] = loop.call_later(LONGEST_TURN, self._end, ticket)
            ticket.set()

    def _end(self, ticket: asyncio.Event) -> None:
        self._waiting.pop(ticket, None)
        if timer := self._running.pop(ticket, None):
            timer.cancel()
            self._admit()
