"""Which failures are worth another try, and how long to wait before it."""

from collections.abc import Awaitable, Callable

import tenacity

from nodeevictor.kube.errors import ApiError, KubeError, UnreachableError

ATTEMPTS = 4
LONGEST_WAIT = 30.0
_RETRYABLE_CODES = frozenset({429, 500, 502, 503, 504})
_backoff = tenacity.wait_random_exponential(multiplier=0.2, max=5)


def is_retryable(error: BaseException) -> bool:
    """Whether a failed call to the API server is worth another try."""
    if isinstance(error, ApiError):
        # Coming back sooner than asked would not honour the header, so a long one ends the call.
        return error.code in _RETRYABLE_CODES and (error.retry_after or 0) <= LONGEST_WAIT
    return isinstance(error, UnreachableError)


def _wait(state: tenacity.RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    asked = error.retry_after if isinstance(error, ApiError) else None
    return (asked or 0) + _backoff(state)


def retrying(attempts: int = ATTEMPTS) -> tenacity.AsyncRetrying:
    """Return the policy for retries: a random backoff, after any `Retry-After`."""
    return tenacity.AsyncRetrying(
        retry=tenacity.retry_if_exception(is_retryable),
        wait=_wait,
        stop=tenacity.stop_after_attempt(attempts),
        reraise=True,
    )


async def retried(call: Callable[[], Awaitable[bytes]], attempts: int) -> bytes:
    """Return the call's result, in up to `attempts` tries. tenacity costs more than a call does, so
    it is used only after a failure.
    """
    try:
        return await call()
    except KubeError as error:
        if attempts == 1 or not is_retryable(error):
            raise
        first = [error]

    async def again() -> bytes:
        if first:
            raise first.pop()
        return await call()

    return await retrying(attempts)(again)
