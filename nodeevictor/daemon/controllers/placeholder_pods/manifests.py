"""The manifests of the two kinds of placeholder pod. Pure.

A requesting placeholder asks for a node that would fit an old node's members. Once it has been
scheduled, a bound placeholder replaces it, which requests nothing and only keeps that node. The
scheduler preempts as a last resort, so it would otherwise put a member on a worse node.

Existing nodes are ruled out by anti-affinity. Karpenter ignores a pod whose node affinity names a
host, and cluster-autoscaler copies any label of an existing node into its model of the next.
"""

import hashlib
import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import msgspec

from nodeevictor.cluster import fit
from nodeevictor.cluster.upgrades import NodeUpgrade
from nodeevictor.daemon.policy import sleeping_pods
from nodeevictor.daemon.policy.sleeping_pods import NO_REQUESTS, Image, sleeping_spec
from nodeevictor.kube.client import Json
from nodeevictor.kube.objects import Node, Pod, Toleration
from nodeevictor.model import names, node_upgrade
from nodeevictor.model.drainers import Table
from nodeevictor.model.selectors import Requirement, Selector

PRIORITY_CLASS = "nodeevictor-placeholder"
_PRIORITY = -10
_INSTANCE_TYPE = "node.kubernetes.io/instance-type"
_ROOM_TO_SLEEP = {"cpu": 0.01, "memory": 32 * 1024**2}
_KEEPS_ITS_NODE = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
}
_GOES_WITH_ITS_NODE = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}


@dataclass(frozen=True, kw_only=True)
class Request:
    """What a new node must offer, so that it can stand in for an old one."""

    upgrade: NodeUpgrade
    node: Node  # the old one
    pods: Sequence[fit.FullPod]  # its members'
    lacking_room: Sequence[str]  # the members that have yet to start their move for want of it
    has_local_disks: bool


def requesting(request: Request, image: Image, nodes: Iterable[Node], drainers: Table) -> Json:
    """Return the placeholder that asks for a new node. `nodes` are all those of the cluster."""
    spec = request.upgrade.spec
    destination = spec.to.as_selector() if spec and spec.to else None
    pool = [
        request.node,
        *(n for n in nodes if destination and destination.matches(n.metadata.labels)),
    ]
    old_uid = request.node.metadata.uid
    metadata = _metadata(request.upgrade, old_uid, _digest(old_uid))
    metadata["annotations"] = _KEEPS_ITS_NODE | {
        names.PLACEHOLDER_FOR: ",".join(request.lacking_room)
    }
    affinity = {
        "nodeAffinity": _node_affinity(request, destination),
        "podAntiAffinity": _anti_affinity(),
    }
    body = _spec(image, _resources(request.pods), _tolerations(request.pods, pool, drainers))
    return {"metadata": metadata, "spec": body | {"affinity": affinity}}


def bound(upgrade: NodeUpgrade, scheduled: Pod, image: Image, *, is_new: bool, sized: bool) -> Json:
    """Return the placeholder that replaces a requesting one on the node that it was given.

    It keeps an autoscaler from removing a new node. On any node it keeps the next requesting
    placeholder away. One that is not `sized` gets the defaults of the namespace's LimitRange.
    """
    old_uid, node = scheduled.metadata.labels[names.PLACEHOLDER], scheduled.spec.node_name
    metadata = _metadata(upgrade, old_uid, f"{_digest(old_uid)}-{_digest(node)}")
    metadata["labels"][names.NEW_NODE] = str(is_new).lower()
    metadata["annotations"] = _KEEPS_ITS_NODE if is_new else _GOES_WITH_ITS_NODE
    spec = _spec(image, NO_REQUESTS if sized else None, scheduled.spec.tolerations)
    return {"metadata": metadata, "spec": spec | {"nodeName": node}}


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:10]


def _metadata(upgrade: NodeUpgrade, old_uid: str, suffix: str) -> Json:
    owner = {
        "apiVersion": names.API_VERSION,
        "kind": node_upgrade.KIND,
        "name": upgrade.name,
        "uid": upgrade.uid,
        "controller": True,
    }
    return {
        "name": f"nodeevictor-placeholder-{suffix}",
        "labels": {names.PLACEHOLDER: old_uid},
        "ownerReferences": [owner],
    }


def _spec(image: Image, resources: Json | None, tolerations: Iterable[Toleration]) -> Json:
    return sleeping_spec("placeholder", image, resources) | {
        "priorityClassName": PRIORITY_CLASS,
        "priority": _PRIORITY,  # so that the API server refuses the pod if the class has another
        "tolerations": [
            {
                key: value
                for key, value in msgspec.to_builtins(each).items()
                if value not in ("", None)
            }
            for each in tolerations
        ],
    }


