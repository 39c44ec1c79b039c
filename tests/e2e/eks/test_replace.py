"""The method Replace: the copy of a node group, and when either group may be deleted."""

import sys
import time

import pytest

from nodeevictor.kube.client import connect
from nodeevictor.kube.objects import Node
from nodeevictor.kube.resources import BUDGETS, NODES
from nodeevictor.lab import workloads
from nodeevictor.lab.aws import Fault
from nodeevictor.lab.aws.eks import VERSION, instance_of
from nodeevictor.lab.daemon.rights import enable_eks, install_rights
from nodeevictor.lab.machines import images
from nodeevictor.lab.node_group import NodeGroup
from nodeevictor.lab.objects import manifest
from nodeevictor.platforms.contract import PlatformError
from nodeevictor.platforms.eks.groups import GROUP_LABEL

EVERYTHING = [{"operator": "Exists"}]


async def run_pod(lab, namespace, name, node, **metadata):
    spec = {"nodeName": node, "containers": [{"name": "main", "image": images.IDLE}]}
    pod = manifest("v1", "Pod", name, namespace, spec=spec)
    pod["metadata"] |= metadata
    await lab.apply(pod)


async def run_mirror_pod(lab, namespace, node):
    uid = lab.view.nodes.get(node).uid
    owner = {"apiVersion": "v1", "kind": "Node", "name": node, "uid": uid, "controller": True}
    await run_pod(lab, namespace, "mirror", node, ownerReferences=[owner])


async def test_one_copy_is_made_despite_throttling_a_lost_answer_and_new_leaders(site):
    site.old.description["labels"] = {"pool": "db"}
    await site.old.machines.add("a")  # beyond its desired size
    site.front.inject(Fault.THROTTLE, "CreateNodegroup")
    site.front.inject(Fault.LOST_ANSWER, "CreateNodegroup")
    site.eks.may_proceed.clear()
    assert await site.blockers() == []
    assert "is CREATING" in await site.platform().add_nodes()
    site.eks.tokens.clear()
    assert "is CREATING" in await site.platform().add_nodes()
    site.eks.may_proceed.set()
    await site.until(site.platform().add_nodes)

    first, retry = site.front.requests("CreateNodegroup")
    assert first == retry
    assert site.eks.groups.keys() == {"pool", site.copy_name}
    assert (site.copy.description["version"], len(site.copy.machines.nodes)) == (VERSION, 4)
    new = await site.lab.kube.list_all(NODES.path(), Node, selector="pool=db")
    assert not any(map(site.platform().will_delete, new))
    await site.lab.shut_down_node(new[0].metadata.name)
    assert "3 of 4 nodes" in await site.platform().add_nodes()


async def test_the_old_group_goes_after_its_drain_and_a_fresh_check(site, lab, namespace):
    account = await install_rights(lab, namespace, "workload")
    await lab.apply(workloads.deployment("web", namespace, 3))
    await lab.apply(workloads.budget("web", namespace, {"app": "web"}, maxUnavailable=0))
    await run_mirror_pod(lab, namespace, site.old_nodes[0])
    before = {pod.uid for pod in await lab.wait_ready(namespace, 4)}

    async def remaining():
        return {pod.uid for pod in await lab.pods(namespace) if not pod.is_terminating} & before

    async with connect(account) as kube:
        (blocker,) = await site.blockers(kube)
        assert "eks.enabled" in blocker
        await enable_eks(lab)
        assert await site.blockers(kube) == []
        platform = site.platform(kube)
        await site.until(platform.add_nodes)
        assert "new pods can still land" in await platform.finish()
        await site.close(*site.old_nodes)
        assert "disruption budget" in await platform.finish()

        await lab.kube.patch(BUDGETS.path(namespace, "web"), {"spec": {"maxUnavailable": 1}})
        site.why_not_clear = "it holds data"
        assert await platform.finish() == "it holds data"
        assert (await remaining(), site.deleted) == (before, [])

        site.why_not_clear = ""
        site.eks.may_proceed.clear()
        site.front.inject(Fault.LOST_ANSWER, "DeleteNodegroup")
        await site.until(platform.finish, "is DELETING")
        assert site.checks[-1] == site.old_nodes
        assert await remaining() == {(await lab.pod(namespace, "mirror")).uid}
        assert "is DELETING" in await site.platform(kube).finish()
        site.eks.may_proceed.set()
        await site.until(platform.finish)

    assert site.eks.groups.keys() == {site.copy_name}
    web = await lab.wait_ready(namespace, 3, "app=web")
    assert {pod.node_name for pod in web} == site.copy.machines.nodes.keys()


