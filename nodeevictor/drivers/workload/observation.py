"""The rules that are the same for every kind of workload. Does no I/O.

A Ready pod may leave only while the workload has its minimum. An unready pod that still runs may be
needed for a quorum, because some databases report the whole cluster's health as each pod's
readiness. Such pods therefore go one at a time: the next waits until the last is Ready or has run
for `brokenAfter`. If we took a Ready pod away, they wait until its replacement is Ready.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import msgspec

from nodeevictor.drivers.workload.minimum import Minimum
from nodeevictor.model.drain_state import Move, Stored, Strategy
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.observation import (
    Health,
    MemberStatus,
    MoveStatus,
    Observation,
    Rollout,
)
from nodeevictor.model.plan import Prepare


class InitialState(Stored, frozen=True, kw_only=True):
    """The state of a member and its pool when a move began, kept as the move's `driver_data`."""

    was_down: bool = False
    pool: str = ""
    newest: str = ""  # the creation time of a Deployment's newest pod
    short: int = 0  # how many of a Deployment's replicas were not up

    def as_identity(self) -> str:
        """Return the text to store, which is empty if every field has its default."""
        return "" if self == InitialState() else msgspec.json.encode(self).decode()

    @staticmethod
    def of(move: Move) -> "InitialState":
        """Return the state that is stored with a move."""
        try:
            return msgspec.json.decode(move.driver_data, type=InitialState)
        except (msgspec.DecodeError, RecursionError):
            return InitialState()  # it is empty if nothing was unusual, or if the move was forced


@dataclass(frozen=True, kw_only=True)
class Pool:
    """Replicas that stand in for one another: a workload's, or one Knative Revision's."""

    replicas: int
    up: int
    minimum: Minimum | None = None

    def below_minimum(self, *, excused: int = 0) -> Hold | None:
        """Return a hold if too few replicas are up, counting `excused` more as up."""
        minimum = self.minimum
        # Whoever scales to zero has switched the autoscaler off.
        if minimum is None or not self.replicas:
            return None
        if min(self.up + excused, self.replicas) >= minimum.count:
            return None
        cause = f"{minimum.source} sets a minimum of {minimum.count}, with {self.up} ready"
        if self.replicas >= minimum.count:
            return Hold(Reason.BELOW_MINIMUM, cause)
        remedy = f"Scale the workload up from {self.replicas}, or lower the minimum"
        return Hold(Reason.BELOW_MINIMUM, cause, remedy)


