"""Who goes when: the order of zones, failures, surge pods and shared nodes."""

import asyncio

import pytest

from nodeevictor.kube import resources
from nodeevictor.lab import workloads
from tests.support.drain_env import zone_of


async def test_a_drain_that_starts_with_its_cordon_evicts_nothing_early(env, lab, pods):
    await env.add_budget(minAvailable=1)  # would let the drain through by itself
    await env.guard()
    with lab.kubelet.hold_unready("db-1"):
        await env.wait_ready(2)
        drain = await lab.drain(pods[0].node_name)
        await env.until(lambda: "MemberDown" in drain.stderr, "the drain is told why it is held")
        assert await env.is_untouched(pods[0])
    assert await drain.wait(60) == 0
    assert (await env.wait_successor(pods[0])).node_name != pods[0].node_name


async def test_with_all_nodes_drained_at_once_zones_go_in_turn(env, lab, add_nodes):
    old = await add_nodes("a", "a", "b", "b", "c", "c")
    pods = await env.stateful_set(replicas=6)
    zones = {pod.name: zone_of(pod) for pod in pods}
    await add_nodes("a", "b", "c")
    before = {"db": (await env.add_budget(minAvailable=5))["spec"]}
    await env.guard(maxUnavailable="Zone", settle="200ms")
    env.history.clear()

    # A successor turns Ready only once its zone's other pod has left too.
    original = {pod.uid for pod in pods}

    def waits_for_its_neighbour(pod):
        running = (each for each in lab.view.pods.items.values() if each.uid in original)
        return any(zones[each.name] == zones.get(pod.name) for each in running)

    with lab.kubelet.hold_unready(waits_for_its_neighbour, only_new=True):
        await lab.kubectl("cordon", *old)
        drains = await asyncio.gather(*(lab.drain(node) for node in old))

        def are_done():
            lab.kubelet.hold_ready(lambda pod: False).release()  # has the holds looked at again
            return all(drain.returncode is not None for drain in drains)

        await env.until(are_done, "every drain has ended", 120)

    assert [drain.returncode for drain in drains] == [0] * 6
    await env.wait_clean(before)
    outages = env.outages(zones)
    assert max(len({zones[name] for name in down}) for down in outages) == 1
    assert {zones[min(down)] for down in outages if len(down) == 2} == {"a", "b", "c"}
    assert not {pod.node_name for pod in await env.wait_ready(6)} & set(old)


@pytest.mark.parametrize("surge", ["a stray pod", "a scale-up"])
async def test_a_ready_surge_pod_releases_nothing(env, lab, add_nodes, surge):
    await add_nodes("a", "a", "a")  # one zone, so that only the allowance holds
    pods = await env.stateful_set()
    first, second = pods[:2]
    await add_nodes("a")
    await env.add_budget(minAvailable=2)
    await env.guard()
    with lab.kubelet.hold_unready(first.name, only_new=True):
        await env.cordon(second.node_name)
        await env.request(first)
        await env.wait_successor(first)
        if surge == "a scale-up":
            await env.kube.patch(
                resources.STATEFUL_SETS.path(env.namespace, "db"), {"spec": {"replicas": 4}}
            )
        else:
            template = workloads.deployment("db", env.namespace, 1)["spec"]["template"]
            template["metadata"]["name"] = "db-surge"
            await env.kube.create(resources.PODS.path(env.namespace), template)
        await env.wait_ready(3)

        async def counts_it():
            return (await env.policy())["status"]["members"] == 4

        await env.until(counts_it, "the daemon has seen the surge pod")
        await env.wait_answer(second.name, 429, "MaxUnavailable")
        assert await env.is_untouched(second)
    await env.wait_gone(second)


async def test_a_failure_in_another_zone_stops_further_releases(env, lab, pods):
    first, second, third = pods
    await env.guard()
    with lab.kubelet.hold_unready(first.name, only_new=True):
        await env.request(first)
        await env.wait_successor(first)
        await env.request(second)
        await env.wait_reason(second.node_name, "OtherZoneOpen")
        failure = lab.kubelet.hold_unready(third.name)
        await env.wait_ready(1)
    report = await env.wait_reason(second.node_name, "MemberDown")
    assert third.name in report["message"]
    assert await env.is_untouched(second)
    failure.release()
    await env.wait_gone(second)


