"""The write fence, which keeps a replica that has lost the Lease from writing."""

import contextvars
from collections.abc import Callable

from nodeevictor.kube.errors import ConflictError

_MAY_WRITE: contextvars.ContextVar[Callable[[], bool]] = contextvars.ContextVar("may_write")


def write_only_while(condition: Callable[[], bool]) -> None:
    """Allow writes only while `condition` holds, in this task and those that it starts."""
    _MAY_WRITE.set(condition)


def check_fence() -> None:
    """Raise `ConflictError` if this task may no longer write.

    The client calls this just before each write.
    """
    condition = _MAY_WRITE.get(None)
    if condition and not condition():
        raise ConflictError(409, "NotLeader", "this replica does not lead any more")
