"""What the daemon's token is worth to someone who has it."""

import pytest

from nodeevictor.cluster.permissions import Permission, missing_permissions
from nodeevictor.drivers.cassandra.datacenter import DATACENTERS, Datacenter
from nodeevictor.drivers.foundationdb.commands import PROGRAM
from nodeevictor.drivers.foundationdb.resource import CLUSTERS
from nodeevictor.kube.client import connect
from nodeevictor.kube.errors import KubeError
from nodeevictor.kube.exec import run_in_pod
from nodeevictor.kube.resources import NODES, PODS, SECRETS, WEBHOOKS
from nodeevictor.lab.cassandra import operator as cassandra_operator
from nodeevictor.lab.foundationdb import Data, ModelFoundationDB
from nodeevictor.lab.objects import manifest
from tests.integration.security.attempts import assert_refused, refusal
from tests.support.drain_env import SYSTEM
from tests.support.rights import bind

ADMISSION = "admissionregistration.k8s.io"
ANCHOR = {"nodeevictor.io/anchor": "db"}
UNPRIVILEGED = {"runAsNonRoot": True, "allowPrivilegeEscalation": False}


def anchor(labels=ANCHOR, container=(), **spec):
    main = {"name": "anchor", "image": "busybox:1.37", "securityContext": UNPRIVILEGED}
    main["command"] = ["sleep", "2147483647"]
    spec = {"automountServiceAccountToken": False, "containers": [main | dict(container)], **spec}
    return {"metadata": {"name": "anchor", "labels": labels}, "spec": spec}


async def test_it_has_no_strong_right_where_none_was_granted(env, account):
    strong = (
        *(Permission(verb, "secrets") for verb in ("get", "list", "watch")),
        *(Permission(verb, "pods/exec") for verb in ("get", "create")),
        *(Permission(verb, "pods") for verb in ("create", "patch", "delete")),
        Permission("create", "pods/eviction"),
        Permission("update", "poddisruptionbudgets", "policy"),
        Permission("delete", "persistentvolumeclaims"),
        Permission("patch", "validatingwebhookconfigurations", ADMISSION, "another"),
        Permission("create", "validatingwebhookconfigurations", ADMISSION),
    )
    for namespace in ("", "kube-system"):
        assert await missing_permissions(account, namespace, strong) == strong
    at_home = set(strong) - set(await missing_permissions(account, SYSTEM, strong))
    assert {each.resource for each in at_home} == {"pods", "pods/eviction"}  # for the anchors
    granted = set(strong) - set(await missing_permissions(account, env.namespace, strong))
    assert Permission("create", "pods/eviction") in granted
    assert Permission("list", "secrets") not in granted


async def test_it_can_create_only_anchors(env, lab, account):
    assert "forbidden" in await refusal(account, "POST", PODS.path(env.namespace), anchor())
    path = PODS.path(SYSTEM)
    await lab.apply(manifest("v1", "ServiceAccount", "strong", SYSTEM))
    secret_ref = [{"secretRef": {"name": "any"}}]
    for pod in (
        anchor(labels={}),
        anchor(container={"image": "another"}),
        anchor(container={"command": ["true"]}),
        anchor(container={"args": ["1"]}),
        anchor(container={"envFrom": secret_ref}),
        anchor(container={"securityContext": {"runAsNonRoot": True}}),
        anchor(container={"securityContext": UNPRIVILEGED | {"runAsNonRoot": False}}),
        anchor(container={"securityContext": UNPRIVILEGED | {"capabilities": {"add": ["KILL"]}}}),
        anchor(initContainers=[{"name": "first", "image": "another"}]),
        anchor(volumes=[{"name": "data", "secret": {"secretName": "any"}}]),
        anchor(automountServiceAccountToken=True),
        anchor(serviceAccountName="strong"),
        anchor(hostNetwork=True),
        anchor(hostPID=True),
    ):
        await assert_refused(lab, "anchors", account, "POST", path, pod)
    assert await refusal(account, "POST", path, anchor()) == ""


