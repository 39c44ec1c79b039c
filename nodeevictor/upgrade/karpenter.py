"""How long Karpenter waits for a node's pods, by its NodeClaims and NodePools.

With a `terminationGracePeriod`, Karpenter deletes each pod once only the pod's own grace period is
left. The webhook can refuse that, but the member then has too little time to stop. A NodeClaim gets
the value from its NodePool or the provider, and keeps it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from nodeevictor.cluster.node_claims import NODE_POOL_LABEL, ClaimObject
from nodeevictor.kube.objects import Compact, Identity, Node, Pod
from nodeevictor.model.units import format_duration, parse_duration


class _ClaimSpec(Compact, frozen=True):
    termination_grace_period: str = ""

    @property
    def seconds(self) -> float | None:
        """The terminationGracePeriod in seconds, or None if Karpenter waits for ever."""
        text = self.termination_grace_period
        try:
            return parse_duration(text) if text else None
        except ValueError:  # its CRD allows any number of digits, and seven make over 11 days
            return None


class Claim(ClaimObject, frozen=True):
    """A Karpenter NodeClaim, with its terminationGracePeriod."""

    spec: _ClaimSpec = _ClaimSpec()


class _Template(Compact, frozen=True):
    spec: _ClaimSpec = _ClaimSpec()


class _PoolSpec(Compact, frozen=True):
    template: _Template = _Template()


class Pool(Compact, frozen=True):
    """A Karpenter NodePool, with the terminationGracePeriod that its new NodeClaims get."""

    metadata: Identity
    spec: _PoolSpec = _PoolSpec()


@dataclass(frozen=True, slots=True)
class Limit:
    """The time that Karpenter allows a node's guarded pods before it deletes them."""

    source: str  # "NodePool db"
    period: float
    pod_grace: float  # the longest among the guarded pods
    is_running: bool = False  # the NodeClaim is being deleted, and `period` is what is left

    @property
    def seconds(self) -> float:
        """The longest time for which a pod can be held."""
        return self.period - self.pod_grace

    @property
    def terms(self) -> str:
        """A clause that gives Karpenter's grace period and the pods' own."""
        has = "ends its node in" if self.is_running else "has a terminationGracePeriod of"
        return (
            f"{self.source} {has} {format_duration(self.period)}, and the guarded pods have "
            f"{format_duration(self.pod_grace)} to stop"
        )

    @property
    def shortfall(self) -> str:
        """The message for a limit that leaves no time at all, with its remedy."""
        return f"{self.terms}, so Karpenter tries to delete them at once. {REMEDY}"


REMEDY = (
    "Raise or remove the NodePool's terminationGracePeriod, or shorten the pods' "
    "terminationGracePeriodSeconds. A NodeClaim keeps its value, so evacuate its node first"
)


@dataclass(frozen=True)
class GracePeriods:
    """Karpenter's NodeClaims and NodePools, as far as they could be listed."""

    claims: Mapping[str, Claim] = field(default_factory=dict)  # by node
    pools: Mapping[str, Pool] = field(default_factory=dict)
    unread_claims: str = ""  # this and the next say why, as a clause
    unread_pools: str = ""

    def limit(self, node: Node, pods: Sequence[Pod], now: float) -> Limit | None:
        """Return the limit for a node with these guarded pods on it, or None if it has none."""
        claim = self.claims.get(node.metadata.name)
        if claim is None:
            return self.limit_of_pool(node, pods)
        source, grace = f"NodeClaim {claim.metadata.name}", _longest_grace(pods)
        if (at := claim.read().terminates_at) is not None:
            return Limit(source, max(0, at - now), grace, is_running=True)
        return None if claim.spec.seconds is None else Limit(source, claim.spec.seconds, grace)

    def limit_of_pool(self, node: Node, pods: Sequence[Pod]) -> Limit | None:
        """Return the limit that the node's NodePool would give its replacement, if any."""
        pool = self.pools.get(node.metadata.labels.get(NODE_POOL_LABEL, ""))
        if pool is None or (period := pool.spec.template.spec.seconds) is None:
            return None
        return Limit(f"NodePool {pool.metadata.name}", period, _longest_grace(pods))


def _longest_grace(pods: Sequence[Pod]) -> float:
    running = (pod for pod in pods if not pod.is_finished)
    return max((pod.spec.termination_grace_period_seconds for pod in running), default=0)
