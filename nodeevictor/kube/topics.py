"""Notifications of changes, for any number of subscribers."""

from collections.abc import Callable
from typing import Generic, ParamSpec

P = ParamSpec("P")


class Topic(Generic[P]):
    """One kind of change, and the functions to call when it happens.

    Subscribers are called at once, in the order in which they subscribed, so none can see the
    change before an earlier one has handled it. They must be quick, and must not raise.
    """

    def __init__(self) -> None:
        self._subscribers: dict[object, Callable[P, object]] = {}

    def subscribe(self, subscriber: Callable[P, object]) -> Callable[[], object]:
        """Add a subscriber, and return a function that removes it again."""
        self._subscribers[key := object()] = subscriber
        return lambda: self._subscribers.pop(key, None)

    def publish(self, *args: P.args, **kwargs: P.kwargs) -> None:
        """Call every subscriber with these arguments."""
        for subscriber in tuple(self._subscribers.values()):
            subscriber(*args, **kwargs)
