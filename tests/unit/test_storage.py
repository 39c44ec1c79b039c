"""Whether a volume's data survives its node."""

import msgspec
import pytest

from nodeevictor.daemon.storage import classify, is_pinned
from nodeevictor.kube.objects import Pod, VolumeSpec
from nodeevictor.model.snapshot import Storage

HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"


def terms(*keys, values=("x",)):
    expressions = [{"key": key, "operator": "In", "values": values} for key in keys]
    return {"nodeSelectorTerms": [{"matchExpressions": expressions}]}


@pytest.mark.parametrize(
    ("source", "keys", "expected"),
    [
        ("local", [HOST], Storage.LOCAL),
        ("local", [ZONE], Storage.LOCAL),
        ("hostPath", [HOST], Storage.LOCAL),
        ("hostPath", [], Storage.EPHEMERAL),
        ("csi", ["topology.topolvm.io/node"], Storage.LOCAL),
        ("csi", ["openebs.io/nodeid"], Storage.LOCAL),
        ("csi", [ZONE, HOST], Storage.LOCAL),
        ("csi", ["example.com/zone"], Storage.LOCAL),
        ("csi", ["topology.ebs.csi.aws.com/zone"], Storage.NETWORK),
        ("csi", ["topology.gke.io/zone", "topology.kubernetes.io/region"], Storage.NETWORK),
        ("csi", [], Storage.NETWORK),
        ("nfs", [], Storage.NETWORK),
        ("flexVolume", [], Storage.LOCAL),
    ],
)
def test_a_volume_is_local_unless_shown_otherwise(source, keys, expected):
    spec = {source: {"path": "/x"}} | ({"nodeAffinity": {"required": terms(*keys)}} if keys else {})
    assert classify(msgspec.convert(spec, VolumeSpec)) is expected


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
