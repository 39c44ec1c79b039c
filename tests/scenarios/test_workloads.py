"""Workloads whose pods are not Ready."""

from nodeevictor.lab.objects import HOSTNAME_LABEL


def apart(labels):
    term = {"topologyKey": HOSTNAME_LABEL, "labelSelector": {"matchLabels": labels}}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": [term]}
    return {"affinity": {"podAntiAffinity": required}, "topologySpreadConstraints": []}


async def wait_no_moves(env, name):
    async def has_none():
        return not (await env.state(name)).get("progress", {}).get("moves")

    await env.until(has_none, f"{name} has no move under way")


async def test_crash_loops_in_two_zones_leave_and_the_ready_replica_stays(
    env, lab, nodes, add_nodes
):
    *looping, sound = await env.stateful_set()
    await add_nodes("a", "b", "c")
    before = {"db": (await env.add_budget(minAvailable=2))["spec"]}
    await env.guard(workload={"kind": "StatefulSet", "name": "db", "brokenAfter": "2s"})
    with lab.kubelet.hold_unready(lambda pod: pod.name != sound.name):
        await lab.kubelet.kill(env.namespace, looping[0].name)
        await env.wait_ready(1)
        for pod in (sound, *looping):
            await env.request(pod)
        for pod in looping:
            assert (await env.wait_successor(pod)).node_name not in nodes
        await wait_no_moves(env, "db")
        await env.wait_answer(sound.name, 429, "MemberDown")
        assert await env.is_untouched(sound)
    await env.wait_gone(sound)
    await env.wait_clean(before)


async def test_pods_that_turn_unready_when_a_peer_leaves_wait_for_its_replacement(
    env, lab, add_nodes
):
    await add_nodes("a", "a", "a")
    first, *others = await env.stateful_set(pod_spec=apart({"app": "db"}))
    await add_nodes("a", "a")
    await env.guard(workload={"kind": "StatefulSet", "name": "db", "brokenAfter": "0"})
    with lab.kubelet.hold_unready(first.name, only_new=True):
        await env.request(first)
        await env.wait_successor(first)
        with lab.kubelet.hold_unready(lambda pod: pod.name != first.name):
            await env.wait_ready(0)
            await env.request(others[0])
            await env.wait_answer(others[0].name, 429, "one at a time, and db-0 is not Ready")
            assert await env.is_untouched(*others)
    await env.wait_gone(others[0])
