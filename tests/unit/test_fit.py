"""Whether a node could take an evacuated pod."""

import msgspec
import pytest

from nodeevictor.cluster import fit
from nodeevictor.kube.objects import Node, NodeTerm

APP = {"labelSelector": {"matchLabels": {"app": "db"}}}


def pod(phase="Running", **spec):
    body = {"metadata": {"name": "p", "labels": {"app": "db"}}, "spec": spec}
    return msgspec.convert(body | {"status": {"phase": phase}}, fit.FullPod)


def node(name, *taints):
    metadata = {"name": name, "labels": {"zone": name[0], "host": name}}
    return msgspec.convert({"metadata": metadata, "spec": {"taints": taints}}, Node)


def asking(**requests):
    return [{"resources": {"requests": requests}}]


def test_taints_selectors_and_volumes_rule_a_node_out():
    hard, soft = ({"key": "gpu", "effect": each} for each in ("NoSchedule", "PreferNoSchedule"))
    in_a = {"matchExpressions": [{"key": "zone", "operator": "In", "values": ["a"]}]}
    volume = [msgspec.convert(in_a, NodeTerm)]
    assert fit.unsuitable(pod(), node("a1", soft), [volume, []]) == ""
    assert fit.unsuitable(pod(), node("a1", hard), []) == "the taint gpu"
    assert fit.unsuitable(pod(tolerations=[{"key": "gpu"}]), node("a1", hard), []) == ""
    assert "selector" in fit.unsuitable(pod(nodeSelector={"zone": "b"}), node("a1"), [])
    assert "volume" in fit.unsuitable(pod(), node("b1"), [volume])


@pytest.mark.parametrize(("key", "fits"), [("host", "a1 b2"), ("zone", "a1")])
def test_anti_affinity(key, fits):
    terms = {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": key, **APP}]}
    moving, nodes = pod(affinity={"podAntiAffinity": terms}), [node(n) for n in ("a1", "b1", "b2")]
    free = [n for n in nodes if not fit.crowded(moving, n, [(pod(), nodes[1])], nodes)]
    assert [each.metadata.name for each in free] == fits.split()


@pytest.mark.parametrize(("when", "fits"), [("DoNotSchedule", "a1"), ("ScheduleAnyway", "a1 b1")])
def test_topology_spread(when, fits):
    spread = {"topologyKey": "zone", "maxSkew": 1, "whenUnsatisfiable": when, **APP}
    moving, nodes = pod(topologySpreadConstraints=[spread]), [node("a1"), node("b1")]
    free = [n for n in nodes if not fit.crowded(moving, n, [(pod(), nodes[1])], nodes)]
    assert [each.metadata.name for each in free] == fits.split()


@pytest.mark.parametrize(
    ("spec", "lacks"),
    [
        ({"containers": asking(cpu="500m", memory="1Gi")}, ""),
        ({"containers": asking(cpu="0.6")}, "too little cpu"),
        ({"containers": asking(memory="1074M")}, "too little memory"),
        ({"containers": asking(memory="1e9")}, ""),
        ({"containers": asking(cpu="300m") * 2}, "too little cpu"),
        ({"containers": asking(cpu="300m"), "initContainers": asking(cpu="400m")}, ""),
        ({"initContainers": asking(cpu="1")}, "too little cpu"),
        ({"containers": asking(**{"example.com/nvme": "1"})}, "too little example.com/nvme"),
    ],
)
def test_requests(spec, lacks):
    allocatable = {"cpu": "2", "memory": "1Gi", "pods": "2"}
    residents = [pod(containers=asking(cpu="1500m")), pod("Failed", containers=asking(cpu="2"))]
    assert fit.lacking(pod(**spec), allocatable, residents) == lacks
