"""Remembers which nodes have only just come back. Does no I/O.

A hint is listed only after two timers of 10 s have flushed and closed its file, and the second
waits until the node is up. So for a while, a node that missed writes seems to be owed none.
"""

import math
from collections.abc import Collection, Iterable, Mapping

from nodeevictor.drivers.cassandra.answers import View

HINTS_SHOW_WITHIN = 30


class Returns:
    """Since when each member has answered, with no restart."""

    def __init__(self) -> None:
        self._since: dict[str, tuple[int | None, float]] = {}  # with the node's generation

    def recent(
        self, members: Iterable[str], views: Mapping[str, View], left: Collection[str], now: float
    ) -> frozenset[str]:
        """Note one reading, and return the members whose hints may not be listed yet.

        A member that is read for the first time has just come back only if a move says it `left`.
        """
        before, self._since = self._since, {}
        for name in members:
            own = views[name].own_news() if name in views else None
            generation = own.generation if own else None
            was, since = before.get(name, (generation, now if name in left else -math.inf))
            self._since[name] = generation, since if was == generation else now
        return frozenset(n for n, (_, at) in self._since.items() if now - at < HINTS_SHOW_WITHIN)
