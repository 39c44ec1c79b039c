"""The example sidecar in front of a real etcd on local disks, under real drains."""

import aiohttp

from tests.drivers.hook.etcd_cluster import PORT, EtcdCluster
from tests.drivers.hook.store import PASSWORD

MOVES = "/nodeevictor/moves/"


async def ask(pod):
    url = f"http://{pod.status['podIP']}:{PORT}/nodeevictor/v1/state?nonce=n"
    async with aiohttp.request("GET", url) as response:
        return response.status, await response.json()


async def test_etcd_keeps_every_write_through_a_reboot_and_the_loss_of_every_disk(
    env, lab, nodes, add_nodes, check, credentials_folder, validate
):
    etcd = EtcdCluster(lab, env.namespace)
    policy = await etcd.start()
    pods = {pod.name: pod for pod in await env.wait_ready(3, "etcd")}
    first_ids = {name: await etcd.member_id(name) for name in pods}
    await env.guard("etcd", **policy)

    leader = await etcd.leader()
    urls = [f"http://{pod.status['podIP']}:{PORT}" for pod in pods.values()]
    flags = ("--credentials", credentials_folder, "--exercise", "Rebuild", "--member", leader)
    result = await check(*urls, *flags)
    assert result.exit_code == 0, result.output
    assert "with no credentials are refused" in result.output

    async with etcd.writing() as acknowledged:
        # Maintenance: leadership moves first, and the member comes back with its disk.
        leader = pods[await etcd.leader()]
        await env.annotate_node(leader.node_name, "intent", "reboot")
        with lab.kubelet.hold_terminating(leader.name):
            drain = await lab.drain(leader.node_name)
            await env.wait_reason(leader.node_name, "Terminating")
            assert await etcd.leader() != leader.name  # and it has had no signal yet
            _, state = await ask(leader)
            validate(state)
            assert [(m["member"], m["strategy"]) for m in state["moves"]] == [
                (leader.name, "Maintenance")
            ]
        assert await drain.wait(60) == 0
        await lab.reboot_node(leader.node_name)
        await env.cordon(leader.node_name, False)
        await env.annotate_node(leader.node_name, "intent", None)
        await env.wait_clean({}, "etcd")
        assert await etcd.member_id(leader.name) == first_ids[leader.name]

        # Rebuild: every node is replaced, and each is asked for while the last one is still down.
        await add_nodes("a", "b", "c")
        old = await env.wait_ready(3, "etcd")
        for n, pod in enumerate(old):
            written = len(acknowledged)
            await env.request(pod)
            await env.wait_gone(pod, 120)
            await env.wait_answer(pod.name, 404)
            for following in old[n + 1 : n + 2]:
                await env.request(following)
                await env.wait_answer(following.name, 429, "OtherZoneOpen")
                assert await env.is_untouched(following)
            await lab.until(lambda w=written: len(acknowledged) > w, "etcd takes writes")
            await lab.destroy_node(pod.node_name)
        await env.wait_clean({}, "etcd", timeout=120)

    for name in pods:
        assert await etcd.member_id(name) != first_ids[name]
        assert acknowledged - await etcd.keys(name, "row/") == set()
    assert await etcd.keys("etcd-0", MOVES) == set()
    assert PASSWORD not in env.daemon.log

    # A member that has lost its peers does not vouch for itself.
    alone, *others = await env.wait_ready(3, "etcd")
    for pod in others:
        await lab.kubelet.kill(env.namespace, pod.name)
    code, refusal = await ask(alone)
    validate(refusal, "Refusal")
    assert code == 503
    await env.request(alone)
    await env.wait_answer(alone.name, 429, "etcd does not serve")
    assert await env.is_untouched(alone)
