"""How a policy's anchor pods are named and recognised."""

import hashlib

from nodeevictor.cluster.caches import Cluster
from nodeevictor.daemon.policy.view import PolicyView
from nodeevictor.kube.objects import Pod

MARK = "nodeevictor-anchor-"


def anchor_name(view: PolicyView, node_uid: str) -> str:
    """Return the name of a policy's anchor pod on one node.

    The name starts like a member's, so that the API server calls the webhook for it.
    """
    digest = hashlib.sha256(f"{view.uid}/{node_uid}".encode()).hexdigest()
    return f"{min(view.config.name_prefixes)}{MARK}{digest[:10]}"


def anchors_of(cluster: Cluster, view: PolicyView) -> list[Pod]:
    """Return a policy's anchor pods.

    Anyone can copy our label to a pod, so the owner and the name must match too, and a pod that
    the policy selects is never an anchor.
    """
    return [
        pod
        for pod in cluster.anchors.items.values()
        if (owner := pod.metadata.controller) and owner.uid == view.uid
        if pod.metadata.namespace == view.namespace and MARK in pod.metadata.name
        if not view.selects(pod)
    ]
