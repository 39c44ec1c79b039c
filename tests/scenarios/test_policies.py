"""Policies that are wrong, overlap or are deleted."""

import pytest

from nodeevictor.kube import resources

WORKLOAD = {"workload": {"kind": "StatefulSet", "name": "db"}}


@pytest.mark.parametrize(
    ("spec", "reason", "cause"),
    [
        ({"strategy": "Exclusion"}, "UnsupportedStrategy", "workload has no Exclusion"),
        ({"maintenanceLimit": "0s"}, "InvalidSpec", "spec.maintenanceLimit: must be at least"),
    ],
)
async def test_an_invalid_policy_holds_its_pods_and_affects_no_other(
    env, lab, pods, spec, reason, cause
):
    others = await env.stateful_set("other")
    await env.apply_policy(**spec)
    await env.guard("other")
    assert cause in (await env.wait_condition("Valid", "False", reason=reason))["message"]
    await env.wait_condition("Guarded", "False", reason=reason)

    await env.request(others[0])
    await env.request(pods[0])
    await env.wait_gone(others[0])
    await env.wait_answer("db-0", 429, cause)
    assert await env.is_untouched(*pods)

    await env.apply_policy()
    await env.wait_condition("Guarded", "True")
    await env.evict("db-0")
    await env.wait_gone(pods[0])


async def test_of_two_policies_for_one_workload_the_older_acts(env, pods):
    await env.guard()
    await env.apply_policy("second", **WORKLOAD)
    condition = await env.wait_condition("Valid", "False", "second", reason="Overlap")
    assert f"{env.namespace}/db" in condition["message"]
    await env.request(pods[0])
    await env.wait_successor(pods[0])
    await env.wait_clean({}, "db", "second")


async def test_deleting_a_policy_in_mid_drain_waits_and_starts_nothing(env, lab, pods):
    before = await env.add_budget(minAvailable=2)
    await env.guard()
    with lab.kubelet.hold_unready("db-1"):
        await env.wait_ready(2)
        await env.request(pods[0])
        await env.wait_condition("BudgetsManaged", "True", reason="Tight")
        await env.kube.delete(resources.POLICIES.path(env.namespace, "db"))
    await env.wait_condition("Healthy", "True")
    await env.wait_answer("db-0", 429, "PolicyDeleted")
    assert await env.is_untouched(pods[0])

    await env.cordon(pods[0].node_name, False)
    await env.wait_policy_gone()
    assert await env.budgets() == {"db": before["spec"]}
    assert not (await env.pod("db-0")).metadata.annotations


async def test_pointing_a_policy_elsewhere_waits_for_the_drain_that_it_holds(env, pods):
    await env.guard()
    await env.annotate_node(pods[0].node_name, "paused", "true")
    await env.request(pods[0])
    await env.wait_condition("BudgetsManaged", "True", reason="Tight")
    await env.apply_policy(workload={"kind": "StatefulSet", "name": "mistyped"})
    await env.wait_condition("Valid", "False", reason="TargetChanged")
    await env.wait_answer("db-0", 429, "Paused")
    await env.cordon(pods[0].node_name, False)
    await env.wait_condition("Valid", "False", reason="NotFound")
