"""How often a database is read, and how thoroughly. Pure."""

from collections.abc import Sequence
from typing import NamedTuple

from nodeevictor.model.drain_state import Move, Stage, Strategy
from nodeevictor.model.observation import Observation, Traits
from nodeevictor.model.plan import Decision

_RETRY_AT_REST = 5.0
_REST_FOR_WORK = 2  # so that a database is being read for at most a third of the time
_UNASKED = 15.0


class Demand(NamedTuple):
    """What the last plan needs of a database's readings."""

    urgent: bool = False  # a member is held or moving
    needs_evidence: bool = False  # each reading must list the pods live
    is_awaited: bool = False

    @property
    def is_unasked(self) -> bool:
        """Whether a member is held, and nobody is waiting for that to end."""
        return self.urgent and not (self.needs_evidence or self.is_awaited)

    def exceeds(self, before: "Demand") -> bool:
        """Whether something is needed now that was not before."""
        return any(now and not then for now, then in zip(self, before, strict=True))


def demand_of(decision: Decision, *, has_losses: bool) -> Demand:
    """Return what a decision needs. Only evidence ends the protection that follows a loss."""
    return Demand(decision.urgent, decision.needs_evidence or has_losses, decision.is_awaited)


def interval(
    traits: Traits, observation: Observation, moves: Sequence[Move], took: float, demand: Demand
) -> float:
    """Return the seconds until the next reading. `took` is the last reading's duration."""
    if demand.needs_evidence and not demand.urgent:  # to see a lost member's return
        return min(traits.rest_interval, _UNASKED)
    if not demand.urgent:
        failed = observation.blocker is not None
        return min(traits.rest_interval, _RETRY_AT_REST) if failed else traits.rest_interval
    if demand.is_unasked:
        return min(traits.rest_interval, _UNASKED)
    is_returning = any(
        move.stage is Stage.RELEASED and move.strategy is Strategy.MAINTENANCE for move in moves
    )
    if traits.return_interval is None or observation.blocker or not is_returning:
        return traits.drain_interval
    return min(traits.drain_interval, max(traits.return_interval, _REST_FOR_WORK * took))
