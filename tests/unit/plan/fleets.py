"""What a daemon would have published, built by hand."""

import msgspec

from nodeevictor.kube.objects import Node, Pod, Policy
from nodeevictor.model import names
from nodeevictor.model.annotations import Annotations
from nodeevictor.model.drain_state import DrainState, Move, Stage, Strategy
from nodeevictor.model.selectors import PodSelector, Selector
from nodeevictor.model.snapshot import Rules, Storage
from nodeevictor.model.state import State, encode_state
from nodeevictor.model.summary import MemberSummary, PolicySummary, encode_summary
from nodeevictor.upgrade.published import PublishedDaemon, PublishedPolicy, PublishedState
from tests.unit.planner.world import EXCLUDES

NOW = 1_800_000_000.0
GIB = 2**30
DAEMON = PublishedDaemon("nodeevictor-system", "")


def node(name, *, labels=None, closed=False, **annotations):
    """Its zone is the first letter of its name."""
    meta = {
        "name": name,
        "uid": name,
        "labels": {names.ZONE_LABEL: name[0], **(labels or {})},
        "annotations": {f"{names.GROUP}/{key}": value for key, value in annotations.items()},
    }
    taints = [{"key": names.EMPTYING_TAINT, "effect": "NoSchedule"}] if closed else []
    return msgspec.convert({"metadata": meta, "spec": {"taints": taints}}, Node)


def member(name, where, **fields):
    fields = {"storage": Storage.LOCAL, "zone": where and where[0], "data_bytes": GIB} | fields
    return MemberSummary(id=name, pod=name, node=where, **fields)


def members(*places, **fields):
    return tuple(member(f"db-{n}", where, **fields) for n, where in enumerate(places))


def move(name, where, stage=Stage.RELEASED, **fields):
    fields = {"strategy": Strategy.REBUILD, "started_at": NOW - 60} | fields
    return Move(
        member=name,
        pod=name,
        pod_uid="old",
        node=where,
        node_uid=where,
        zone=where[0],
        stage=stage,
        **fields,
    )


def pod(name, where, labels=None, namespace="ns", **meta):
    meta |= {"name": name, "namespace": namespace, "labels": labels or {"app": "db"}}
    status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    return msgspec.convert({"metadata": meta, "spec": {"nodeName": where}, "status": status}, Pod)


def outline(listed, **fields):
    defaults = {
        "written_at": NOW,
        "read_at": NOW,
        "traits": EXCLUDES,
        "rules": Rules(),
        "size": len(listed),
        "is_probed": True,
    }
    return PolicySummary(version=1, daemon_namespace="own", members=listed, **defaults | fields)


def policy(listed, key="ns/db", *, drain_state=None, status=None, annotations=None, **fields):
    namespace, name = key.split("/")
    scope = PodSelector(selector=Selector({"app": name}), name_prefix=f"{name}-")
    state = State(version=1, pod_selector=scope, drain_state=drain_state or DrainState())
    meta = {"name": name, "namespace": namespace, "uid": key, "generation": 1}
    shown = {
        "observedGeneration": 1,
        "state": encode_state(state),
        "outline": encode_summary(outline(listed, **fields)),
    }
    source = {
        "metadata": meta | {"annotations": annotations or {}},
        "status": shown | (status or {}),
    }
    return PublishedPolicy(msgspec.convert(source, Policy))


def fleet(policies, nodes, *, daemon=DAEMON, paused=False):
    nodes = [node(each) if isinstance(each, str) else each for each in nodes]
    by_name = {each.metadata.name: each for each in nodes}
    return PublishedState(NOW, daemon, policies, by_name, {}, Annotations(paused=paused))
