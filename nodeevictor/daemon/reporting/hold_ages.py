"""Times each hold, and how long it has seen no progress. Pure."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from nodeevictor.daemon.reporting.events import FLEETING
from nodeevictor.model.drain_state import DrainState, Stage
from nodeevictor.model.holds import Reason, Transfer
from nodeevictor.model.plan import MemberDecision
from nodeevictor.telemetry.gauges import HoldFigures

_FLEETING_FOR = 30.0
# Holds that no progress of their own database would end.
_AT_REST = frozenset(
    {
        Reason.PAUSED,
        Reason.MARK_DELAY,
        Reason.DRAINER_AT_WORK,
        Reason.NEEDS_REQUEST,
        Reason.WITHDRAWN,
        Reason.BACK_OFF,
        Reason.OBSERVING,
        Reason.SHARED_NODE,
    }
)
# Holds that interrupt a copy, and may come without its figures.
_INTERRUPTING = frozenset(
    {
        Reason.STALLED,
        Reason.UNREADABLE,
        Reason.UNHEALTHY,
        Reason.STALE_READING,
        Reason.NOT_SYNCED,
        Reason.ACTION_FAILED,
        Reason.INTERNAL_ERROR,
    }
)


@dataclass(slots=True)
class _Held:
    reason: Reason
    since: float
    seen_at: float  # with this reason
    waiting_since: float | None = None
    least_bytes: float = math.inf
    transfer: Transfer | None = None


class HoldAges:
    def __init__(self) -> None:
        self._held: dict[tuple[str, str, str], _Held] = {}  # by node, policy and member
        self._away: dict[str, set[tuple[str, float]]] = {}  # each policy's released moves
        self._advanced_at: dict[str, float] = {}

    def update(
        self,
        member_decisions: Iterable[MemberDecision],
        progress: Mapping[str, DrainState],
        now: float,
    ) -> None:
        """A drain advances when a member leaves or recovers, or its data reaches a new low."""
        absent = {
            policy: {move.key for move in each.moves if move.stage is Stage.RELEASED}
            for policy, each in progress.items()
        }
        self._advanced_at = {
            policy: self._advanced_at[policy] if moves == self._away.get(policy) else now
            for policy, moves in absent.items()
        }
        self._away = absent
        before, self._held = self._held, {}
        for member_decision in member_decisions:
            if not member_decision.holds_node:
                continue
            key, hold = (
                (member_decision.node, member_decision.database, member_decision.member),
                member_decision.hold,
            )
            held = self._held[key] = before.get(key) or _Held(hold.reason, now, now)
            _note_reason(held, hold.reason, now)
            transfer = member_decision.transfer or hold.transfer
            if transfer or hold.reason not in _INTERRUPTING:
                held.transfer = transfer
            if transfer and transfer.bytes_left < held.least_bytes:
                held.least_bytes = transfer.bytes_left
                self._advanced_at[member_decision.database] = now

    def with_last_transfer(self, member_decision: MemberDecision) -> MemberDecision:
        """The verdict, with the last known figures of a copy that has been interrupted."""
        held = self._held.get(
            (member_decision.node, member_decision.database, member_decision.member)
        )
        return (
            replace(member_decision, transfer=held.transfer)
            if held and held.transfer
            else member_decision
        )

    def figures(self, now: float) -> list[HoldFigures]:
        return [
            HoldFigures(
                node=node,
                policy=policy,
                reason=held.reason,
                age=now - held.since,
                progress_age=None
                if held.waiting_since is None
                else now - max(held.waiting_since, self._advanced_at.get(policy, 0)),
            )
            for (node, policy, _), held in self._held.items()
        ]


def _note_reason(held: _Held, reason: Reason, now: float) -> None:
    """A moment's wait for the next reading does not end the hold that it interrupts."""
    is_moment = reason in FLEETING and now - held.seen_at < _FLEETING_FOR
    if reason is not held.reason and not is_moment:
        held.reason, held.since = reason, now
    if reason is held.reason:
        held.seen_at = now
    if held.reason in _AT_REST:
        held.waiting_since = None
    elif held.waiting_since is None:
        held.waiting_since = now
