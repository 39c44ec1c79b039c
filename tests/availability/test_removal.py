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


async def has_request(scene):
    lease = await scene.kube.get(LEASE, Json)
    return "nodeevictor.io/uninstall" in lease["metadata"]["annotations"]


async def test_uninstall_waits_in_mid_drain_says_why_and_leaves_nothing(
    scene, pods, add_nodes, replicas, uninstall
):
    before = await scene.add_budget(maxUnavailable=1)
    await scene.cordon(pods[0].node_name)
    (idle,) = await scene.stateful_set("idle", replicas=1, storage=None)
    both = await replicas.start(2)
    await scene.apply_policy("idle")
    await scene.guard(markDelay="Never")
    await scene.annotate(resources.POLICIES.path(scene.namespace, "idle"), "paused", "true")
    await hold_drain(scene, pods[0])
    reason = f"DrainPolicy {scene.namespace}/db: node {pods[0].node_name} still holds db-0"

    output = await (await uninstall("--timeout", "1s")).exits(1)
    assert (reason in output, "removed nothing" in output) == (True, True)
    assert not await has_request(scene)
    assert "--namespace nodeevictor-system" in await (await uninstall("-n", "default")).exits(1)

    interrupted = await uninstall()
    await scene.until(lambda: has_request(scene), "it has asked")
    interrupted.process.send_signal(signal.SIGINT)
    await interrupted.exits(130)
    assert not await has_request(scene)

    command = await uninstall()
    await scene.until(lambda: f"waiting: {reason}" in command.output, "it says why it waits")
    await scene.annotate_node(pods[0].node_name, "paused", None)
    await scene.wait_answer(pods[0].name, 429, "being uninstalled")
    assert (await scene.evict(idle.name))[0] == 429  # the upgrade's next node is still guarded
    await scene.cordon(pods[0].node_name, False)
    await command.exits(0)

    for daemon in both:
        await scene.until(lambda d=daemon: "uninstalled: this" in d.log, "it has heard")
        assert [(await daemon.get(path))[0] for path in ("/readyz", "/healthz")] == [503, 200]
    await scene.wait_condition("Guarded", "False", reason="Uninstalled")
    assert await scene.is_untouched(*pods, idle)
    assert await scene.budgets() == {"db": before["spec"]}
    await scene.wait_answer(pods[0].name, 201)
    for daemon in both:
        assert await daemon.stop() == 0
    assert await traces(scene) == []


async def test_with_every_replica_down_the_manuals_commands_lift_the_guard(
    scene, lab, pods, uninstall
):
    section = MANUAL.read_text().partition("## In an emergency")[2].partition("\n## ")[0]
    (whole,), (webhook,) = (
        [shlex.split(line)[1:] for line in re.findall(rf"^{start} .*", section, re.MULTILINE)]
        for start in ("nodeevictor uninstall", "kubectl delete")
    )
    before = await scene.add_budget(maxUnavailable=1)
    await scene.guard()
    await hold_drain(scene, pods[0])
    await scene.daemon.stop()
    assert (await scene.evict(pods[0].name))[0] == 500
    elsewhere = resources.PODS.path("default", pods[0].name, "eviction")
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pods[0].name}}
    await scene.kube.create(
        resources.PODS.path("default"),
        {"metadata": {"name": pods[0].name}, "spec": {"containers": [{"name": "a", "image": "a"}]}},
    )
    await scene.kube.create(elsewhere, eviction)

    await lab.kubectl(*webhook)
    await scene.wait_answer(pods[0].name, 429, "disruption budget")  # the second lock
    assert "still holds db-0" in await (await uninstall("--timeout", "0")).exits(1)
    as_after_a_crash = {"metadata": {"labels": {names.RELEASED: "1"}}}
    await scene.kube.patch(resources.PODS.path(scene.namespace, pods[1].name), as_after_a_crash)
    await (await uninstall(*whole[1:])).exits(0)
    assert (await traces(scene), await scene.budgets()) == ([], {"db": before["spec"]})
    await scene.wait_answer(pods[0].name, 201)

    await (await uninstall()).exits(0)  # again, with nothing to do
    assert await traces(scene) == []


