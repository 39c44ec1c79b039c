"""A person deletes with the real kubectl, during a drain."""

import pytest

from nodeevictor.kube import resources
from nodeevictor.lab.objects import Object
from tests.e2e.deletes import support
from tests.support.proposed import guard_as_proposed


async def drain_by_deleting(lab, node):
    drain = await lab.drain(node, "--disable-eviction")
    return await drain.wait(120), drain.stderr


@pytest.mark.parametrize("is_stopped", [False, True], ids=["running", "only its disk"])
async def test_a_drain_by_delete_fails_over_the_only_copy(lab, env, nodes, is_stopped):
    [pod] = await env.stateful_set(replicas=1, storage="local")
    await guard_as_proposed(env, rebuild=True)
    kept = [await env.anchor_on(pod.node_name), pod]
    if is_stopped:
        await lab.kubectl("-n", env.namespace, "scale", "statefulset/db", "--replicas=0")
        await env.wait_gone(kept.pop())

    assert (await drain_by_deleting(lab, pod.node_name))[0] == 1
    await env.wait_reason(pod.node_name, "LastCopy")
    code, said = await drain_by_deleting(lab, pod.node_name)
    assert (code, "LastCopy" in said, "To force it" in said) == (1, True, True), said
    assert await env.is_untouched(*kept)

    await support.kill_daemon_in_mid_drain(env, pod)
    code, said = await drain_by_deleting(lab, pod.node_name)
    assert (code, "failed calling webhook" in said) == (1, True), said
    assert await env.is_untouched(*kept)


async def test_the_anchor_fails_a_drain_that_begins_while_the_daemon_is_down(lab, env, nodes):
    [pod] = await env.stateful_set(replicas=1, storage="local")
    await guard_as_proposed(env)
    anchor = await env.anchor_on(pod.node_name)
    await env.daemon.kill()
    code, said = await drain_by_deleting(lab, pod.node_name)
    assert (code, "failed calling webhook" in said) == (1, True), said
    assert await env.is_untouched(anchor)


@pytest.mark.parametrize("storage", ["zonal", "local"])
async def test_one_refused_drain_moves_the_member_and_the_next_succeeds(lab, env, pods, storage):
    going, *others = pods
    await guard_as_proposed(env, rebuild=storage == "local")
    await drain_by_deleting(lab, going.node_name)  # it succeeds if the move is quick enough
    assert await support.refusals(env)
    await env.wait_gone(going, timeout=30)  # well within markDelay
    await env.wait_report(going.node_name, lambda r: r["phase"] == "Released", "Released")
    assert await drain_by_deleting(lab, going.node_name) == (0, "")
    assert await env.is_untouched(*others)
    assert not (await env.daemon.metrics())["nodeevictor_bypasses_total"]


@pytest.mark.parametrize("is_down", [False, True], ids=["daemon up", "daemon down"])
async def test_delete_collection_takes_no_second_zone(lab, env, pods, is_down):
    await guard_as_proposed(env)
    hold = await support.take_zone_down(env, pods[0])
    if is_down:
        await support.kill_daemon_in_mid_drain(env, pods[0])
    reason = "failed calling webhook" if is_down else "OtherZoneOpen"
    for kind in (resources.PODS, resources.CLAIMS):
        path = (
            f"{kind.path(env.namespace)}?fieldSelector=metadata.name!=db-0,metadata.name!=data-db-0"
        )
        run = await lab.kubectl("delete", "--raw", path, check=False)
        assert (run.returncode, reason in run.stderr) == (1, True), run.stderr
    assert await env.is_untouched(*pods[1:])
    claims = await env.kube.list_all(resources.CLAIMS.path(env.namespace), Object)
    assert [claim.is_terminating for claim in claims] == [False] * 3
    hold.release()
    await env.wait_ready(3)
