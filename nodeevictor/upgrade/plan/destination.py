"""What it costs to keep members off the nodes outside their destination."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from nodeevictor.cluster.destinations import could_take, nodes_outside
from nodeevictor.kube.objects import Pod, Taint
from nodeevictor.model import names
from nodeevictor.upgrade.contents import Contents
from nodeevictor.upgrade.plan.scenario import Scenario
from nodeevictor.upgrade.published import PublishedState

_OUR_TAINT = Taint(key=names.EMPTYING_TAINT, effect="NoSchedule")


@dataclass(frozen=True)
class Closing:
    """The other nodes that a destination closes, and the pods that can run only on those."""

    nodes: Collection[str] = ()
    shut_out: Collection[str] = ()  # as namespace/name


def nodes_to_close(published: PublishedState, scenario: Scenario, contents: Contents) -> set[str]:
    """Return the nodes that stay, are outside the destination, and could take a member."""
    if scenario.to is None:
        return set()
    members = (pod for policy in published.policies for pod in contents.guarded_by(policy))
    return nodes_outside(scenario.to, members, published.nodes.values()) - set(scenario.nodes)


def shut_out(
    published: PublishedState, scenario: Scenario, closed: Collection[str], pods: Iterable[Pod]
) -> list[str]:
    """Return those of the pods whose successors would select only closed nodes.

    A member is let back in by the daemon, and a DaemonSet's pod is not made again in passing.
    """
    still_open = [
        node
        for name, node in published.nodes.items()
        if name not in closed and name not in scenario.nodes
    ]
    return [
        f"{pod.metadata.namespace}/{pod.metadata.name}"
        for pod in pods
        if (owner := pod.metadata.controller) and owner.kind not in ("DaemonSet", "Node")
        if (pod.spec.node_selector or pod.spec.node_terms) and not pod.spec.tolerates(_OUR_TAINT)
        if not (pod.is_finished or any(policy.guards(pod) for policy in published.policies))
        if not any(could_take(node, [pod]) for node in still_open)
    ]