async def test_a_placeholder_is_as_harmless_as_an_anchor_and_has_no_other_priority(
    env, lab, nodes, account
):
    path, labels = PODS.path(SYSTEM), {"nodeevictor.io/placeholder": "1"}
    lowest = {"priorityClassName": "nodeevictor-placeholder"}
    for pod in (
        anchor(labels),
        anchor(labels, priorityClassName="system-node-critical"),
        anchor({}, **lowest),
        anchor(labels, container={"image": "another"}, **lowest),
        anchor(labels, hostNetwork=True, **lowest),
    ):
        await assert_refused(lab, "anchors", account, "POST", path, pod)

    made = await account.create(path, anchor(labels, nodeName=nodes[0], **lowest))
    assert (made["spec"]["priority"], made["spec"]["preemptionPolicy"]) == (-10, "Never")
    await account.delete(PODS.path(SYSTEM, "anchor"), {"gracePeriodSeconds": 0})

    # The label, which the account may set on any pod, does not let it delete that pod.
    (member,) = await env.stateful_set(replicas=1, storage=None)
    theirs = PODS.path(env.namespace, member.name)
    await account.patch(theirs, {"metadata": {"labels": labels}})
    await assert_refused(lab, "deletions", account, "DELETE", theirs)


async def test_it_can_change_only_its_own_keys_on_pods_and_nodes(env, lab, nodes, account):
    (member,) = await env.stateful_set(replicas=1, storage=None)
    pod, node = PODS.path(env.namespace, member.name), NODES.path(name=nodes[0])
    theirs = {"key": "example.com/theirs", "effect": "NoSchedule"}
    ours = {"key": "nodeevictor.io/emptying", "effect": "NoSchedule"}
    await env.kube.patch(node, {"spec": {"taints": [theirs]}})
    owner = {"apiVersion": "v1", "kind": "Node", "name": "gone", "uid": "1"}

    for metadata in (
        {"labels": {"added": "x"}},
        {"labels": {"app": None, "kubernetes.io/hostname": None}},
        {"annotations": {"added": "x"}},
        {"ownerReferences": [owner]},
        {"finalizers": ["example.com/stuck"]},
    ):
        await assert_refused(lab, "pods", account, "PATCH", pod, {"metadata": metadata})
        await assert_refused(lab, "nodes", account, "PATCH", node, {"metadata": metadata})
    swapped = [member.spec["containers"][0] | {"image": "another"}]
    for change in ({"spec": {"containers": swapped}}, {"metadata": {"labels": ANCHOR}}):
        await assert_refused(lab, "pods", account, "PATCH", pod, change)
    await assert_refused(lab, "deletions", account, "DELETE", pod)
    for spec in (
        {"unschedulable": True},
        {"taints": [ours]},
        {"taints": [theirs, ours | {"effect": "NoExecute"}]},
        {"taints": [theirs, ours | {"key": "example.com/new"}]},
    ):
        await assert_refused(lab, "nodes", account, "PATCH", node, {"spec": spec})

    marks = {"labels": {"nodeevictor.io/released": "1"}, "annotations": {"nodeevictor.io/x": "1"}}
    assert await refusal(account, "PATCH", pod, {"metadata": marks}) == ""
    assert await refusal(account, "PATCH", node, {"spec": {"taints": [theirs, ours]}}) == ""


