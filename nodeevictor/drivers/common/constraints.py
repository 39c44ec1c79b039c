"""Constraints that drivers share. Each says how many members must stay. Does no I/O.

A refusal has one of three reasons, which tell the user what to do:

- `LastCopy`: even a healthy database could not spare this member, so add one.
- `CrowdedNode`: it could spare these members one at a time, but they must leave together.
- `TooFewCopies`: it can spare them once another member is back, so wait.
"""

from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass
from typing import Protocol

from nodeevictor.model.drain_state import Move, Strategy
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.units import format_names


@dataclass(frozen=True, slots=True, kw_only=True)
class Quorum:
    """The constraint that a majority of the voters stays up."""

    voters: frozenset[str]
    up: frozenset[str]  # may include members that do not vote
    noun: str  # the database's word for its voters, such as "monitors"
    too_few_voters: str  # the remedy if even a healthy database has no voter to spare

    def check(self, leaving: Sequence[Move], absent: Sequence[Move]) -> Hold | None:
        """Return a hold if no majority would be up without the leaving and the absent members."""
        own = _members(leaving)
        return self.check_ids(own, _members(absent), who=format_names(own))

    def check_ids(self, leaving: Set[str], absent: Set[str], *, who: str) -> Hold | None:
        """Return the result of `check` for a database whose voters have IDs of their own.

        `who` names the leaving members in the message.
        """
        count, majority = len(self.voters), len(self.voters) // 2 + 1
        staying = len((self.voters & self.up) - leaving - absent)
        if self.voters.isdisjoint(leaving) or staying >= majority:
            return None
        cause = (
            f"without {who}, {staying} of {count} {self.noun} would be up, "
            f"and the quorum needs {majority}"
        )
        if len(self.voters - leaving) >= majority:
            return Hold(Reason.TOO_FEW_COPIES, cause, "The pod goes once another of them is back")
        if len(self.voters & leaving) > 1:
            return Hold(Reason.CROWDED_NODE, cause)
        return Hold(Reason.LAST_COPY, cause, self.too_few_voters)


@dataclass(frozen=True, slots=True, kw_only=True)
class PrimaryReplica:
    """The constraint that a successor to the primary stays up, and enough synchronous standbys."""

    primary: str
    copies: int  # how many members should be current copies, including the primary
    members: frozenset[str]  # the known members that should be current copies
    up: frozenset[str]
    uncounted: frozenset[str]  # members that are not meant to be current, such as delayed replicas
    electable: frozenset[str]  # healthy replicas that could become the primary now
    barred: frozenset[str]  # members whose configuration never lets them become the primary
    min_sync: int  # synchronous standbys; 0 if replication is asynchronous
    is_strict: bool  # writes stop with fewer than `min_sync` standbys
    all_barred: str  # the remedy if every replica is barred
    too_few_standbys: str  # the remedy if even a healthy database has no standby to spare

    def check(self, leaving: Sequence[Move], absent: Sequence[Move]) -> Hold | None:
        """Return a hold if too few copies, or no successor, would stay."""
        together, node = _members(leaving), leaving[0].node
        who = format_names(move.member for move in leaving)
        counted = [move for move in leaving if move.member not in self.uncounted]
        if self.copies <= len(counted):
            if self.copies == 1 and all(m.strategy is not Strategy.REBUILD for m in counted):
                return None  # a database of one member is down while it restarts, with its data
            return Hold(Reason.LAST_COPY, f"{node} holds the only copy, in {who}")
        gone = (together | _members(absent)) - self.uncounted
        staying = min(len((self.members & self.up) - gone), self.copies - len(gone))
        # Two copies must stay, the primary and a successor, unless the database is too small.
        needed = min(2, self.copies - len(counted))
        if staying < needed:
            cause = f"without {who}, {max(staying, 0)} up-to-date copies would remain"
            return Hold(Reason.TOO_FEW_COPIES, f"{cause}, and the database needs {needed}")
        if self.primary in together and self.members - {self.primary} <= self.barred:
            cause = f"{self.primary} is the leader, and every replica is set never to take over"
            return Hold(Reason.NO_SUCCESSOR, cause, self.all_barred)
        if self.primary in together and self.electable and self.electable <= together:
            cause = f"{node} holds the leader and every member that could take over"
            remedy = "Make a member elsewhere the synchronous standby"
            return Hold(Reason.CROWDED_NODE, cause, remedy)
        standbys = self._standbys_needed(len(counted))
        if staying - 1 < standbys:
            cause = f"synchronous mode needs {standbys} standbys, and {who} cannot be spared"
            if self.copies - len(counted) - 1 < standbys:
                return Hold(Reason.LAST_COPY, cause, self.too_few_standbys)
            return Hold(Reason.TOO_FEW_COPIES, cause)
        return None

    def _standbys_needed(self, leaving: int) -> int:
        if self.is_strict or not self.min_sync:
            return self.min_sync
        # Outside strict mode the database makes do with the standbys that it has.
        return min(self.min_sync, self.copies - leaving - 1)


