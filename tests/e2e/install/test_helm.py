"""The chart's whole life under the real helm, with the daemon running in the chart's own pods."""

import pytest

from nodeevictor.kube.client import Json
from nodeevictor.kube.resources import POLICIES, WEBHOOKS
from tests.e2e.install.inventory import differences, inventory
from tests.integration.install.release import CHART, GRANT, Release
from tests.support.drain_env import SYSTEM


async def assert_as_before(lab, before):
    async def is_as_before():
        return not differences(before, await inventory(lab.kube))

    # An inventory is costly, so it waits for what goes last.
    await lab.until(
        lambda: all(ns != SYSTEM for ns, _ in lab.view.pods.items), "the pods have gone"
    )
    try:
        await lab.until(is_as_before, "the cluster is as it was")
    finally:
        assert differences(before, await inventory(lab.kube)) == {}


@pytest.mark.timeout(900)
async def test_install_upgrade_in_mid_drain_and_uninstall(lab):
    release = Release(lab)
    env = release.env
    first, second, third = await release.prepare_cluster()
    before, budgets = await inventory(lab.kube), await env.budgets()

    installed = await release.helm("install", CHART)
    assert "PodSecurity" not in installed.stderr
    replicas = await release.replicas()
    assert len({pod.node_name for pod in replicas}) == 2  # each of which is a zone
    await env.apply_policy()
    await env.wait_condition("Valid", "False", reason="MissingRights")
    await release.helm("upgrade", CHART, *GRANT)
    await env.wait_condition("Guarded", "True")
    assert {pod.uid for pod in await release.replicas()} == {pod.uid for pod in replicas}

    with lab.kubelet.hold_unready(third.name):
        await env.wait_ready(2)
        drain = await lab.drain(first.node_name)
        await lab.until(lambda: "MemberDown" in drain.stderr, "the drain is held")
        async with env.evictions(first) as answers:
            await release.helm("upgrade", CHART, *GRANT, "--set", "settings.logLevel=debug")
            upgraded = await release.replicas()
            assert not {pod.uid for pod in upgraded} & {pod.uid for pod in replicas}
            during_upgrade = answers.total()

            leader = await release.leader()
            assert await (await lab.drain(leader.node_name)).wait(120) == 0
            assert (await release.leader()).uid != leader.uid
        assert list(answers) == [429]
        assert 0 < during_upgrade < answers.total()
        assert drain.returncode is None, drain.output
        assert await env.is_untouched(first)
    assert await drain.wait(120) == 0
    await env.wait_clean(budgets)

    with lab.kubelet.hold_unready(third.name):
        await env.wait_ready(2)
        drain = await lab.drain(second.node_name)
        await lab.until(lambda: "MemberDown" in drain.stderr, "the second drain is held")
        async with env.evictions(second) as answers:
            uninstall = await release.start_helm("uninstall")
            assert "db/db" in await release.hook_says(second.node_name)
            so_far = answers.total()
            await lab.until(lambda: answers.total() > so_far + 10, "it is asked for again")
        assert list(answers) == [429]
        assert uninstall.returncode is None, uninstall.output
        assert await env.budgets() != budgets
        await drain.kill()
        await lab.kubectl("uncordon", first.node_name, second.node_name, leader.node_name)
    assert await uninstall.wait(300) == 0, uninstall.output
    assert await env.is_untouched(second, third)

    # The policy is the user's. With no daemon left, a finalizer would keep it for ever.
    await lab.kube.delete(POLICIES.path("db", "db"))
    await assert_as_before(lab, before)


@pytest.mark.timeout(900)
async def test_after_a_week_of_observing_an_uninstall_that_gives_up_leaves_the_guard_on(lab):
    release = Release(lab)
    env = release.env
    first, _, third = await release.prepare_cluster()
    values = ("namespaces.db={workload}", "uninstall.timeout=5s", "observeOnly=true")
    await release.helm("install", CHART, *(f"--set={each}" for each in values))
    await env.apply_policy()
    await env.wait_condition("Guarded", "False", reason="ObserveOnly")
    await release.helm("upgrade", CHART, "--reset-then-reuse-values", "--set=observeOnly=false")
    await release.replicas()
    await env.wait_condition("Guarded", "True")

    with lab.kubelet.hold_unready(third.name):
        await env.wait_ready(2)
        drain = await lab.drain(first.node_name)
        await lab.until(lambda: "MemberDown" in drain.stderr, "the drain is held")
        async with env.evictions(first) as answers:
            uninstall = await release.start_helm("uninstall")
            assert await uninstall.wait(300) == 1
        assert f"node {first.node_name} still holds {first.name}" in uninstall.output
        assert list(answers) == [429]
    assert await drain.wait(120) == 0
    await release.helm("uninstall")
    assert await lab.kube.find(WEBHOOKS.path(name="nodeevictor"), Json) is None