async def test_uninstall_with_no_daemon_ends_maintenance_in_the_database(
    scene, lab, nodes, add_nodes, uninstall
):
    async with guarded(scene, Layout(storage_class=volumes.ZONAL)) as site:
        fdb = site.fdb
        await add_nodes("b")
        with lab.kubelet.hold_terminating(fdb.pod_of("storage-2").name):
            await scene.request(fdb.pod_of("storage-2"))
            await lab.until(lambda: fdb.pod_of("storage-2").is_terminating, "it is evicted")
            await scene.daemon.stop()
            assert (fdb.maintenance_zone, list(fdb.maintenance_list)) == ("b", ["storage-2"])
            assert "warning" not in await (await uninstall("--force")).exits(0)
            assert (fdb.maintenance_zone, fdb.maintenance_list) == (None, {})
            assert await traces(scene) == []


async def test_uninstall_removes_anchors_taints_and_the_budget_gates_pdbs(
    scene, lab, add_nodes, uninstall
):
    await add_nodes("a", "b")
    pods = await scene.stateful_set(replicas=2, storage="local")
    await scene.guard(gate="Budget", markDelay="Never")
    await scene.annotate_node(pods[1].node_name, "evacuate", "true")
    await scene.until(lambda: lab.view.nodes.get(pods[1].node_name).spec.get("taints"), "a taint")
    await scene.cordon(pods[0].node_name)  # or the pod would come back, and its anchor go
    await scene.delete_pod(pods[0])
    await scene.until(lambda: lab.pods(scene.namespace, names.ANCHOR), "an anchor holds its disk")
    await (await uninstall("--force")).exits(0)
    assert (await traces(scene), await scene.budgets()) == ([], {})


async def test_uninstall_works_after_the_daemons_namespace_has_gone(scene, lab, pods, uninstall):
    before = await scene.add_budget(maxUnavailable=1)
    home = f"{scene.namespace}-home"
    await lab.create_namespace(home)
    await scene.start_daemon(lab.kubeconfig, namespace=home)
    await scene.guard()
    await hold_drain(scene, pods[0])
    await scene.daemon.kill()
    await scene.kube.delete(resources.NAMESPACES.path(name=home))
    await scene.cordon(pods[0].node_name, False)
    await (await uninstall("-n", home, kubeconfig=lab.kubeconfig)).exits(0)
    assert (await traces(scene), await scene.budgets()) == ([], {"db": before["spec"]})


async def test_a_namespace_deleted_in_mid_drain_does_not_stick(scene, lab, pods):
    await scene.add_budget(maxUnavailable=1)
    await scene.guard()
    await hold_drain(scene, pods[0])
    assert (await scene.policy())["metadata"]["finalizers"] == [names.FINALIZER]
    await scene.revoke(*ROLES)  # as the namespace's deletion may, before all else
    namespace = resources.NAMESPACES.path(name=scene.namespace)
    await scene.kube.delete(namespace)

    async def is_gone():
        return await scene.kube.find(namespace, Json) is None

    await scene.until(is_gone, "the namespace has gone", 180)


async def test_state_from_a_newer_release_holds_says_so_and_is_kept(scene, lab, pods, uninstall):
    await scene.guard()
    await scene.daemon.stop()
    state = {"version": 99, "epoch": 40, "unheardOf": [1]}
    path = resources.POLICIES.path(scene.namespace, "db", "status")
    await scene.kube.replace(path, await scene.policy() | {"status": {"state": state}})
    await scene.daemon.start()
    await scene.wait_condition("Valid", "False", reason="UnreadableState")
    await scene.wait_answer(pods[0].name, 429, "format 99, from a newer nodeevictor")
    assert (await scene.kube.get(LEASE, Json))["spec"]["leaseTransitions"] == 41

    command = await uninstall("--timeout", "0")
    assert "from a newer nodeevictor" in await command.exits(1)
    await (await uninstall("--force")).exits(0)
    assert (await scene.state(), await traces(scene)) == (state, [])
    assert await scene.is_untouched(*pods)