class ReplicaGroup(Protocol):
    """The copies of one piece of data, such as a shard. `str()` names it in a message."""

    @property
    def wanted(self) -> int:
        """The number of copies that the group has when every member is up."""

    def copies_on(self, holders: frozenset[str]) -> int:
        """Return how many copies are assigned to these holders, in any state."""

    def copies_without(self, holders: frozenset[str]) -> int:
        """Return how many up-to-date copies would remain without these holders."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ReplicaGroups:
    """The constraint that each group keeps `keep` up-to-date copies.

    A group that wants no more than `keep` copies may still lose one.
    """

    groups: Sequence[ReplicaGroup]
    keep: int

    def check(self, leaving: Sequence[Move], absent: Sequence[Move]) -> Hold | None:
        """Return a hold for the first group that would keep too few copies."""
        own = _members(leaving)
        return self.check_ids(own, _members(absent), who=format_names(own))

    def check_ids(
        self, leaving: frozenset[str], absent: frozenset[str], *, who: str
    ) -> Hold | None:
        """Return the result of `check` for a database whose copies' holders have IDs of their own.

        `who` names the leaving members in the message.
        """
        gone = leaving | absent
        for group in self.groups:
            needed = min(self.keep, group.wanted - 1)
            if (staying := group.copies_without(gone)) >= needed:
                continue
            cause = f"without {who}, {group} would have {staying} up-to-date copies"
            is_crowded = group.wanted - group.copies_on(leaving) < needed
            reason = Reason.CROWDED_NODE if is_crowded else Reason.TOO_FEW_COPIES
            return Hold(reason, f"{cause}, and needs {needed}")
        return None


@dataclass(frozen=True, slots=True, kw_only=True)
class MaxDown:
    """The constraint that at most `limit` members are down at once.

    A member that is being excluded does not count, because it serves until its data is copied.
    """

    limit: int
    down: frozenset[str]

    def check(self, leaving: Sequence[Move], absent: Sequence[Move]) -> Hold | None:
        """Return a hold if more than `limit` members would be down."""
        stopping = _members(move for move in leaving if move.strategy is not Strategy.EXCLUSION)
        if not stopping:
            return None
        who, limit = format_names(stopping), self.limit
        if limit == 0:
            return Hold(Reason.LAST_COPY, f"the database can spare no member, so {who} must stay")
        if len(stopping) > limit:
            cause = f"{leaving[0].node} holds {who}, and the database can spare {limit} at once"
            return Hold(Reason.CROWDED_NODE, cause)
        others = self.down | _members(
            move
            for move in absent
            if move.zone is not None and move.strategy is not Strategy.EXCLUSION
        )
        if len(others | stopping) > limit:
            cause = (
                f"the database can spare {limit} at once, "
                f"and that is used up by {format_names(others - stopping)}"
            )
            return Hold(Reason.TOO_FEW_COPIES, cause, "The pod goes once one of those is up")
        return None


def _members(moves: Iterable[Move]) -> frozenset[str]:
    return frozenset(move.member for move in moves)