def _resources(pods: Iterable[fit.FullPod]) -> Json:
    """Return the sum of the pods' requests, also as limits, which an extended resource needs."""
    total: dict[str, float] = dict.fromkeys(_ROOM_TO_SLEEP, 0)
    for pod in pods:
        for name, amount in fit.requests_of(pod).items():
            total[name] = total.get(name, 0) + amount
    total.pop("pods", None)
    amounts = {}
    for name, amount in total.items():
        scale, unit = (1000, "m") if name == "cpu" else (1, "")
        least = _ROOM_TO_SLEEP.get(name, 0)
        amounts[name] = f"{math.ceil(round(max(amount, least) * scale, 3))}{unit}"
    return {"requests": amounts, "limits": amounts}


def _tolerations(pods: Sequence[Pod], pool: Sequence[Node], drainers: Table) -> list[Toleration]:
    """Return the tolerations that all the pods have, but none of our taint or a drainer's.

    A toleration with no key would match those too, so the taints of the pool stand in for it.
    """
    own = (each for pod in pods for each in pod.spec.tolerations)
    of_the_pool = (
        Toleration(key=taint.key, value=taint.value, effect=taint.effect)
        for taint in sleeping_pods.pool_taints(pool, drainers)
    )
    return [
        each
        for each in dict.fromkeys((*own, *of_the_pool))
        if each.key and not sleeping_pods.is_passing(each.key, drainers)
        if all(any(_covers(theirs, each) for theirs in pod.spec.tolerations) for pod in pods)
    ]


def _covers(wide: Toleration, narrow: Toleration) -> bool:
    if wide.key not in ("", narrow.key) or wide.effect not in ("", narrow.effect):
        return False
    return wide.operator == "Exists" or (narrow.operator, narrow.value) == ("Equal", wide.value)


def _node_affinity(request: Request, destination: Selector | None) -> Json:
    """Return the affinity for a node that suits every member, in the old node's zone.

    With no destination, Karpenter is kept to the old node's NodePool. It also tries the old
    instance type first, since a pod with no claim cannot ask for a local disk.
    """
    labels = request.node.metadata.labels
    kept = [names.ZONE_LABEL, *([] if destination else [names.NODE_POOL_LABEL])]
    common = _equal_to({key: labels[key] for key in kept if key in labels})
    if destination:
        common += [*_equal_to(destination.match_labels), *destination.match_expressions]
    for pod in request.pods:
        common += _equal_to(pod.spec.node_selector or {})
    alternatives = dict.fromkeys(filter(None, (pod.spec.node_terms for pod in request.pods)))
    terms = [
        _term([*common, *(each for term in choice for each in term.match_expressions)])
        for choice in itertools.product(*alternatives)
    ]
    affinity: Json = {}
    if all(term["matchExpressions"] for term in terms):  # an empty term would match no node
        affinity["requiredDuringSchedulingIgnoredDuringExecution"] = {"nodeSelectorTerms": terms}
    if request.has_local_disks and not destination and _INSTANCE_TYPE in labels:
        alike = _term(_equal_to({_INSTANCE_TYPE: labels[_INSTANCE_TYPE]}))
        wish = {"weight": 100, "preference": alike}
        affinity["preferredDuringSchedulingIgnoredDuringExecution"] = [wish]
    return affinity


def _equal_to(labels: dict[str, str]) -> list[Requirement]:
    return [Requirement(key, "In", (value,)) for key, value in labels.items()]


def _term(requirements: Iterable[Requirement]) -> Json:
    """Return a node selector term, without the tests of a host name that no new node has yet."""
    tests = [each for each in dict.fromkeys(requirements) if each.key != names.HOSTNAME_LABEL]
    return {"matchExpressions": msgspec.to_builtins(tests)}


def _anti_affinity() -> Json:
    """Return the rule against nodes with a placeholder, or with a needed local disk.

    It selects no member, because the scheduler would then keep the members away from it too.
    """
    ours = ({"key": key, "operator": "Exists"} for key in (names.PLACEHOLDER, names.ANCHOR))
    apart = [
        {"labelSelector": {"matchExpressions": [each]}, "topologyKey": names.HOSTNAME_LABEL}
        for each in ours
    ]
    return {"requiredDuringSchedulingIgnoredDuringExecution": apart}
