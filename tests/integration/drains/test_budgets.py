"""PDBs: who owns their fields, and what they hold with no webhook."""

import pytest

from nodeevictor.kube import resources
from nodeevictor.lab import workloads
from tests.scenarios.test_budgets import (
    NOT_RELEASED,
    OUT_OF_REACH,
    hold_a_drain,
    is_tight,
    wait_spec,
)


def blocks_karpenter(spec):
    """Karpenter launches no node ahead for the pods of such a PDB."""
    return spec.get("maxUnavailable") in (0, "0%") or spec.get("minAvailable") == "100%"


async def apply_as(env, manager, manifest, **params):
    await env.kube.call(
        "PATCH",
        resources.BUDGETS.path(env.namespace, "db"),
        body=manifest,
        params={"fieldManager": manager, **params},
        content_type="application/apply-patch+yaml",
    )


def ownership(budget):
    return {
        (entry["manager"], entry["operation"]): entry["fieldsV1"]
        for entry in budget["metadata"]["managedFields"]
        if "subresource" not in entry
    }


@pytest.mark.parametrize(
    ("limits", "tight", "edited"),
    [
        ({"minAvailable": 2}, {"minAvailable": OUT_OF_REACH}, {"maxUnavailable": 2}),
        (
            {"maxUnavailable": "34%", "unhealthyPodEvictionPolicy": "AlwaysAllow"},
            {"maxUnavailable": "00%"},
            {"maxUnavailable": 1},
        ),
    ],
)
async def test_a_pdb_keeps_its_form_and_comes_back_with_its_owners(
    env, lab, pods, limits, tight, edited
):
    before = await env.add_budget(**limits)
    await env.guard()
    assert (await env.budget())["metadata"]["generation"] == 1  # untouched at rest
    await hold_a_drain(env, pods[0])
    assert await wait_spec(env, "it is tight", is_tight) == tight | {
        "unhealthyPodEvictionPolicy": "IfHealthyBudget",
        "selector": {"matchLabels": {"app": "db"}, "matchExpressions": [NOT_RELEASED]},
    }

    await env.annotate_node(pods[0].node_name, "paused", None)
    await env.evict("db-0")
    await env.wait_successor(pods[0])
    await env.wait_clean({"db": before["spec"]})
    assert ownership(await env.budget()) == ownership(before)

    # Without force, this would conflict with any field that stayed ours.
    manifest = workloads.budget("db", env.namespace, {"app": "db"}, **edited)
    await apply_as(env, "lab", manifest)
    assert (await env.budget())["spec"] == manifest["spec"]


@pytest.mark.parametrize(
    ("manager", "limit"), [("kustomize-controller", "minAvailable"), ("argocd", "maxUnavailable")]
)
async def test_a_pdb_comes_back_although_a_gitops_tool_has_applied_our_values(
    env, pods, manager, limit
):
    def manifest(**limits):
        return workloads.budget("db", env.namespace, {"app": "db"}, **limits)

    in_git = manifest(**{limit: 2})
    await apply_as(env, manager, in_git)
    before = await env.budget()
    await env.guard()
    await hold_a_drain(env, pods[0])
    live = await wait_spec(env, "it is tight", is_tight)
    assert not blocks_karpenter(live)

    async def allows_nothing():
        budget = await env.budget()
        is_current = budget["status"]["observedGeneration"] == budget["metadata"]["generation"]
        return is_current and budget["status"]["disruptionsAllowed"] == 0

    await env.until(allows_nothing, "Kubernetes has counted the tight PDB")
    # Told to ignore a field, both tools apply the value that they find in it.
    await apply_as(env, manager, in_git | {"spec": live}, force="true")
    assert f"f:{limit}" in ownership(await env.budget())[manager, "Apply"]["f:spec"]
    await env.cordon(pods[0].node_name, False)
    await env.wait_clean({"db": before["spec"]}, timeout=20)
    assert ownership(await env.budget()) == ownership(before)

    # A sync that read the PDB before the restore, and writes after it.
    await apply_as(env, manager, in_git | {"spec": live}, force="true")
    await env.wait_clean({"db": before["spec"]}, timeout=20)
    await apply_as(env, manager, manifest(**{limit: 1}))  # with no conflict


async def test_the_tight_pdb_holds_by_itself_if_the_webhook_is_removed(env, lab, pods):
    await env.guard()
    await hold_a_drain(env, pods[0])
    await wait_spec(env, "a temporary PDB exists", is_tight, "nodeevictor-db")
    await env.daemon.kill()
    await env.kube.delete(resources.WEBHOOKS.path(name="nodeevictor"))
    await env.wait_answer("db-0", 429, "disruption budget")