async def test_nothing_is_deleted_that_the_check_did_not_clear(site, lab, namespace):
    platform = await site.replacing()
    site.why_not_clear = "it holds data"
    assert await platform.finish() == "it holds data"
    site.why_not_clear = ""

    site.old.strays.append("unjoined")
    assert instance_of("unjoined") in await platform.finish()
    site.old.strays.clear()

    site.during_check = lambda: site.old.machines.add("a")
    assert "changed while it was checked" in await platform.finish()
    (late,) = site.old.machines.nodes.keys() - set(site.old_nodes)
    assert platform.will_delete(await lab.kube.get(NODES.path(name=late), Node))
    await site.close(late)

    site.during_check = lambda: run_pod(lab, namespace, "late", late)
    assert f"late runs on {late}" in await platform.finish()

    site.copy.description["status"] = "DELETING"
    with pytest.raises(PlatformError, match="so pool is kept"):
        await platform.finish()
    assert site.deleted == []


async def test_a_pod_that_tolerates_the_taint_and_comes_back_does_not_hold_the_group(
    site, lab, namespace
):
    pinned = {"tolerations": EVERYTHING, "nodeName": site.old_nodes[0]}
    await lab.apply(workloads.deployment("agent", namespace, 1, pod_spec=pinned))
    (first,) = await lab.wait_ready(namespace, 1)
    platform = await site.replacing()
    second = int(time.time())  # a pod's time has no fractions
    await lab.until(lambda: time.time() >= second + 1, "the next second")
    site.eks.may_proceed.clear()
    await site.until(platform.finish, "is DELETING")
    (now,) = await lab.wait_ready(namespace, 1)
    assert now.uid != first.uid


async def test_a_later_group_of_the_same_name_is_left_alone(site, lab):
    await site.until((await site.replacing()).finish)
    later = NodeGroup(lab, "pool", "a")
    await later.create()
    await site.eks.adopt(later)
    (node,) = later.nodes
    await site.close(node)

    platform = site.platform()
    assert await platform.finish() == await platform.cancel() == ""
    assert site.deleted == ["pool"]


async def test_cancelling_deletes_only_a_copy_that_is_ours_and_unused(site, lab, namespace):
    platform = site.platform()
    assert await platform.cancel() == ""  # there is no copy yet
    await site.until(platform.add_nodes)
    new = sorted(site.copy.machines.nodes)
    await run_mirror_pod(lab, namespace, new[0])

    for target, change in (
        (site.copy.description, {"tags": {"owner": "someone else"}}),
        (site.old.description, {"status": "DELETE_FAILED"}),
        (vars(site), {"why_not_clear": "it holds data"}),
    ):
        before = {key: target[key] for key in change}
        target.update(change)
        assert (await platform.cancel(), site.deleted) == ("", []), change
        target.update(before)
    site.old.description["status"] = "DELETING"
    assert await platform.cancel() == "the node group pool is DELETING"
    site.old.description["status"] = "ACTIVE"
    site.copy.strays.append("unjoined")
    assert (await platform.cancel(), site.deleted) == ("", [])
    site.copy.strays.clear()
    await run_pod(lab, namespace, "web", new[1])
    assert (await platform.cancel(), site.deleted) == ("", [])

    await lab.kubectl("-n", namespace, "delete", "pod", "web")
    await site.until(platform.cancel)
    assert site.checks[-1] == new
    assert site.eks.groups.keys() == {"pool"}


async def test_a_copy_that_failed_says_why_and_can_be_cancelled(site):
    platform = site.platform()
    await site.until(platform.add_nodes)
    issue = {"code": "NodeCreationFailure", "message": "Instances failed to join"}
    site.copy.description.update(status="CREATE_FAILED", health={"issues": [issue]})
    site.copy.strays.append("unjoined")
    with pytest.raises(PlatformError, match=r"CREATE_FAILED.*failed to join"):
        await platform.add_nodes()
    await site.until(platform.cancel)
    assert site.deleted == [site.copy_name]


async def test_the_blockers_name_their_causes_and_change_nothing(site, lab, namespace, monkeypatch):
    assert "has no node group other" in (await site.blockers(nodegroup="other"))[-1]
    assert "No cluster found" in (await site.blockers(cluster="other"))[0]
    site.front.inject(Fault.DENY, "DescribeAutoScalingGroups")
    assert "autoscaling:DescribeAutoScalingGroups failed" in (await site.blockers())[0]

    site.old.strays.append("a node of another cluster")
    assert "check that this cluster is lab" in (await site.blockers())[0]
    site.old.strays.clear()

    tied = {"nodeSelector": {GROUP_LABEL: "pool"}}
    await lab.apply(workloads.stateful_set("db", namespace, 1, pod_spec=tied))
    await lab.wait_ready(namespace, 1)
    assert "db-0 could not run on the group's copy" in (await site.blockers())[0]
    assert await site.blockers(method="Update") == []

    monkeypatch.setitem(sys.modules, "botocore", None)
    assert "nodeevictor[eks]" in (await site.blockers())[0]
    assert all(name.startswith(("Describe", "List")) for name, _ in site.front.calls)
