"""What an anchor pod takes from the daemon's own pod and from its node."""

import msgspec

from nodeevictor.daemon.controllers.anchor_pods.manifests import anchor
from nodeevictor.daemon.policy.anchors import anchor_name, is_anchor
from nodeevictor.daemon.policy.sleeping_pods import Image
from nodeevictor.kube.objects import Meta, Named, Node, Pod
from nodeevictor.model import names
from nodeevictor.model.drainers import built_in

HOME = Named(metadata=Meta(name="nodeevictor-system", uid="uid"))


def anchor_on(name="node", taints=(), image=None):
    taints = [{"key": key, "effect": "NoSchedule"} for key in taints]
    node = msgspec.convert({"metadata": {"name": name}, "spec": {"taints": taints}}, Node)
    return anchor(HOME, node, "Webhook", image or Image(), built_in(), sized=True)


def test_it_has_the_daemons_image_and_pull_secrets_and_the_user_that_openshift_gave_it():
    own = {"name": "nodeevictor", "image": "mirror/nodeevictor@sha256:1"}
    own["securityContext"] = {"runAsUser": 1000680000}
    spec = {"containers": [{"name": "proxy", "image": "mesh"}, own]}
    spec |= {"imagePullSecrets": [{"name": "mirror"}], "securityContext": {"runAsNonRoot": True}}
    made = anchor_on(image=Image.of_pod({"spec": spec}))["spec"]
    assert made["containers"][0]["image"] == own["image"]
    assert made["imagePullSecrets"] == [{"name": "mirror"}]
    assert made["securityContext"]["runAsUser"] == 1000680000


def test_it_tolerates_its_pools_taint_and_no_drainers():
    passing = "karpenter.sh/disrupted", "node.kubernetes.io/unschedulable", names.EMPTYING_TAINT
    tolerations = anchor_on(taints=("dedicated", *passing))["spec"]["tolerations"]
    assert [each.get("key") for each in tolerations if each["effect"] == "NoSchedule"] == [
        "dedicated"
    ]


def test_a_node_with_the_longest_name_has_an_anchor_of_its_own():
    first, second = (anchor_name("n" * 252 + last) for last in "ab")
    assert first != second
    assert len(first) <= 253
    assert is_anchor(msgspec.convert(anchor_on("n" * 253), Pod))
