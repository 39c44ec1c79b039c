"""Helpers for tests that question an `Observation` without the planner."""

from dataclasses import dataclass

from msgspec.structs import replace

from nodeevictor.drivers.common.procedures import Restart
from nodeevictor.model.drain_state import Stage
from nodeevictor.model.observation import Observation, for_every_strategy


def preparing(move):
    """The move before its member has left, when its status is about preparation."""
    return move if move.is_active else replace(move, stage=Stage.PREPARING)


def released(move):
    """The move once its member has left, when its status is about recovery."""
    return replace(move, stage=Stage.RELEASED) if move.is_active else move


def cluster_state_of(observation):
    """The parsed answers behind an observation of Ceph, FoundationDB or OpenSearch."""
    [constraint] = observation.constraints
    return constraint.cluster_state


@dataclass(frozen=True)
class Refusing:
    """A constraint that gives `hold`, if any, to the members with `only` in their names."""

    hold: object = None
    only: str = ""

    def check(self, leaving, absent):
        return self.hold if any(self.only in move.member for move in leaving) else None


def observed(*, members, hold=None, only="", **fields):
    """An observation of members that simply restart. With no `hold`, any of them may leave."""
    return Observation(
        members=members,
        constraints=(Refusing(hold, only),),
        procedures=for_every_strategy(Restart(members)),
        **fields,
    )