async def test_its_webhook_and_its_secret_cannot_be_turned_to_read_secrets(env, lab, account):
    def configuration(resource, operation="CREATE"):
        rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": [operation]}
        webhook = {
            "name": "evictions.nodeevictor.io",
            "clientConfig": {"service": {"namespace": SYSTEM, "name": "nodeevictor"}},
            "rules": [rule | {"resources": [resource]}],
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        return {"webhooks": [webhook]}

    await lab.apply(manifest(f"{ADMISSION}/v1", "ValidatingWebhookConfiguration", "nodeevictor"))
    path = WEBHOOKS.path(name="nodeevictor")
    for rule in (("secrets",), ("secrets", "DELETE"), ("pods",), ("nodes", "UPDATE")):
        await assert_refused(lab, "webhook", account, "PATCH", path, configuration(*rule))
    for resource, is_allowed in (("nodes", True), ("secrets", False)):
        fails_open = configuration(resource, "UPDATE")
        fails_open["webhooks"][0]["failurePolicy"] = "Ignore"
        assert (await refusal(account, "PATCH", path, fails_open) == "") == is_allowed
    assert await refusal(account, "PATCH", path, configuration("pods", "DELETE")) == ""
    assert await refusal(account, "PATCH", path, configuration("pods/eviction")) == ""

    named = {"name": "nodeevictor", "annotations": {"kubernetes.io/service-account.name": "other"}}
    for secret in (
        {"metadata": named, "type": "kubernetes.io/service-account-token"},
        {"metadata": {"name": "another"}},
    ):
        await assert_refused(lab, "secrets", account, "POST", SECRETS.path(SYSTEM), secret)
    assert await refusal(account, "POST", SECRETS.path(SYSTEM), {"metadata": named}) == ""


async def test_it_can_run_only_fdbcli_and_only_ask_for_removals(env, lab, nodes, account):
    async with ModelFoundationDB(lab, env.namespace, data=Data(shards=1)) as fdb:
        pod = (await lab.pods(env.namespace))[0].name

        async def run(*argv):
            where = (env.namespace, pod, "foundationdb")
            return await run_in_pod(account, *where, argv, timeout=30, max_bytes=4096)

        path = CLUSTERS.path(env.namespace, fdb.layouts[0].name)
        for spec in ({"version": "7.4.0"}, {"processGroupsToRemoveWithoutExclusion": ["log-1"]}):
            await assert_refused(lab, "foundationdb", account, "PATCH", path, {"spec": spec})
        removal = {"spec": {"processGroupsToRemove": ["log-1"]}}
        assert await refusal(account, "PATCH", path, removal) == ""
        for value in ("now", None):
            wake_up = {"metadata": {"annotations": {"nodeevictor.io/wake-up": value}}}
            assert await refusal(account, "PATCH", path, wake_up) == ""
        done = await run(*PROGRAM, "--timeout", "5", "--exec", "maintenance")
        assert b"No ongoing maintenance" in done.stdout
        for argv in (["true"], [*PROGRAM[:-1], "sh", "--timeout", "5", "--exec", "maintenance"]):
            with pytest.raises(KubeError, match="403"):
                await run(*argv)


async def test_it_can_only_list_a_cassandra_datacenters_replacements(env, lab, account):
    await lab.install_definitions(cassandra_operator.definition())
    made = manifest(DATACENTERS.api_version, "CassandraDatacenter", "dc1", env.namespace, spec={})
    await lab.apply(made)
    path = DATACENTERS.path(env.namespace, "dc1", "status")
    await env.kube.patch(path, {"status": {"nodeStatuses": {"db-0": {"hostID": "a"}}}})
    forged = {"status": {"nodeStatuses": {"db-0": {"hostID": "b"}}}}
    await assert_refused(lab, "cassandra", account, "PATCH", path, forged)
    datacenter = await account.get(DATACENTERS.path(env.namespace, "dc1"), Datacenter)
    assert await refusal(account, "PATCH", path, datacenter.adding(["db-0"], 0)) == ""


async def test_it_can_run_only_the_ceph_drivers_commands(env, lab, nodes, account):
    toolbox = "rook-ceph-tools"
    (pod,) = await env.deployment(toolbox, 1, container={"name": toolbox})

    async def is_refused(line):
        where = (env.namespace, pod.name, toolbox)
        try:
            await run_in_pod(account, *where, line.split(), timeout=30, max_bytes=4096)
        except KubeError as error:
            return "403" in str(error) or pytest.fail(str(error))
        return False

    await lab.until(lambda: is_refused("true"), "the admission policy is in force")
    operators = "--conf=/var/lib/rook/db/db.config --keyring=/var/lib/rook/db/client.admin.keyring"
    for command, options, is_ours in (
        ("osd ok-to-stop 1 22", "", True),
        ("osd set-group noout osd.1 osd.22", "", True),
        ("osd unset-group noout osd.1", operators, True),
        ("status", "", False),
        ("osd set-group noout default", "", False),
        ("osd dump", "--verbose", False),
    ):
        line = f"timeout 15 ceph {command} --format=json {options}"
        assert await is_refused(line) != is_ours, line


@pytest.mark.parametrize("role", ["viewer", "pauser", "upgrader", "operator"])
async def test_people_who_run_the_commands_get_no_exec_and_no_secrets(env, lab, role):
    await bind(lab, role, f"nodeevictor-{role}")
    never = (
        Permission("create", "pods/exec"),
        Permission("get", "pods/exec"),
        Permission("get", "secrets"),
    )
    operating = (
        Permission("patch", "nodes"),
        Permission("get", "validatingwebhookconfigurations", ADMISSION, "nodeevictor"),
    )
    async with connect(lab.kubeconfig_of_user(role, groups=())) as kube:
        missing = await missing_permissions(kube, "", never + operating)
    lacks = {"operator": (), "pauser": operating[1:]}.get(role, operating)
    assert missing == never + lacks