@dataclass(frozen=True, kw_only=True)
class WorkloadState:
    """A workload's pods at one moment. It is the workload's constraint and its procedure."""

    members: Mapping[str, MemberStatus]
    size: int
    unnamed_missing: int = 0
    group_size: int = 1
    rollout: Rollout | None = None
    warnings: tuple[str, ...] = ()
    pools: Mapping[str, Pool] = field(default_factory=dict)
    inert: frozenset[str] = frozenset()  # members that serve nobody
    at_rest: frozenset[str] = frozenset()  # down, and have come as far as they will
    warming: frozenset[str] = frozenset()  # Ready for less than minReadySeconds

    def observation(self, taken_at: float, database: str = "") -> Observation:
        """Return this state as the observation that the planner takes."""
        return Observation(
            taken_at=taken_at,
            constraints=(self,),
            procedures=dict.fromkeys((None, Strategy.MAINTENANCE, Strategy.REBUILD), self),
            members=self.members,
            size=self.size,
            unnamed_missing=self.unnamed_missing,
            database=database,
            group_size=self.group_size,
            rollout=self.rollout,
            warnings=self.warnings,
        )

    def status(self, move: Move, successors: Sequence[str]) -> MoveStatus:
        """Return a status that holds only between the pod's departure and its replacement."""
        return MoveStatus(None if move.is_active else self.unrecovered(move))

    def needs_prepare(self, request: Prepare) -> bool:
        """Return False, because a workload has nothing to prepare."""
        return False

    def absence(self, move: Move, *, fully: bool) -> Hold | None:
        """Return why the move's member is not back.

        With `fully` the member must be up. Otherwise it is enough that its pod has had time to
        start.
        """
        member_status = self.members.get(move.member)
        if member_status is None:
            return None
        if member_status.pod_uid and member_status.pod_uid == move.pod_uid:
            detail = member_status.detail or "has not restarted yet"
            return Hold(Reason.RECOVERING, f"{move.member} {detail}")
        if member_status.health is Health.UP or (not fully and move.member in self.at_rest):
            return None
        return member_status.startup_blocker or Hold(
            Reason.RECOVERING, f"{move.member} {member_status.detail}"
        )

    def unrecovered(self, move: Move) -> Hold | None:
        """Return why the workload has not recovered from a move, or None if it has."""
        before = InitialState.of(move)
        if before.was_down and move.strategy is not Strategy.REBUILD:
            # A move cures no crash loop. From here on the member counts as any that has failed.
            return self.absence(move, fully=False)
        pool = self.pool_of(move)
        return self.absence(move, fully=True) or (
            pool.below_minimum() if pool and move.zone else None
        )

    def check(self, leaving: Sequence[Move], absent: Sequence[Move]) -> Hold | None:
        """Return why the workload cannot spare the leaving pods on top of the absent ones."""
        for move in leaving:
            member_status = self.members.get(move.member)
            if member_status is None or move.member in self.inert:
                continue
            if member_status.health is Health.UP:
                hold = self._below_minimum(move, absent) or self._not_yet_available(leaving)
            else:
                hold = self._in_transit(move, absent)
            if hold:
                return hold
        return None

    def succeeds(self, member: str, move: Move) -> bool:
        """Whether this member's pod was made in the place of the one that the move took."""
        return member == move.member

    def pool_of(self, move: Move) -> Pool | None:
        """Return the pool that the move's member was in, if it still exists."""
        return self.pools.get(InitialState.of(move).pool)

    def _below_minimum(self, move: Move, absent: Sequence[Move]) -> Hold | None:
        """Those that we took down are the allowance's business, so they still count here."""
        pool = self.pool_of(move)
        ours = {
            (each.member in self.members and self.members[each.member].group) or each.member
            for each in absent
            if each.zone and not InitialState.of(each).was_down and self.pool_of(each) is pool
            if self.absence(each, fully=True)
        }
        return pool.below_minimum(excused=len(ours)) if pool else None

    def _not_yet_available(self, leaving: Sequence[Move]) -> Hold | None:
        if others := self.warming - {move.member for move in leaving}:
            cause = f"{min(others)} has been Ready for less than its minReadySeconds"
            return Hold(Reason.SETTLING, cause)
        return None

    def _in_transit(self, move: Move, absent: Sequence[Move]) -> Hold | None:
        """Where readiness mirrors the cluster's health, all pods are unready and all are needed."""
        is_successor = any(self.succeeds(move.member, other) for other in absent)
        for other in absent:
            # If we took a healthy member away, that may be why this one is unready.
            fully = not (is_successor or InitialState.of(other).was_down)
            hold = self.absence(other, fully=False) or (self._unreplaced(other) if fully else None)
            # One that finds no other node may be waiting for this one to be emptied.
            if hold is None or (other.node == move.node and hold.reason is Reason.NO_ROOM):
                continue
            remedy = "The pod goes once that one is Ready"
            remedy += "" if fully else ", or has run for brokenAfter"
            cause = f"unready pods that still run go one at a time, and {hold.cause}"
            return Hold(
                hold.reason, cause, remedy if hold.reason is Reason.RECOVERING else hold.remedy
            )
        return None

    def _unreplaced(self, move: Move) -> Hold | None:
        for name, member_status in self.members.items():
            if member_status.health is not Health.UP and self.succeeds(name, move):
                return Hold(Reason.RECOVERING, f"{name} {member_status.detail}")
        return None
