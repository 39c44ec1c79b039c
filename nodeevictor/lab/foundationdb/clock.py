"""Time for the database and its operator, whose waits may pass faster than the wall's."""

import asyncio
import time


class Clock:
    """Instants are real Unix times. Only `age` is in fast seconds."""

    def __init__(self, speed: float = 1):
        self.speed = speed
        self._epoch = time.time() - time.monotonic()

    def now(self) -> float:
        return self._epoch + time.monotonic()

    def age(self, instant: float) -> float:
        return (self.now() - instant) * self.speed

    async def sleep(self, real_seconds: float) -> None:
        await asyncio.sleep(real_seconds)


class VirtualClock(Clock):
    """Stands still until someone sleeps on it."""

    def __init__(self, speed: float = 1):
        super().__init__(speed)
        self._now = float(int(time.time()))

    def now(self) -> float:
        return self._now

    async def sleep(self, real_seconds: float) -> None:
        self._now += real_seconds
