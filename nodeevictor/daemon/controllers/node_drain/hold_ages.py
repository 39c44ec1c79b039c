"""Times each hold, and how long it has seen no progress. Pure."""

import math
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from nodeevictor.daemon.policy.results import FLEETING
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
# Holds that wait for the turn of another node to end.
_QUEUED = frozenset({Reason.OTHER_ZONE_OPEN, Reason.MAX_UNAVAILABLE, Reason.MAX_EXCLUDED_NODES})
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
    """How long each member has been held for its present reason, and with no progress."""

    def __init__(self) -> None:
        self._held: dict[tuple[str, str, str], _Held] = {}  # by node, policy and member
        self._away: dict[str, set[tuple[str, float]]] = {}  # each policy's released moves
        self._advanced_at: dict[str, float] = {}

    def update(
        self,
        decisions: Iterable[MemberDecision],
        progress: Mapping[str, DrainState],
        now: float,
        frozen: Container[str] = (),
    ) -> None:
        """Take in the decisions of a plan.

        A drain makes progress when a member leaves or recovers, or has less data left than ever.
        The `frozen` policies have a node under a pause with an end, behind which none is expected.
        """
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
        for decision in decisions:
            if not decision.holds_node:
                continue
            key, hold = (
                (decision.node, decision.database, decision.member),
                decision.hold,
            )
            held = self._held[key] = before.get(key) or _Held(hold.reason, now, now)
            _note_reason(held, hold.reason, now)
            if held.reason in _QUEUED and decision.database in frozen:
                held.waiting_since = None
            transfer = decision.transfer or hold.transfer
            if transfer or hold.reason not in _INTERRUPTING:
                held.transfer = transfer
            if transfer and transfer.bytes_left < held.least_bytes:
                held.least_bytes = transfer.bytes_left
                self._advanced_at[decision.database] = now

    def with_last_transfer(self, decision: MemberDecision) -> MemberDecision:
        """Return the decision with the last known figures of its copy, if that is interrupted."""
        held = self._held.get((decision.node, decision.database, decision.member))
        return replace(decision, transfer=held.transfer) if held and held.transfer else decision

    def figures(self, now: float) -> list[HoldFigures]:
        """Return the ages of the present holds."""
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
    """Record a hold's reason. A brief wait for the next reading does not restart its age."""
    is_moment = reason in FLEETING and now - held.seen_at < _FLEETING_FOR
    if reason is not held.reason and not is_moment:
        held.reason, held.since = reason, now
    if reason is held.reason:
        held.seen_at = now
    if held.reason in _AT_REST:
        held.waiting_since = None
    elif held.waiting_since is None:
        held.waiting_since = now
