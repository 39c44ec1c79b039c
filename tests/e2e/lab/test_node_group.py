"""A node group, upgraded with kubectl."""

from nodeevictor.lab import workloads
from nodeevictor.lab.drainers import KubectlDrain, Timing
from nodeevictor.lab.node_group import NodeGroup


async def test_an_upgrade_replaces_every_node_in_the_seeds_order(lab, namespace):
    group = NodeGroup(lab, namespace, ["a", "b", "c"])
    await group.create()
    old = list(group.nodes)
    await lab.apply(workloads.deployment("web", namespace, 3))
    await lab.wait_ready(namespace, 3)

    async with KubectlDrain(group) as drainer:
        upgrade = await drainer.run()

    assert upgrade.failure is None
    assert upgrade.done == (old[0], old[2], old[1])
    assert sorted(group.nodes.values()) == ["a", "b", "c"]
    left = await lab.kubectl("get", "nodes", "--output=name")
    assert left.stdout.split() == [f"node/{name}" for name in group.nodes]
    assert {pod.node_name for pod in await lab.wait_ready(namespace, 3)} <= group.nodes.keys()


async def test_a_late_drain_fails_the_upgrade_and_destroys_nothing(lab, namespace):
    group = NodeGroup(lab, namespace, ["a"])
    await group.create()
    await lab.apply(
        workloads.budget("web", namespace, {"app": "web"}, minAvailable=1),
        workloads.deployment("web", namespace, 1),
    )
    [pod] = await lab.wait_ready(namespace, 1)

    async with KubectlDrain(group, Timing(deadline=3)) as drainer:
        upgrade = await drainer.run()

    assert upgrade.done == ()
    assert upgrade.failure.startswith(f"{pod.node_name} was not drained within 3 s")
    assert [pod.uid for pod in await lab.wait_ready(namespace, 1)] == [pod.uid]
    assert all(run.returncode is not None for run in lab.kubectl_runs)
