"""Waits on conditions."""

import asyncio
import inspect
from collections.abc import Callable
from typing import Any

from nodeevictor.lab.errors import WaitTimeoutError

Condition = Callable[[], object]


async def until(
    condition: Condition, description: str, timeout: float = 60, *, interval: float = 0.1
) -> Any:
    """Polls a plain or async `condition`, and returns its first truthy value."""
    try:
        async with asyncio.timeout(timeout) as limit:
            while True:
                value = condition()
                if inspect.isawaitable(value):
                    value = await value
                if value:
                    return value
                await asyncio.sleep(interval)
    except TimeoutError:
        if not limit.expired():
            raise
        raise WaitTimeoutError(f"waited {timeout:g} s for: {description}") from None
