"""Decides which members a database behind the hook can spare. Does no I/O."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from nodeevictor.drivers.common.constraints import MaxDown
from nodeevictor.drivers.hook.merged_state import MergedState
from nodeevictor.drivers.hook.moves import excludes, reported, set_by_others
from nodeevictor.model.drain_state import Move, Stage, Strategy
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.observation import (
    Health,
    MemberStatus,
)
from nodeevictor.model.units import format_names


@dataclass(frozen=True, slots=True, kw_only=True)
class HookConstraint:
    """The limits that the sidecars report: `maxDown`, `canLoseZone`, `minMembers` and others."""

    merged: MergedState
    members: Mapping[str, MemberStatus]
    known: tuple[Move, ...]  # the daemon's moves when the reading began
    allowed: frozenset[Strategy]  # by the policy

    def check(self, leaving: Sequence[Move], absent: Sequence[Move]) -> Hold | None:
        """Return why the database cannot spare the leaving members on top of the absent ones."""
        # An exclusion that is under way takes no copy away.
        new = [move for move in leaving if not (excludes(move) and reported(self.merged, move))]
        if not new:
            return None
        merged = self.merged
        # Deleting a claim is put to us as a fresh move, so its member's real one is looked up.
        members = {move.member for move in new}
        theirs = [m for m in (*new, *self.known) if m.member in members and m.is_set_up]
        # A member that has just left is itself the usual problem, and must not hold its own disk.
        makes_it_worse = any(map(self._is_up, members)) or members != {m.member for m in theirs}
        return (
            next(filter(None, map(self._unsupported, new)), None)
            or set_by_others(merged, [*leaving, *absent, *self.known])
            or self._no_room([move for move in new if excludes(move)], [*leaving, *absent])
            or self._too_many_down(new, absent)
            or self._starves_an_exclusion(new, absent)
            or next(filter(None, map(self._needed_after_all, theirs)), None)
            or (reported_problem(merged) if makes_it_worse else None)
        )

    def _too_many_down(self, leaving: Sequence[Move], absent: Sequence[Move]) -> Hold | None:
        down = frozenset(n for n, each in self.members.items() if each.health is Health.DOWN)
        # One that is being excluded serves, and counts only if it is down.
        moves = (*leaving, *(move for move in absent if move.zone is not None))
        away = down | {move.member for move in moves if not excludes(move)}
        zones = {self.merged.zones.get(member) for member in away}
        if len(zones) == 1 and None not in zones:
            return None
        limit = self.merged.max_down
        hold = MaxDown(limit=limit, down=down).check(leaving, absent)
        own = {self.merged.zones.get(move.member) for move in leaving if not excludes(move)}
        if hold and len(own) == 1 and None not in own:  # it could go if the others were up
            others = format_names(name for name in away if self.merged.zones.get(name) not in own)
            cause = f"the database can spare one zone, and {others} is down outside it"
            return Hold(Reason.TOO_FEW_COPIES, cause, "The pod goes once that is up")
        return hold

    def _is_up(self, member: str) -> bool:
        return member in self.members and self.members[member].health is Health.UP

    def _unsupported(self, move: Move) -> Hold | None:
        usable = self.allowed & self.merged.strategies
        if move.strategy is None or move.strategy in usable:
            return None
        who = "hook.strategies" if move.strategy in self.merged.strategies else "the sidecar"
        cause = f"{move.member} would leave by {move.strategy}, which {who} does not offer"
        others = " or ".join(sorted(usable - {Strategy.MAINTENANCE}))
        if others and usable != self.allowed:
            return Hold(Reason.NO_SAFE_STRATEGY, cause, _narrow_to(usable))
        return Hold(Reason.NO_SAFE_STRATEGY, cause, f"Set strategy: {others}" if others else "")

    def _no_room(self, excluding: Sequence[Move], moves: Sequence[Move]) -> Hold | None:
        leaving = {move.member for move in moves}
        staying = sum(self._is_up(name) for name in self.members if name not in leaving)
        if not excluding or staying >= self.merged.min_members:
            return None
        who, needed = format_names(move.member for move in excluding), self.merged.min_members
        cause = f"without {who}, {staying} would be up, and the data needs {needed}"
        if len(self.members.keys() - {move.member for move in excluding}) >= needed:
            return Hold(Reason.TOO_FEW_COPIES, cause, "The pod goes once another member is up")
        return Hold(Reason.NO_CAPACITY, cause, "Add a member")

    def _starves_an_exclusion(self, leaving: Sequence[Move], absent: Sequence[Move]) -> Hold | None:
        """It began on the strength of `minMembers` others, which must stay while it runs."""
        running = [move for move in absent if excludes(move) and self._is_up(move.member)]
        if not any(self._is_up(move.member) for move in leaving):
            return None
        hold = self._no_room(running, [*leaving, *absent])
        if hold is None:
            return None
        cause = f"the exclusion of {running[0].member} needs {self.merged.min_members} others up"
        return Hold(Reason.TOO_FEW_COPIES, cause, "The pod goes once that exclusion is done")

    def _needed_after_all(self, move: Move) -> Hold | None:
        """A disk may outlast its pod by hours, and the word that freed it can be taken back."""
        listing = reported(self.merged, move)
        has_left = move.strategy is Strategy.REBUILD and move.stage is Stage.RELEASED
        if not (has_left and listing and listing.is_denied):
            return None
        cause = f"{move.member} has left, but its disk may not follow: {listing.pending}"
        return Hold(Reason.TOO_FEW_COPIES, cause, "Uncordon the node to let the member return")


def reported_problem(merged: MergedState) -> Hold | None:
    """Return a hold if a sidecar reports a problem."""
    return Hold(Reason.UNHEALTHY, merged.problem) if merged.problem else None


def strategy_mismatch(allowed: frozenset[Strategy], merged: MergedState) -> Hold | None:
    """Return a hold if the policy allows a strategy that the sidecars do not offer."""
    if lacking := allowed - merged.strategies:
        cause = f"hook.strategies has {' and '.join(sorted(lacking))}, which the sidecar has not"
        return Hold(Reason.NO_SAFE_STRATEGY, cause, _narrow_to(merged.strategies))
    return None


def _narrow_to(strategies: Collection[Strategy]) -> str:
    return f"Set hook.strategies: [{', '.join(sorted(strategies))}]"
