"""Who may pause and who may force, and the record of who did."""

import json

from nodeevictor.kube.client import Json, connect
from nodeevictor.kube.resources import (
    EVENTS,
    NAMESPACES,
    NODE_UPGRADES,
    NODES,
    PODS,
    POLICIES,
)
from nodeevictor.lab.objects import manifest
from nodeevictor.model import names
from tests.integration.security.attempts import assert_refused, refusal
from tests.support.drain_env import SYSTEM
from tests.support.rights import RBAC, bind
from tests.support.user import User

UPGRADE = NODE_UPGRADES.path(name="january")


def setting(**annotations):
    keys = {f"nodeevictor.io/{key.replace('_', '-')}": v for key, v in annotations.items()}
    return {"metadata": {"annotations": keys}}


def upgrade(**spec):
    spec["nodes"] = {"matchLabels": {"pool": "none"}}
    return manifest(names.API_VERSION, "NodeUpgrade", "january", spec=spec)


async def actions(lab, name, namespace="default"):
    """The messages of the Events that name a user, for one object."""
    found = await lab.kube.list_all(
        EVENTS.path(namespace), Json, fields=f"involvedObject.name={name}"
    )
    return sorted(each["message"] for each in found if each["reason"].endswith("ByUser"))


async def wait_actions(lab, name, count, namespace="default"):
    async def found():
        messages = await actions(lab, name, namespace)
        return messages if len(messages) >= count else None

    return await lab.until(found, f"{count} actions on {name} are on record")


async def test_a_pauser_cannot_force_by_any_road_and_an_operator_can(env, lab, nodes):
    (pod,) = await env.stateful_set(replicas=1, storage=None)
    await env.apply_policy()
    node, policy = NODES.path(name=nodes[0]), POLICIES.path(env.namespace, "db")
    home = NAMESPACES.path(name=SYSTEM)
    for user in ("ann", "both"):
        await bind(lab, user, "nodeevictor-pauser")
    await bind(lab, "olga", "nodeevictor-operator")
    await bind(lab, "gitops", "nodeevictor-upgrader")
    await bind(lab, "both", "cluster-admin", env.namespace)
    forcing = [
        (node, setting(force_release="why")),
        (node, setting(force_delete="uid")),
        (node, setting(intent="reboot")),
        (node, setting(seen="{}")),
        (node, setting(upgrade="january", upgrade_turn="true")),
        (node, {"metadata": {"annotations": {"weave.works/kured-reboot-in-progress": "1"}}}),
        (node, {"metadata": {"labels": {names.ZONE_LABEL: "b"}}}),
        (node, {"spec": {"taints": [{"key": "out", "effect": "NoExecute"}]}}),
        (policy, {"spec": {"settle": "1s"}}),
        (policy, {"metadata": {"finalizers": ["example.com/other"]}}),
        (home, {"metadata": {"labels": {"any": "1"}}}),
        (UPGRADE, {"spec": {"maxNodes": 1}}),
    ]
    pausing = [
        *((path, setting(paused="true", pause_reason="x")) for path in (node, policy, home)),
        (UPGRADE, setting(paused="true", approved="uid", resume="id")),
        (node, setting(evacuate="true", evacuate_to="pool=new", confirm="1")),
        (node, {"spec": {"unschedulable": True}}),
    ]
    async with (
        connect(lab.kubeconfig_of_user("ann", groups=())) as ann,
        connect(lab.kubeconfig_of_user("olga", groups=())) as olga,
        connect(lab.kubeconfig_of_user("gitops", groups=())) as gitops,
        connect(lab.kubeconfig_of_user("both", groups=())) as both,
    ):
        assert "cannot create" in await refusal(ann, "POST", NODE_UPGRADES.path(), upgrade())
        assert await refusal(olga, "POST", NODE_UPGRADES.path(), upgrade()) == ""
        await gitops.create(NODE_UPGRADES.path(), upgrade())
        for path, change in forcing:
            await assert_refused(lab, "pausers", ann, "PATCH", path, change)
        for kube, changes in ((ann, pausing), (olga, pausing + forcing), (lab.kube, forcing)):
            for path, change in changes:
                assert await refusal(kube, "PATCH", path, change) == "", change

        # Owning a namespace as well does not make a pauser trusted, nor take that namespace away.
        released = {"metadata": {"labels": {names.RELEASED: "1"}}}
        member = PODS.path(env.namespace, pod.name)
        await assert_refused(lab, "marks", both, "PATCH", member, released)
        await assert_refused(lab, "status", both, "PATCH", f"{policy}/status", {"status": {}})
        assert await refusal(both, "PATCH", policy, {"spec": {"settle": "1s"}}) == ""

        rule = {"apiGroups": [names.GROUP], "resources": ["*"], "verbs": ["*"]}
        await lab.apply(manifest(f"{RBAC}/v1", "ClusterRole", "all-of-ours", rules=[rule]))
        await bind(lab, "wide", "all-of-ours")
        async with connect(lab.kubeconfig_of_user("wide", groups=())) as wide:
            status = {"status": {"phase": "Succeeded"}}
            await assert_refused(lab, "status", wide, "PATCH", f"{UPGRADE}/status", status)
        for path in (node, f"{node}/status", policy, home, UPGRADE):
            await assert_refused(lab, "records", lab.kube, "PATCH", path, setting(paused_by="[]"))
        await gitops.delete(UPGRADE)


