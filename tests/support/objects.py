"""Builders for the pure tests of drivers."""

import msgspec

from nodeevictor.kube.objects import Pod
from nodeevictor.model.drain_state import Move, Stage


def pod(name, *, ready=True, phase="Running", owner=None, created="1", volumes=(), **metadata):
    if owner:
        kind, _, owner_name = owner.partition("/")
        metadata["ownerReferences"] = [{"kind": kind, "name": owner_name, "controller": True}]
    manifest = {
        "metadata": {"name": name, "uid": f"uid-{name}", "creationTimestamp": created, **metadata},
        "spec": {"nodeName": "node", "volumes": volumes},
        "status": {"phase": phase, "conditions": [{"type": "Ready", "status": str(ready)}]},
    }
    return msgspec.convert(manifest, Pod)


def move(member, **fields):
    defaults = {"node": "node", "node_uid": "", "zone": "a", "strategy": None, "started_at": 0}
    defaults |= {"pod": member, "pod_uid": f"uid-{member}", "stage": Stage.PREPARING}
    return Move(member=member, **defaults | fields)
