"""Uninstalling, and deleting what is guarded: each lets go only when that is safe."""

import re
import shlex
from pathlib import Path

from nodeevictor.kube import resources
from nodeevictor.kube.client import Json
from nodeevictor.lab.foundationdb import Layout
from nodeevictor.lab.machines import volumes
from nodeevictor.model import names
from tests.integration.availability.replicas import LEASE, hold_drain, traces
from tests.scenarios.foundationdb.site import guarded
from tests.support.drain_env import ROLES

MANUAL = Path(__file__).parents[3] / "docs" / "operating.md"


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
    await env.cordon(pods[0].node_name)
    assert await env.anchors()
    await (await uninstall("--force")).exits(0)
    assert (await traces(env), await env.budgets(), await env.anchors()) == ([], {}, [])
    assert not await env.kube.list_all(resources.BUDGETS.path("nodeevictor-system"), Json)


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
