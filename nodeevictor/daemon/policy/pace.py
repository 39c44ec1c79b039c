"""How long to wait between two readings of a database. Pure."""

from collections.abc import Sequence

from nodeevictor.model.drain_state import Move, Stage, Strategy
from nodeevictor.model.observation import Observation, Traits

_RETRY_AT_REST = 5.0
_REST_FOR_WORK = 2  # so that a database is being read for at most a third of the time


def interval(
    traits: Traits, observation: Observation, moves: Sequence[Move], took: float, *, urgent: bool
) -> float:
    """Return the seconds until the next reading. `took` is the last reading's duration."""
    if not urgent:
        failed = observation.blocker is not None
        return min(traits.rest_interval, _RETRY_AT_REST) if failed else traits.rest_interval
    is_returning = any(
        move.stage is Stage.RELEASED and move.strategy is Strategy.MAINTENANCE for move in moves
    )
    if traits.return_interval is None or observation.blocker or not is_returning:
        return traits.drain_interval
    return min(traits.drain_interval, max(traits.return_interval, _REST_FOR_WORK * took))
