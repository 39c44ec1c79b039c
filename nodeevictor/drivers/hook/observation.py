"""Answers the planner's questions from a census. Pure."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from nodeevictor.drivers.common.contract import Members
from nodeevictor.drivers.common.copying import STALLS_AFTER, Copying
from nodeevictor.drivers.hook.merged_state import MergedState, ReportedMove
from nodeevictor.model.drain_state import Move, PrepareState, Stage, Strategy
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.observation import Health, MemberStatus, Observation
from nodeevictor.model.plan import Prepare
from nodeevictor.model.units import format_duration, format_names

DATABASE = "/database"  # the memo's key for its ID, which is no pod's name
RETRY_AFTER = 2.0
RENEW_AFTER = 60.0
_ID_PREFIX = "nodeevictor:"


def move_id(move: Move) -> str:
    """It follows from what is stored, so a daemon that restarts knows its own."""
    return f"{_ID_PREFIX}{move.member}:{round(move.started_at * 1000)}"


@dataclass(frozen=True, kw_only=True)
class HookObservation(Observation):
    merged: MergedState
    known: tuple[Move, ...]  # ours, when the reading began
    allowed: frozenset[Strategy]  # by the policy
    prepared_at: Mapping[str, float]  # by move ID; lost in a restart, which only renews early
    copying: Mapping[str, Copying]

    def refusal(self, leaving: Sequence[Move], absent: Sequence[Move]) -> Hold | None:
        # An exclusion that is under way takes no copy away.
        new = [move for move in leaving if not (_excludes(move) and self._listing(move))]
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
            or self._no_room([move for move in new if _excludes(move)], [*leaving, *absent])
            or self._too_many_down([move for move in new if not _excludes(move)], absent)
            or self._starves_an_exclusion(new, absent)
            or next(filter(None, map(self._needed_after_all, theirs)), None)
            or (_problem(merged) if makes_it_worse else None)
        )

    def needs_preparing(self, request: Prepare) -> bool:
        return any(self.is_due(move, request) for move in request.moves)

    def is_due(self, move: Move, request: Prepare) -> bool:
        if move.strategy is None or self.is_void(move) or self._lacks_successor(move, request):
            return False
        listing = self._listing(move)
        if listing is None and not move.is_active:
            return False  # nothing is started for a member that has left
        if move.prepare_state is not PrepareState.DONE or move_id(move) not in self.prepared_at:
            return True
        is_stuck = move.is_active and (
            listing is None
            or move.member == self.merged.leader
            or (listing.pending and not _excludes(move))
        )
        since = self.taken_at - self.prepared_at[move_id(move)]
        return since >= (RETRY_AFTER if is_stuck else RENEW_AFTER)

    def unprepared(self, move: Move, request: Prepare) -> Hold | None:
        if move.strategy is None:
            return None
        member, listing = move.member, self._listing(move)
        if self._lacks_successor(move, request):
            return Hold(Reason.NO_SUCCESSOR, f"{member} leads, and no member can take over")
        if _excludes(move):
            return self._unexcluded(move)
        if member == self.merged.leader:
            return Hold(Reason.MOVING_LEADER, f"{member} is handing over its leadership")
        if listing is None or move.prepare_state is not PrepareState.DONE:
            pending = "the database has yet to confirm it"
        elif not (pending := listing.pending):
            return None
        cause = f"the {move.strategy} of {member} is being prepared: {pending}"
        return Hold(Reason.ENTERING_MAINTENANCE, cause, "The pod goes once that is done")

    def is_final(self, move: Move) -> bool:
        """Only while it runs: one that is complete is finished like any other."""
        listing = self._listing(move)
        return bool(_excludes(move) and listing and listing.final and self._unexcluded(move))

    def is_void(self, move: Move) -> bool:
        """Something ended it, perhaps a failure elsewhere, so it must not just be set again."""
        was_set = move.strategy is Strategy.MAINTENANCE and move.prepare_state is PrepareState.DONE
        return was_set and self._listing(move) is None

    def _listing(self, move: Move) -> ReportedMove | None:
        listing = self.merged.moves.get(move_id(move))
        return listing if listing and _is_same(listing, move) else None

    def _is_up(self, member: str) -> bool:
        return member in self.members and self.members[member].health is Health.UP

    def _lacks_successor(self, move: Move, request: Prepare) -> bool:
        return move.is_active and move.member == self.merged.leader and not request.successors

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
        running = [move for move in absent if _excludes(move) and self._is_up(move.member)]
        if not any(self._is_up(move.member) for move in leaving):
            return None
        hold = self._no_room(running, [*leaving, *absent])
        if hold is None:
            return None
        cause = f"the exclusion of {running[0].member} needs {self.merged.min_members} others up"
        return Hold(Reason.TOO_FEW_COPIES, cause, "The pod goes once that exclusion is done")

    def _needed_after_all(self, move: Move) -> Hold | None:
        """A disk may outlast its pod by hours, and the word that freed it can be taken back."""
        listing = self._listing(move)
        has_left = move.strategy is Strategy.REBUILD and move.stage is Stage.RELEASED
        if not (has_left and listing and listing.is_denied):
            return None
        cause = f"{move.member} has left, but its disk may not follow: {listing.pending}"
        return Hold(Reason.TOO_FEW_COPIES, cause, "Uncordon the node to let the member return")

    def _too_many_down(self, evicting: Sequence[Move], absent: Sequence[Move]) -> Hold | None:
        if not evicting:
            return None
        leaving, limit = {move.member for move in evicting}, self.merged.max_down
        who, node = format_names(leaving), evicting[0].node
        if limit == 0:
            return Hold(Reason.LAST_COPY, f"the database can spare no member, so {who} must stay")
        if len(leaving) > limit:
            cause = f"{node} holds {who}, and the database can spare {limit} at once"
            return Hold(Reason.CROWDED_NODE, cause)
        others = {name for name, each in self.members.items() if each.health is Health.DOWN}
        others |= {move.member for move in absent if move.zone is not None and not _excludes(move)}
        if len(others | leaving) > limit:
            cause = (
                f"the database can spare {limit} at once, "
                f"and that is used up by {format_names(others - leaving)}"
            )
            return Hold(Reason.TOO_FEW_COPIES, cause, "The pod goes once one of those is up")
        return None

    def _unexcluded(self, move: Move) -> Hold | None:
        member, listing = move.member, self._listing(move)
        is_drained = member in self.members and self.members[member].health is Health.DRAINED
        if is_drained and not (listing and listing.pending):
            return None
        if listing is None:
            return Hold(Reason.REPLICATING, f"the database is being asked to exclude {member}")
        copying = self.copying.get(move_id(move))
        transfer = copying.transfer if copying else None
        if copying and self.taken_at - copying.advanced_at > STALLS_AFTER:
            cause = f"no data has left {member} for {format_duration(STALLS_AFTER)}"
            return Hold(Reason.STALLED, f"{cause}: {listing.pending}", transfer=transfer)
        why = "" if transfer and transfer.bytes_left else f": {listing.pending}"
        return Hold(Reason.REPLICATING, f"{member} is being excluded{why}", transfer=transfer)


def evaluate(
    merged: MergedState,
    membership: Members,
    moves: Sequence[Move],
    *,
    allowed: frozenset[Strategy],
    prepared_at: Mapping[str, float],
    copying: Mapping[str, Copying],
    taken_at: float,
) -> HookObservation:
    pods = {name: expected.pod for name, expected in membership.by_id.items() if expected.pod}
    members = {
        name: MemberStatus(
            health=finding.health,
            pod_uid=pods[name].metadata.uid if name in pods else "",
            detail=finding.detail,
            leader=name == merged.leader,
            driver_data=merged.database,
            data_bytes=finding.data_bytes,
        )
        for name, finding in merged.members.items()
    }
    missing = max(0, membership.size - len(membership.by_id))
    down = missing + sum(each.health is Health.DOWN for each in members.values())
    needed = sum(each.health is not Health.DRAINED for each in members.values())
    return HookObservation(
        taken_at=taken_at - merged.age,
        members=members,
        # A Retired member's seat still counts: a database of three must keep two copies.
        size=max(membership.size, needed + missing),
        blocker=_another_database(merged, membership, moves),
        unnamed_missing=missing,
        spare_faults=max(0, merged.max_down - down),
        # Shown at rest too, so that nobody learns of it in the middle of an upgrade.
        degraded=_mismatch(allowed, merged) or set_by_others(merged, moves) or _problem(merged),
        merged=merged,
        known=tuple(moves),
        allowed=allowed,
        prepared_at=prepared_at,
        copying=copying,
    )


def set_by_others(merged: MergedState, ours: Sequence[Move]) -> Hold | None:
    by_id = {move_id(move): move for move in ours}
    for listed_id, listing in merged.moves.items():
        if listed_id in by_id and _is_same(listing, by_id[listed_id]):
            continue
        finding = merged.members.get(listing.member)
        if finding is None or finding.health is not Health.DRAINED:
            what = f"the {listing.strategy} of {listing.member} ({listed_id})"
            cause = f"someone else has set {what}"
            if listed_id.startswith(_ID_PREFIX):
                cause = f"{what} is still set, and is no move of this policy's"
            remedy = "The drain goes on once that ends; finish it by hand if it is left over"
            return Hold(Reason.OTHER_ZONE_OPEN, cause, remedy)
    return None


def _another_database(merged: MergedState, members: Members, moves: Sequence[Move]) -> Hold | None:
    """A member that comes back empty may found a database, while the others cannot speak up."""
    stray = next((move for move in moves if move.driver_data not in ("", merged.database)), None)
    before = stray.driver_data if stray else members.driver_state.get(DATABASE, merged.database)
    if before == merged.database or set(merged.responders).issuperset(members.by_id):
        return None
    was = f"{stray.member} left the database" if stray else "the database was"
    return Hold(
        Reason.UNHEALTHY,
        f"{was} {before}, and the members that are up belong to {merged.database}",
        "The drain goes on once the old database is back, or every member is Up in the new one",
    )


def _is_same(listing: ReportedMove, move: Move) -> bool:
    return (listing.member, listing.strategy) == (move.member, move.strategy)


def _excludes(move: Move) -> bool:
    return move.strategy is Strategy.EXCLUSION


def _problem(merged: MergedState) -> Hold | None:
    return Hold(Reason.UNHEALTHY, merged.problem) if merged.problem else None


def _mismatch(allowed: frozenset[Strategy], merged: MergedState) -> Hold | None:
    if lacking := allowed - merged.strategies:
        cause = f"hook.strategies has {' and '.join(sorted(lacking))}, which the sidecar has not"
        return Hold(Reason.NO_SAFE_STRATEGY, cause, _narrow_to(merged.strategies))
    return None


def _narrow_to(strategies: Collection[Strategy]) -> str:
    return f"Set hook.strategies: [{', '.join(sorted(strategies))}]"
