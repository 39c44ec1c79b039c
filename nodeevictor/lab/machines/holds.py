"""Overrides of what the kubelet does with a pod, for tests."""

import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from nodeevictor.lab.objects import Object

Match = str | Callable[[Object], bool]


class Held(enum.Enum):
    UNREADY = enum.auto()
    READY = enum.auto()
    TERMINATING = enum.auto()


@dataclass(eq=False, slots=True)
class Hold:
    """In force until `release()`, or the end of a `with` block."""

    state: Held
    match: Match
    spared_uids: frozenset[str]
    on_release: Callable[["Hold"], None]

    def covers(self, pod: Object) -> bool:
        if pod.uid in self.spared_uids:
            return False
        return pod.name == self.match if isinstance(self.match, str) else self.match(pod)

    def release(self) -> None:
        self.on_release(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()
