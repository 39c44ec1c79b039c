"""What a requesting placeholder asks of a new node, and that it takes no member's room."""

import msgspec
import pytest

from nodeevictor.cluster import fit
from nodeevictor.cluster.upgrades import NodeUpgrade
from nodeevictor.daemon.controllers.placeholder_pods.manifests import Request, requesting
from nodeevictor.daemon.controllers.placeholder_pods.needs import takes_placeholders
from nodeevictor.daemon.policy.sleeping_pods import Image
from nodeevictor.kube import objects
from nodeevictor.model import names
from nodeevictor.model.drainers import extended

POOL = {names.ZONE_LABEL: "a", names.NODE_POOL_LABEL: "db"}
DEDICATED = {"key": "dedicated", "value": "db", "effect": "NoSchedule"}
OURS = {"key": names.EMPTYING_TAINT, "effect": "NoSchedule"}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def node(labels, *taints):
    body = {"metadata": {"name": "n", "uid": "1", "labels": labels}, "spec": {"taints": taints}}
    return msgspec.convert(body, objects.Node)


def member(requests=(), **spec):
    containers = [{"resources": {"requests": dict(requests)}}]
    meta = {"name": "db-0", "labels": {"app": "db"}}
    body = {"metadata": meta, "spec": {"containers": containers, **spec}}
    return msgspec.convert(body, fit.FullPod)


def any_of(*tests):
    terms = [{"matchExpressions": [{"key": k, "operator": "In", "values": [v]}]} for k, v in tests]
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}


def upgrade(**spec):
    source = {"metadata": {"name": "u"}, "spec": {"nodes": {"matchLabels": {"a": "b"}}, **spec}}
    return NodeUpgrade.of(msgspec.convert(source, objects.NodeUpgrade))


def placeholder(*pods, labels=POOL, **spec):
    request = Request(
        upgrade=upgrade(**spec),
        node=node(labels, DEDICATED, OURS),
        pods=pods,
        lacking_room=(),
        has_local_disks=True,
    )
    return requesting(request, Image(), (), extended((), ()))


def takes(body, *args):
    return not fit.unsuitable(msgspec.convert(body, fit.FullPod), node(*args), ())


def test_it_requests_the_sum_of_the_members_and_has_none_of_their_labels():
    body = placeholder(
        member({"cpu": "100m", "memory": "1Gi", "example.com/gpu": "1"}),
        member({"cpu": "0.2", "memory": "1Gi"}),
    )
    amounts = {"cpu": "300m", "memory": str(2 * 1024**3), "example.com/gpu": "1"}
    assert body["spec"]["containers"][0]["resources"] == {"requests": amounts, "limits": amounts}
    assert body["metadata"]["labels"].keys() == {names.PLACEHOLDER}


def test_its_node_suits_every_member_and_is_in_the_old_zone_and_pool():
    body = placeholder(
        member(nodeSelector={"disk": "nvme"}, affinity=any_of(("size", "m"), ("size", "l"))),
        member(affinity=any_of(("size", "l"), ("size", "xl"))),
    )
    good = POOL | {"disk": "nvme", "size": "l"}
    assert takes(body, good)
    for key, value in (("size", "m"), ("size", "xl"), ("disk", "hdd"), *((k, "x") for k in POOL)):
        assert not takes(body, good | {key: value})


def test_a_destination_replaces_the_old_pool_and_its_instance_type():
    labels = POOL | {"node.kubernetes.io/instance-type": "i4i.large"}
    assert "i4i.large" in str(placeholder(member(), labels=labels))
    body = placeholder(member(), labels=labels, to={"matchLabels": {"pool": "new"}})
    assert takes(body, {names.ZONE_LABEL: "a", "pool": "new"})
    assert not takes(body, POOL)
    assert "i4i.large" not in str(body)


def test_it_names_no_host_since_karpenter_would_ignore_it():
    body = placeholder(member(nodeSelector={"kubernetes.io/hostname": "n"}), labels={})
    assert body["spec"]["affinity"]["nodeAffinity"] == {}


@pytest.mark.parametrize("tolerations", [[{"operator": "Exists"}], [DEDICATED, OURS]])
def test_it_tolerates_the_pool_but_neither_our_taint_nor_a_drainers(tolerations):
    body = placeholder(member(tolerations=tolerations))
    assert takes(body, POOL, DEDICATED)
    for key in (names.EMPTYING_TAINT, "karpenter.sh/disrupted", objects.CORDON.key):
        assert not takes(body, POOL, OURS | {"key": key})


def test_it_tolerates_only_what_every_member_does():
    assert not takes(placeholder(member(tolerations=[DEDICATED]), member()), POOL, DEDICATED)


def test_it_leaves_room_for_a_member_that_would_preempt_it():
    size, machine = {"cpu": "2"}, {"cpu": "2", "memory": "1Gi", "pods": "1"}
    residents = [msgspec.convert(placeholder(member(size)), fit.FullPod)]
    assert not fit.lacking(member(size), machine, residents)
    assert fit.lacking(member(size, priority=-10), machine, residents)
    assert fit.lacking(member(size, preemptionPolicy="Never"), machine, residents)
    assert fit.lacking(member(size), machine, [member(size, priority=-10)])


def test_only_the_platforms_own_update_has_no_placeholders():
    assert takes_placeholders(upgrade(platform={"karpenter": {}}))
    eks = {"cluster": "c", "nodegroup": "g"}
    assert takes_placeholders(upgrade(platform={"eks": eks}))
    assert not takes_placeholders(upgrade(platform={"eks": eks | {"method": "Update"}}))
