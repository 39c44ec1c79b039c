"""Karpenter, replacing drifted nodes one at a time. It taints, and never cordons."""

import math
import time
from collections.abc import Awaitable, Sequence

from nodeevictor.kube.objects import Budget
from nodeevictor.kube.resources import NODES
from nodeevictor.lab.drainers import client, node_claims
from nodeevictor.lab.drainers.drainer import Drainer
from nodeevictor.lab.drainers.pods import Pod, zero_budget
from nodeevictor.lab.objects import Object

TAINT = {"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
_POLL = 10
_FIRST_RETRY, _LONGEST_RETRY = 0.1, 10
_STUCK = 60  # a pod that is this late in stopping is waited for no longer
_CRITICAL = ("system-cluster-critical", "system-node-critical")


class Karpenter(Drainer):
    """The deadline is the NodePool's `terminationGracePeriod`, and there is none by default."""

    title = "Karpenter"
    row = "karpenter"
    user = "system:serviceaccount:kube-system:karpenter"
    publishes_deadline = True
    capacity: Awaitable[bool] | None = None
    """If set, a launch waits for it. On False the launch fails, and the taint is withdrawn."""

    async def drift(self, nodes: Sequence[str]) -> None:
        for node in nodes:
            await self.claims.set_condition(node, "Drifted")

    async def _install(self) -> None:
        await self._lab.install_definitions(node_claims.definition())
        self.claims = node_claims.NodeClaims(self._client.kube, self.group.name, self.deadline)
        self._exit.push_async_callback(self.claims.remove_all)
        for node in self.group.nodes:
            await self.claims.create(node)
        await self.group.label({node_claims.POOL_LABEL: self.group.name})

    async def _attempt(self, targets: Sequence[str]) -> None:
        await self.drift(targets)
        self._report(f"found {', '.join(sorted(targets))} drifted")
        while left := [node for node in targets if node not in self.done]:
            node = await self._next_candidate(left)
            await self._disrupt(node, on=True)
            await self._launch_replacement(node)
            await self._terminate(node)

    async def _next_candidate(self, nodes: Sequence[str]) -> str:
        give_up_at = time.monotonic() + self.timing.patience
        while time.monotonic() < give_up_at:
            budgets = await self._client.budgets()
            blockers = []
            for node in nodes:
                if not (cause := await self._blocker(node, budgets)):
                    return node
                blockers.append(cause)
            self._complaint = f"DisruptionBlocked: {blockers[0]}"
            await self._wait_to_retry(_POLL)
        raise self._failure(f"no node could be disrupted: {self._complaint}")

    async def _blocker(self, node: str, budgets: Sequence[Budget]) -> str | None:
        if _objects(await self._client.kube.get(NODES.path(name=node), Object)):
            return f"{node} has the annotation {DO_NOT_DISRUPT}"
        # With a grace period, drift ignores what the pods have to say.
        return None if self.deadline else blocker(await self._client.pods_on(node), budgets)

    async def _disrupt(self, node: str, *, on: bool) -> None:
        await self._client.taint(node, TAINT, on=on)
        await self.claims.set_condition(node, "DisruptionReason", on=on)

    async def _launch_replacement(self, node: str) -> None:
        if self.capacity and not await self.capacity:
            await self._disrupt(node, on=False)
            raise self._failure(f"no replacement for {node} came up, so its taint is withdrawn")
        replacement = await self.group.add(self.group.nodes[node])
        await self.claims.create(replacement)
        self._report(f"tainted {node}; added {replacement}")

    async def _terminate(self, node: str) -> None:
        """The NodeClaim and the Node are deleted first, and their finalizers wait for the drain."""
        ends_at = self.deadline and math.ceil(time.time() + self.deadline)
        await self.claims.start_deletion(node, ends_at)
        labels = {client.OUT_OF_SERVICE: "karpenter"}
        await self._client.set_metadata(node, labels=labels, finalizers=[node_claims.FINALIZER])
        await self._client.kube.delete(NODES.path(name=node))
        limit = self.timing.patience + (self.deadline or 0)
        await self._drain_within(node, limit, self._empty(node, ends_at or math.inf))
        await self._destroy(node)
        await self._client.set_metadata(node, finalizers=None)
        await self.claims.remove(node)

    async def _empty(self, node: str, ends_at: float) -> None:
        """Lists the pods afresh each time. Only their absence ends its wait, even at a deadline."""
        pause, queued = _FIRST_RETRY, set[str]()
        while pods := awaited(await self._client.pods_on(node)):
            running = [pod for pod in pods if not pod.is_terminating]
            names = {pod.name for pod in running}
            self._refusals = {name: said for name, said in self._refusals.items() if name in names}
            if await self._delete_expiring(pods, ends_at):
                queued |= {pod.uid for pod in first_to_go(pods) if not _objects(pod)}
            for pod in running:
                if pod.uid in queued:
                    precondition = {"deleteOptions": {"preconditions": {"uid": pod.uid}}}
                    await self._evict(pod, client.eviction_of(pod) | precondition)
            await self._wait_to_retry(pause)
            pause = min(2 * pause, _LONGEST_RETRY)

    async def _delete_expiring(self, pods: Sequence[Pod], ends_at: float) -> bool:
        """Gives each pod only the time that is left. Stops at a refusal, and then returns False."""
        for pod in pods:
            left = ends_at - time.time()
            if left > pod.grace_period or (pod.is_terminating and pod.due_to_stop <= ends_at):
                continue
            if refusal := await self._client.delete(pod, max(int(left), 1)):
                self._refusals[pod.name] = refusal
                return False
            if not pod.is_terminating:
                self._report(f"deleted {pod.name}, whose grace period reaches the deadline")
        return True


def awaited(pods: Sequence[Pod]) -> list[Pod]:
    return [
        pod
        for pod in pods
        if not (pod.is_finished or pod.tolerates(TAINT) or time.time() > pod.due_to_stop + _STUCK)
    ]


def first_to_go(pods: Sequence[Pod]) -> list[Pod]:
    """A critical pod is not asked for until the others have gone."""
    others = [pod for pod in pods if pod.spec.get("priorityClassName") not in _CRITICAL]
    return others or list(pods)


def blocker(pods: Sequence[Pod], budgets: Sequence[Budget]) -> str | None:
    """Why a node with these pods is no candidate. Webhooks are invisible to this check."""
    for pod in pods:
        if _objects(pod) and not pod.is_finished:
            return f"{pod.name} has the annotation {DO_NOT_DISRUPT}"
    for pod in awaited(pods):
        if len(pod.budgets_among(budgets)) > 1:
            return f"{pod.name} has more than one budget"
        if cause := zero_budget(pod, budgets):
            return cause
    return None


def _objects(pod_or_node: Object) -> bool:
    return pod_or_node.metadata.annotations.get(DO_NOT_DISRUPT) == "true"
