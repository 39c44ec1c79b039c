"""Which faults strike, and when. The seed alone decides."""

import enum
import random
from dataclasses import dataclass


class Kind(enum.StrEnum):
    KILL_DAEMON = "killDaemon"
    FREEZE_DAEMON = "freezeDaemon"
    CUT_OFF_DAEMON = "cutOffDaemon"
    RESTART_API_SERVER = "restartApiServer"
    COMPACT_ETCD = "compactEtcd"
    KILL_MEMBER = "killMember"


class Cue(enum.Enum):
    """A moment in one node's drain. A fault at a random time would mostly meet a wait."""

    DRAINING = enum.auto()
    WHOLE = enum.auto()  # the last rebuild has ended, so the release is near
    EVICTED = enum.auto()


@dataclass(frozen=True, slots=True, kw_only=True)
class Fault:
    kind: Kind
    node: int
    """Counts the drains, from 0."""
    cue: Cue
    delay: float
    seconds: float
    is_severe: bool
    """It strikes every replica of the daemon and not just the leader, or the weightiest member."""


# One lies well within a lease of the daemon's (15 s) or Patroni's (20 s), and one outlasts it.
_SECONDS = ((1, 8), (22, 30))
_API_SERVER_SECONDS = ((0, 1), (3, 10))  # besides the time that it takes to start
_LONGEST_DELAY = 4


def schedule(seed: int, nodes: int) -> list[Fault]:
    """Each kind twice: once short and once long, once mild and once severe."""
    choose, faults = random.Random(seed), []
    for kind in Kind:
        spans = _API_SERVER_SECONDS if kind is Kind.RESTART_API_SERVER else _SECONDS
        for span, is_severe in zip(spans, choose.sample((False, True), 2), strict=True):
            faults.append(
                Fault(
                    kind=kind,
                    node=choose.randrange(nodes),
                    cue=choose.choice(list(Cue)),
                    delay=choose.choice((0, choose.uniform(0, _LONGEST_DELAY))),
                    seconds=0 if kind is Kind.COMPACT_ETCD else round(choose.uniform(*span)),
                    is_severe=is_severe,
                )
            )
    return faults
