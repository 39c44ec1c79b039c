"""Where a member's data is."""

from types import SimpleNamespace

import msgspec
import pytest

from nodeevictor.cluster.durability import Catalog
from nodeevictor.cluster.storage import is_pinned, locate
from nodeevictor.drivers.common.contract import ExpectedMember
from nodeevictor.kube.objects import Claim, Node, Pod, Volume
from nodeevictor.model.snapshot import Storage

HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"


def terms(*keys, values=("x",)):
    expressions = [{"key": key, "operator": "In", "values": values} for key in keys]
    return {"nodeSelectorTerms": [{"matchExpressions": expressions}]}


@pytest.mark.parametrize(
    ("selector", "required", "expected"),
    [
        ({HOST: "x"}, None, True),
        ({ZONE: "x"}, None, False),
        (None, terms(HOST), True),
        (None, terms(HOST, values=("x", "y")), False),
    ],
)
def test_a_host_path_is_pinned_only_by_a_single_node(selector, required, expected):
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}
    pod = {"metadata": {"name": "p"}, "spec": {"nodeSelector": selector, "affinity": affinity}}
    assert is_pinned(msgspec.convert(pod, Pod)) is expected


class Cache:
    def __init__(self, shape, *manifests):
        self.items = {m["metadata"]["name"]: msgspec.convert(m, shape) for m in manifests}

    def get(self, name, namespace=""):
        return self.items.get(name)


def whereabouts(source, *node_labels, alternatives=("x",), claim=(), node=""):
    """Of a Pending pod. The claim `data` has a local volume that names its node by a label."""
    each = [terms("openebs.io/nodeid", values=[v])["nodeSelectorTerms"][0] for v in alternatives]
    spec = {"csi": {}, "nodeAffinity": {"required": {"nodeSelectorTerms": each}}}
    nodes = (
        {"metadata": {"name": f"node-{value}", "labels": {"openebs.io/nodeid": value}}}
        for value in node_labels
    )
    cluster = SimpleNamespace(
        claims=Cache(
            Claim, {"metadata": {"name": "data", **dict(claim)}, "spec": {"volumeName": "pv"}}
        ),
        volumes=Cache(Volume, {"metadata": {"name": "pv"}, "spec": spec}),
        nodes=Cache(Node, *nodes),
        catalog=Catalog(),
    )
    cluster.nodes_labelled = lambda key, value: [
        each for each in cluster.nodes.items.values() if each.metadata.labels.get(key) == value
    ]
    pod = msgspec.convert(
        {
            "metadata": {"name": "p"},
            "spec": {"nodeName": node, "volumes": [{"name": "v", **source}]},
        },
        Pod,
    )
    return locate(ExpectedMember("p", "p", pod, pod.spec.volumes), "ns", cluster)


CLAIM = {"persistentVolumeClaim": {"claimName": "data"}}


@pytest.mark.parametrize("source", [{"emptyDir": {}}, {"ephemeral": {}}, {"hostPath": {}}], ids=str)
def test_these_die_with_the_pod(source):
    found = whereabouts(source)
    assert (found.storage, found.loses_data_with_pod) == (Storage.EPHEMERAL, True)


def test_a_claim_that_is_being_deleted_dies_with_the_pod_that_keeps_it():
    deleted = {"deletionTimestamp": "2026-01-01T00:00:00Z"}
    assert whereabouts(CLAIM, "x", claim=deleted, node="node-x").loses_data_with_pod
    assert not whereabouts(CLAIM, "x", node="node-x").loses_data_with_pod


def test_a_claim_that_cannot_be_resolved_is_local_and_is_never_taken_for_stranded():
    found = whereabouts({"persistentVolumeClaim": {"claimName": "unknown"}})
    assert (found.storage, found.local_claims, found.is_stranded) == (Storage.LOCAL, [], False)


def test_a_disks_node_is_found_by_a_label_that_is_not_its_name():
    assert whereabouts(CLAIM, "x", "y").disk_node == "node-x"
    assert whereabouts(CLAIM, "y", alternatives="xy").disk_node == "node-y"


def test_a_claim_is_stranded_only_when_no_node_at_all_can_reach_it():
    assert whereabouts(CLAIM, "y").is_stranded
    assert not whereabouts(CLAIM, "x", "y", alternatives="xy").is_stranded