async def test_the_daemon_may_change_only_its_own_keys_on_its_own_namespace(env, lab, account):
    home, level = NAMESPACES.path(name=SYSTEM), {"pod-security.kubernetes.io/enforce": "privileged"}
    await assert_refused(lab, "namespace", account, "PATCH", home, {"metadata": {"labels": level}})
    assert await refusal(account, "PATCH", home, setting(paused=None, paused_by="[]")) == ""
    other = NAMESPACES.path(name=env.namespace)
    assert "cannot patch" in await refusal(account, "PATCH", other, setting(paused="true"))


async def test_who_paused_and_who_forced_is_on_record(env, lab, nodes):
    pod, *_ = await env.stateful_set(storage="local")
    node = pod.node_name
    await env.guard()
    ann, olga = [await User.with_role(lab, role) for role in ("pauser", "operator")]

    await lab.kubectl("annotate", "node", node, f"{names.PAUSED}=true", "--dry-run=server")
    await ann.run("pause", node, "--for", "1h", "--reason", "backup")
    await env.request(pod)
    hold = await env.wait_report(node, lambda r: "by a-pauser until" in r["message"], "its owner")
    (pause,) = (await ann.data("status"))["pauses"]
    assert (pause["owner"], pause["until"] in hold["message"]) == ("a-pauser", True)

    refused = await ann.refusal("release", node, "--reason", "ticket 42", code=3)
    assert refused.endswith("you need the role nodeevictor-operator")
    await lab.kubectl("annotate", "node", node, f"{names.PAUSED}-", "--as", "a-pauser")
    await env.wait_reason(node, "NoSafeStrategy")
    await olga.run("release", node, "--reason", "ticket 42", "--yes")
    await env.wait_report(
        node,
        lambda report: [each.get("user") for each in report.get("incidents", ())] == ["a-operator"],
        "who forced it",
    )
    (forced,) = (await ann.data("report"))["forcedReleases"]
    assert forced["message"].endswith("ticket 42. force-release was set by a-operator")
    assert await wait_actions(lab, node, 3) == [
        f"a-operator set force-release on Node {node} (ticket 42)",
        f"a-pauser paused Node {node} until {pause['until']} (backup)",
        f"a-pauser resumed Node {node}",
    ]
    lines = [json.loads(line) for line in env.daemon.log.splitlines() if "ByUser" in line]
    assert [line["user"] for line in lines] == ["a-pauser", "a-pauser", "a-operator"]
    assert any("last_forced_release" in name for name in await env.daemon.metrics())

    async def is_tidy():
        meta = (await lab.kube.get(NODES.path(name=node), Json))["metadata"]
        return not meta.get("annotations", {}).keys() & {names.PAUSED_BY, names.FORCED_BY}

    await lab.until(is_tidy, "the names have gone with the annotations")
