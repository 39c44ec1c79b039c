"""Answers the planner's questions from a census. Pure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nodeevictor.drivers.common.copying import STALLS_AFTER, Copying
from nodeevictor.drivers.common.quoting import plain
from nodeevictor.drivers.opensearch import constraints
from nodeevictor.drivers.opensearch.cluster_state import Census, Node, leaver
from nodeevictor.drivers.opensearch.placement import Rules
from nodeevictor.drivers.opensearch.settings import ENABLE, EXCLUDE_ID, Changes, Settings
from nodeevictor.model.drain_state import Move, Setup, Stage, Strategy
from nodeevictor.model.holds import Hold, Reason, Transfer
from nodeevictor.model.observation import Health, Reading
from nodeevictor.model.plan import Prepare
from nodeevictor.model.units import format_duration, format_names

_CLEAR = "The drain goes on once its owner is done. If it is left over, set it to null"


@dataclass(frozen=True, kw_only=True)
class OpenSearchReading(Reading):
    census: Census
    settings: Settings
    rules: Rules
    pauses_allocation: bool  # for a restart
    known: tuple[Move, ...]  # ours, when the reading began
    places: Mapping[str, str]  # the Kubernetes node of each member that has one
    stopping: frozenset[str]  # the members whose pods are terminating
    spare: frozenset[str]
    spare_at: Mapping[str, float]  # when each of the others will be, if it only has to stay absent
    may_be_unavailable: tuple[str, ...]
    stuck: Mapping[str, str]  # by node id: why nothing leaves it, from the allocation API
    unassignable: str  # likewise, why a missing copy is not being rebuilt
    copying: Mapping[str, Copying]  # by node id

    def refusal(self, going: Sequence[Move], away: Sequence[Move]) -> Hold | None:
        def departure(moves: Sequence[Move]) -> constraints.Departure:
            others = [move for move in (*going, *away) if move not in moves]
            return constraints.Departure(self.census, moves, others, self.stopping)

        hold = self._unaccounted(going) or constraints.lost_quorum(departure(going))
        # A refusal withdraws an exclusion, so what passes by itself is left to `unprepared`.
        if emptied := [move for move in going if _excludes(move)]:
            absent = self.members.keys() - self.census.joined.keys()
            hold = hold or constraints.no_room(
                departure(emptied), self.settings, self.rules, absent
            )
        stopped = [
            move
            for move in going
            if move.strategy is Strategy.REBUILD
            or (not _excludes(move) and move.member in self.census.joined)
        ]
        if hold or not stopped:
            return hold
        if any(move.strategy is Strategy.REBUILD for move in stopped):
            is_running = any(move.member in self.places for move in stopped)
            hold = constraints.unsafe_to_wipe(departure(stopped), is_running=is_running)
        else:
            hold = constraints.unsafe_to_restart(departure(stopped), self.may_be_unavailable)
        if hold or not any(move.member in self.census.joined for move in stopped):
            return hold
        return paused_by_others(self.settings, self.known) or self._short_elsewhere(away)

    def needs_preparing(self, order: Prepare) -> bool:
        # After a crash the settings may be in place, and the move not yet recorded as set up.
        ours = {*self._restarting(order), *self._to_exclude(order).values()}
        is_unrecorded = any(m.member in ours and m.setup is not Setup.DONE for m in order.moves)
        return is_unrecorded or bool(self.changes(order))

    def changes(self, order: Prepare) -> Changes:
        restarting = self._restarting(order)
        return self.settings.changes(restarting=restarting, exclude=self._to_exclude(order))

    def unprepared(self, move: Move, order: Prepare) -> Hold | None:
        if _excludes(move):
            return self._unemptied(move)
        node = self.census.joined.get(move.member)
        if move.strategy is not Strategy.MAINTENANCE or not (node and node.takes_shards):
            return None
        if behind := self._catching_up():
            return Hold(Reason.RECOVERING, f"{format_names(behind)} is catching up")
        is_set = self.settings.is_paused_by_us and move.member in self.settings.note.restarting
        if not self.pauses_allocation or (is_set and move.setup is Setup.DONE):
            return None
        cause = f"the allocation of replicas is being paused for the restart of {move.member}"
        return Hold(Reason.ENTERING_MAINTENANCE, cause)

    def is_final(self, move: Move) -> bool:
        """A preStop hook keeps an evicted node in the cluster, where it would be given shards."""
        is_stopping = (
            move.member in self.stopping and self.members[move.member].pod_uid == move.pod_uid
        )
        return _excludes(move) and move.is_set_up and is_stopping

    def is_void(self, move: Move) -> bool:
        if not move.is_set_up or move.member not in self.settings.note.restarting:
            return False
        # The planner prepares such a move no more, so nothing else would let its replicas return.
        is_orphan = move.stage is Stage.RELEASED and move.setup is Setup.STARTED
        # The pause is the whole cluster's, and must not keep it from healing another failure.
        leavers = {leaver(copy) for shard in self.census.short for copy in shard.missing}
        others = leavers - {None, *(each.identity for each in (move, *self.known))}
        return is_orphan or bool(others) or not self.settings.is_paused_by_us

    def unrecovered(self, move: Move) -> Hold | None:
        census, standing = self.census, self.members.get(move.member)
        if hold := super().unrecovered(move):
            return hold
        if standing and standing.health is Health.RETIRED:
            is_awaited = move.strategy is Strategy.MAINTENANCE and move.setup is not Setup.LIFTED
            if is_awaited:  # a node with no shards is retired the moment that it stops
                return Hold(Reason.RECOVERING, f"{move.member} {standing.detail}")
            if census.absent_voters:
                cause = f"{move.member} {standing.detail}, and the cluster lacks a voter"
                return Hold(Reason.RECOVERING, cause)
        # A node that has been wiped since has another id, and `refusal` holds for its copies.
        if census.left_by(move.identity) if move.identity else census.short:
            cause = f"the shards of {move.member} are not all back: {self._shortage()}"
            return Hold(Reason.RECOVERING, cause)
        return None

    def _unaccounted(self, going: Sequence[Move]) -> Hold | None:
        for member in (move.member for move in going if move.member not in self.census.joined):
            if member in self.places and (strangers := self.census.strangers):
                return Hold(
                    Reason.UNREADABLE,
                    f"{member} {self.members[member].detail}, and may be "
                    f"{format_names(strangers)}, which the cluster counts",
                    "Let the daemon reach every pod, and select all of them with one policy",
                )
        return None

    def _short_elsewhere(self, away: Sequence[Move]) -> Hold | None:
        """A copy that none of our moves took away is a second failure."""
        ours = {move.identity for move in away}
        if all(leaver(copy) in ours for shard in self.census.short for copy in shard.missing):
            return None
        return Hold(Reason.TOO_FEW_COPIES, self._shortage())

    def _shortage(self) -> str:
        return shortage(self.census, self.unassignable)

    def _on_its_disk(self, move: Move) -> Node | None:
        """The node that runs where the move began, which may have a new id. A successor is none."""
        is_there = self.places.get(move.member) == move.node
        return self.census.joined.get(move.member) if is_there else None

    def _to_exclude(self, order: Prepare) -> dict[str, str]:
        return {
            node.id: move.member
            for move in order.moves
            if _excludes(move) and move.is_active and (node := self._on_its_disk(move))
        }

    def _restarting(self, order: Prepare) -> set[str]:
        """A node gets its replicas back only once the pause ends, so that is as soon as it can."""
        census, noted = self.census, self.settings.note.restarting
        restarts = (m for m in (*self.known, *order.moves) if m.strategy is Strategy.MAINTENANCE)
        is_set = self.settings.is_paused_by_us
        away = {m.member for m in restarts if is_set and m.member in noted} - census.joined.keys()
        if not self.pauses_allocation:
            return away
        return away | {
            move.member
            for move in order.moves
            if move.strategy is Strategy.MAINTENANCE and move.is_active and not self.is_void(move)
            if (node := self._on_its_disk(move)) and node.takes_shards
            if not self._catching_up() or (move.stage is Stage.RELEASING and move.member in noted)
        }

    def _catching_up(self) -> list[str]:
        return [
            move.member
            for move in self.known
            if move.stage is Stage.RELEASED and move.member in self.census.joined
            if self.census.left_by(move.identity)
        ]

    def _unemptied(self, move: Move) -> Hold | None:
        member, census, node = move.member, self.census, self._on_its_disk(move)
        standing = self.members.get(member)
        if node is None:
            is_retired = standing is not None and standing.health is Health.RETIRED
            # With no seat, or a pod elsewhere, only the disk that it has left behind is at stake.
            has_moved = standing is None or self.places.get(member, move.node) != move.node
            is_whole = not census.short and (member in census.joined or not census.strangers)
            if is_retired or member in self.spare or (has_moved and is_whole):
                return None
            why = self._shortage() if census.short else "its disk is not proven spare"
            if not census.short and census.strangers:
                why = f"it may be {format_names(census.strangers)}"
            detail = standing.detail if standing and standing.detail else "has moved"
            remedy = "The drain goes on once it is back, or its shards are proven rebuilt"
            until = self.spare_at.get(member) if is_whole else None
            return Hold(Reason.REPLICATING, f"{member} {detail}, and {why}", remedy, until=until)
        if not self.settings.excludes_id(node.id):
            return self._not_excluded(node)
        if node.id in census.placed or node.stored_bytes:
            return self._emptying(node)
        if census.short:  # a node that has just restarted shows no shard before it is given its own
            cause = f"{member} shows no shard, but {self._shortage()}"
            return Hold(Reason.REPLICATING, cause, "The pod goes once every copy is in place")
        return None

    def _not_excluded(self, node: Node) -> Hold:
        if self.settings.scope_of(EXCLUDE_ID) == "transient":
            setting = plain(self.settings.describe(EXCLUDE_ID))
            cause = f"{setting} overrides the exclusion of {node.name}"
            return Hold(Reason.STALLED, cause, _CLEAR, self._transfer(node))
        return Hold(Reason.REPLICATING, f"the cluster is being asked to exclude {node.name}")

    def _transfer(self, node: Node) -> Transfer | None:
        copying = self.copying.get(node.id)
        return copying.transfer if copying else None

    def _emptying(self, node: Node) -> Hold:
        copying, shards = self.copying.get(node.id), self.census.placed.get(node.id, ())
        transfer = self._transfer(node)
        doing = f"{node.name} is being excluded, and holds {len(shards)} shards"
        if any(c.node == node.id and c.state == "RELOCATING" for s in shards for c in s.copies):
            return Hold(Reason.REPLICATING, doing, transfer=transfer)
        stays = f"nothing leaves {node.name}"
        if hold := paused_by_others(self.settings, self.known):
            return Hold(Reason.STALLED, f"{stays}: {hold.cause}", hold.remedy, transfer)
        if not self.settings.allocates:
            cause = f"{doing}, which wait for a restart to end"
            return Hold(Reason.REPLICATING, cause, transfer=transfer)
        if obstacle := self.stuck.get(node.id):
            remedy = "Add a data node that may take it, or change that rule"
            return Hold(Reason.STALLED, f"{stays}: {obstacle}", remedy, transfer)
        if copying and self.taken_at - copying.advanced_at > STALLS_AFTER:
            cause = f"no data has left {node.name} for {format_duration(STALLS_AFTER)}"
            return Hold(Reason.STALLED, cause, transfer=transfer)
        return Hold(Reason.REPLICATING, doing, transfer=transfer)


def paused_by_others(settings: Settings, moves: Sequence[Move]) -> Hold | None:
    """As an operator does for its own restarts. No replica would come back meanwhile."""
    has_move = not settings.note.restarting.isdisjoint(move.member for move in moves)
    is_ours = settings.is_paused_by_us and settings.scope_of(ENABLE) == settings.note.scope
    if settings.allocates or (is_ours and has_move):
        return None
    cause = f"{plain(settings.describe(ENABLE))} holds shards back, and is no move of this policy's"
    return Hold(Reason.UNHEALTHY, cause, _CLEAR)


def shortage(census: Census, unassignable: str) -> str:
    indices = format_names({plain(shard.index) for shard in census.short})
    count = sum(len(shard.missing) for shard in census.short)
    return f"{indices} lacks {count} shard copies" + (
        f", as {unassignable}" if unassignable else ""
    )


def _excludes(move: Move) -> bool:
    return move.strategy is Strategy.EXCLUSION
