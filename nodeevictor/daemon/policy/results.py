"""What the controllers have found out about a policy, as they record it in the registry."""

from dataclasses import dataclass

from nodeevictor.model.drain_state import DrainState
from nodeevictor.model.holds import Reason
from nodeevictor.model.plan import MemberDecision

# Holds that last only a moment. An Event or a timeline entry for each would bury the others.
FLEETING = frozenset({Reason.CHECKING, Reason.STALE_READING, Reason.EVICTING, Reason.FORCED})


@dataclass(frozen=True, slots=True, kw_only=True)
class PlanResult:
    """The planner's latest decision for one policy, as far as others need to read it."""

    planned_at: float
    drain_state: DrainState  # as decided, whether or not it has been stored
    member_decisions: tuple[MemberDecision, ...]
    nodes_to_taint: frozenset[str]


@dataclass(frozen=True, slots=True)
class ProbeResult:
    """The outcome of the test of whether evictions of a policy's pods reach the webhook."""

    failure: str = ""  # why they do not; empty if the probe passed