async def test_a_deployment_waits_for_each_replacement(env, lab, nodes, add_nodes):
    pods = await env.deployment()
    await add_nodes("a", "b", "c")
    await env.guard("web", workload={"kind": "Deployment", "name": "web"})
    with lab.kubelet.hold_unready(lambda pod: True, only_new=True):
        first = await lab.drain(pods[0].node_name)
        assert await first.wait(60) == 0
        second = await lab.drain(pods[1].node_name)
        await env.wait_reason(pods[1].node_name, "OtherZoneOpen")
        assert await env.is_untouched(*pods[1:])
    assert await second.wait(60) == 0
    await env.wait_clean({}, "web")


async def test_a_terminating_pod_counts_as_down(env, lab, pods):
    await env.guard()
    with lab.kubelet.hold_terminating("db-1"):
        await env.kube.delete(resources.PODS.path(env.namespace, "db-1"))
        await env.request(pods[0])
        report = await env.wait_reason(pods[0].node_name, "MemberDown")
        assert "terminating" in report["message"]
        assert (await env.evict("db-1"))[0] == 429
        assert await env.is_untouched(pods[0])
    await env.wait_gone(pods[0])


async def test_two_databases_that_share_nodes_both_finish(env, lab, nodes, add_nodes):
    zones = {}
    for name in ("db", "other"):
        zones |= {pod.name: zone_of(pod) for pod in await env.stateful_set(name, storage="local")}
        await env.guard(name, strategy="Rebuild")
    await add_nodes("a", "b", "c")
    env.history.clear()

    async def replace(node):
        code = await (await lab.drain(node)).wait(150)
        await lab.destroy_node(node)
        return code

    # Each database is first asked for a different node, which would lock them up pod by pod.
    pause = resources.NAMESPACES.path(name="nodeevictor-system")
    await env.annotate(pause, "paused", "true")
    for name, zone in (("db", "a"), ("other", "b")):
        pod = next(pod for pod, where in zones.items() if where == zone and pod.startswith(name))
        await env.request(await env.pod(pod))
    await env.cordon(nodes[2])
    await env.annotate(pause, "paused", None)

    assert await asyncio.gather(*map(replace, nodes)) == [0, 0, 0]
    await env.wait_clean({}, "db", "other")
    assert max(len({zones[name] for name in down}) for down in env.outages(zones)) == 1


async def test_a_node_goes_whole_or_not_at_all(env, lab, nodes):
    ours = await env.stateful_set(storage="local")
    theirs = await env.stateful_set("other", storage="local")
    node = ours[0].node_name
    neighbour = next(pod for pod in theirs if pod.node_name == node)
    elsewhere = next(pod for pod in theirs if pod.node_name != node)
    for name in ("db", "other"):
        await env.guard(name, strategy="Rebuild")
    with lab.kubelet.hold_unready(elsewhere.name):
        await env.wait_ready(2, "other")
        await env.request(ours[0])
        await env.wait_answer(ours[0].name, 429, "SharedNode")
        assert (await env.wait_reason(node, "MemberDown"))["progress"]["membersHeld"] == 2
        assert await env.is_untouched(ours[0], neighbour)
    await env.wait_gone(ours[0])
    await env.wait_gone(neighbour)


async def test_a_whole_node_waits_a_bounded_time_for_unguarded_pods(env, lab, nodes):
    pods = await env.stateful_set(storage="local")
    await env.deployment()
    await env.start_daemon(unguardedPodWait="1h")
    await env.guard(strategy="Rebuild")
    await env.request(pods[0])
    assert "/web-" in (await env.wait_reason(pods[0].node_name, "UnguardedPods"))["message"]
    assert await env.is_untouched(pods[0])

    await env.wait_noted(pods[0])
    await env.daemon.stop()
    await env.start_daemon(unguardedPodWait="1s")
    await env.wait_gone(pods[0])  # on the request that the last daemon noted on the pod
