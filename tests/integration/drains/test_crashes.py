"""A daemon process that is killed after each of its writes."""

from tests.scenarios.test_crashes import drain_and_leave_nothing, killed_at_each_step


async def test_killed_at_each_step_it_gives_the_pdb_back_to_its_owners(env, lab, pods, proxy):
    async with killed_at_each_step(env, proxy) as killer:
        await drain_and_leave_nothing(env, lab, pods, killer)
    assert "restore owners" in killer.steps
    managers = {entry["manager"] for entry in (await env.budget())["metadata"]["managedFields"]}
    assert managers == {"lab", "kube-controller-manager"}
