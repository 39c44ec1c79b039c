"""Uninstalling, and deleting what is guarded: each lets go only when that is safe."""

import re
import shlex
import signal
from pathlib import Path

from nodeevictor.kube import resources
from nodeevictor.kube.client import Json
from nodeevictor.lab.foundationdb import Layout
from nodeevictor.lab.machines import volumes
from nodeevictor.model import names
from tests.availability.replicas import LEASE, hold_drain, traces
from tests.drivers.foundationdb.e2e.scenario import guarded
from tests.support.drain_env import ROLES

MANUAL = Path(__file__).parents[2] / "docs" / "operating.md"


async def has_request(env):
    lease = await env.kube.get(LEASE, Json)
    return "nodeevictor.io/uninstall" in lease["metadata"]["annotations"]


async def test_uninstall_waits_in_mid_drain_says_why_and_leaves_nothing(
    env, pods, add_nodes, replicas, uninstall
):
    before = await env.add_budget(maxUnavailable=1)
    await env.cordon(pods[0].node_name)
    (idle,) = await env.stateful_set("idle", replicas=1, storage=None)
    both = await replicas.start(2)
    await env.apply_policy("idle")
    await env.guard(markDelay="Never")
    await env.annotate(resources.POLICIES.path(env.namespace, "idle"), "paused", "true")
    await hold_drain(env, pods[0])
    reason = f"DrainPolicy {env.namespace}/db: node {pods[0].node_name} still holds db-0"

    output = await (await uninstall("--timeout", "1s")).exits(1)
    assert (reason in output, "removed nothing" in output) == (True, True)
    assert not await has_request(env)
    assert "--namespace nodeevictor-system" in await (await uninstall("-n", "default")).exits(1)

    interrupted = await uninstall()
    await env.until(lambda: has_request(env), "it has asked")
    interrupted.process.send_signal(signal.SIGINT)
    await interrupted.exits(130)
    assert not await has_request(env)

    command = await uninstall()
    await env.until(lambda: f"waiting: {reason}" in command.output, "it says why it waits")
    await env.annotate_node(pods[0].node_name, "paused", None)
    await env.wait_answer(pods[0].name, 429, "being uninstalled")
    assert (await env.evict(idle.name))[0] == 429  # the upgrade's next node is still guarded
    await env.cordon(pods[0].node_name, False)
    await command.exits(0)

    for daemon in both:
        await env.until(lambda d=daemon: "uninstalled: this" in d.log, "it has heard")
        assert [(await daemon.get(path))[0] for path in ("/readyz", "/healthz")] == [503, 200]
    await env.wait_condition("Guarded", "False", reason="Uninstalled")
    assert await env.is_untouched(*pods, idle)
    assert await env.budgets() == {"db": before["spec"]}
    await env.wait_answer(pods[0].name, 201)
    for daemon in both:
        assert await daemon.stop() == 0
    assert await traces(env) == []


async def test_with_every_replica_down_the_manuals_commands_lift_the_guard(
    env, lab, pods, uninstall
):
    section = MANUAL.read_text().partition("## In an emergency")[2].partition("\n## ")[0]
    (whole,), (webhook,) = (
        [shlex.split(line)[1:] for line in re.findall(rf"^{start} .*", section, re.MULTILINE)]
        for start in ("nodeevictor uninstall", "kubectl delete")
    )
    before = await env.add_budget(maxUnavailable=1)
    await env.guard()
    await hold_drain(env, pods[0])
    await env.daemon.stop()
    assert (await env.evict(pods[0].name))[0] == 500
    elsewhere = resources.PODS.path("default", pods[0].name, "eviction")
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pods[0].name}}
    await env.kube.create(
        resources.PODS.path("default"),
        {"metadata": {"name": pods[0].name}, "spec": {"containers": [{"name": "a", "image": "a"}]}},
    )
    await env.kube.create(elsewhere, eviction)

    await lab.kubectl(*webhook)
    await env.wait_answer(pods[0].name, 429, "disruption budget")  # the second lock
    assert "still holds db-0" in await (await uninstall("--timeout", "0")).exits(1)
    as_after_a_crash = {"metadata": {"labels": {names.RELEASED: "1"}}}
    await env.kube.patch(resources.PODS.path(env.namespace, pods[1].name), as_after_a_crash)
    await (await uninstall(*whole[1:])).exits(0)
    assert (await traces(env), await env.budgets()) == ([], {"db": before["spec"]})
    await env.wait_answer(pods[0].name, 201)

    await (await uninstall()).exits(0)  # again, with nothing to do
    assert await traces(env) == []


async def test_uninstall_with_no_daemon_ends_maintenance_in_the_database(
    env, lab, nodes, add_nodes, uninstall
):
    async with guarded(env, Layout(storage_class=volumes.ZONAL)) as site:
        fdb = site.fdb
        await add_nodes("b")
        with lab.kubelet.hold_terminating(fdb.pod_of("storage-2").name):
            await env.request(fdb.pod_of("storage-2"))
            await lab.until(lambda: fdb.pod_of("storage-2").is_terminating, "it is evicted")
            await env.daemon.stop()
            assert (fdb.maintenance_zone, list(fdb.maintenance_list)) == ("b", ["storage-2"])
            assert "warning" not in await (await uninstall("--force")).exits(0)
            assert (fdb.maintenance_zone, fdb.maintenance_list) == (None, {})
            assert await traces(env) == []


async def test_uninstall_removes_anchors_taints_and_the_budget_gates_pdbs(
    env, lab, add_nodes, uninstall
):
    await add_nodes("a", "b")
    pods = await env.stateful_set(replicas=2, storage="local")
    await env.guard(gate="Budget", markDelay="Never")
    await env.annotate_node(pods[1].node_name, "evacuate", "true")
    await env.until(lambda: lab.view.nodes.get(pods[1].node_name).spec.get("taints"), "a taint")
    await env.cordon(pods[0].node_name)  # or the pod would come back, and its anchor go
    await env.delete_pod(pods[0])
    await env.until(lambda: lab.pods(env.namespace, names.ANCHOR), "an anchor holds its disk")
    await (await uninstall("--force")).exits(0)
    assert (await traces(env), await env.budgets()) == ([], {})


async def test_uninstall_works_after_the_daemons_namespace_has_gone(env, lab, pods, uninstall):
    before = await env.add_budget(maxUnavailable=1)
    home = f"{env.namespace}-home"
    await lab.create_namespace(home)
    await env.start_daemon(lab.kubeconfig, namespace=home)
    await env.guard()
    await hold_drain(env, pods[0])
    await env.daemon.kill()
    await env.kube.delete(resources.NAMESPACES.path(name=home))
    await env.cordon(pods[0].node_name, False)
    await (await uninstall("-n", home, kubeconfig=lab.kubeconfig)).exits(0)
    assert (await traces(env), await env.budgets()) == ([], {"db": before["spec"]})


async def test_a_namespace_deleted_in_mid_drain_does_not_stick(env, lab, pods):
    await env.add_budget(maxUnavailable=1)
    await env.guard()
    await hold_drain(env, pods[0])
    assert (await env.policy())["metadata"]["finalizers"] == [names.FINALIZER]
    await env.revoke(*ROLES)  # as the namespace's deletion may, before all else
    namespace = resources.NAMESPACES.path(name=env.namespace)
    await env.kube.delete(namespace)

    async def is_gone():
        return await env.kube.find(namespace, Json) is None

    await env.until(is_gone, "the namespace has gone", 180)


async def test_state_from_a_newer_release_holds_says_so_and_is_kept(env, lab, pods, uninstall):
    await env.guard()
    await env.daemon.stop()
    state = {"version": 99, "epoch": 40, "unheardOf": [1]}
    path = resources.POLICIES.path(env.namespace, "db", "status")
    await env.kube.replace(path, await env.policy() | {"status": {"state": state}})
    await env.daemon.start()
    await env.wait_condition("Valid", "False", reason="UnreadableState")
    await env.wait_answer(pods[0].name, 429, "format 99, from a newer nodeevictor")
    assert (await env.kube.get(LEASE, Json))["spec"]["leaseTransitions"] == 41

    command = await uninstall("--timeout", "0")
    assert "from a newer nodeevictor" in await command.exits(1)
    await (await uninstall("--force")).exits(0)
    assert (await env.state(), await traces(env)) == (state, [])
    assert await env.is_untouched(*pods)
