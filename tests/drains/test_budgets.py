"""PDBs: tightened in place, put back exactly, or left alone and obeyed."""

import json

import msgspec
import pytest

from nodeevictor.kube import resources
from nodeevictor.kube.objects import Pod
from nodeevictor.lab import workloads
from nodeevictor.model.selectors import Selector
from tests.commands.user import User

OUT_OF_REACH = 2147483647
NOT_RELEASED = {"key": "nodeevictor.io/released", "operator": "DoesNotExist"}


async def hold_a_drain(env, pod):
    await env.annotate_node(pod.node_name, "paused", "true")
    await env.cordon(pod.node_name)
    await env.wait_reason(pod.node_name, "Paused")


async def wait_spec(env, description, check, name="db"):
    async def found():
        spec = (await env.budgets()).get(name)
        return spec if spec and check(spec) else None

    return await env.until(found, description)


def is_tight(spec):
    return NOT_RELEASED in spec["selector"].get("matchExpressions", ())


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


async def test_a_pdb_that_an_earlier_release_tightened_is_taken_over_and_restored(env, pods):
    before = await env.add_budget(maxUnavailable=1)
    await env.guard()
    await hold_a_drain(env, pods[0])
    live = await wait_spec(env, "it is tight", is_tight)
    saved = json.dumps({"version": 1, "policy": "db", "original": before["spec"]})
    async with env.unobserved():
        changes = {"metadata": {"annotations": {"nodeevictor.io/original": saved}}}
        path = resources.BUDGETS.path(env.namespace, "db")
        await env.kube.patch(path, changes | {"spec": {"maxUnavailable": 0}})
    await wait_spec(env, "it has today's form", lambda spec: spec == live)
    await env.cordon(pods[0].node_name, False)
    await env.wait_clean({"db": before["spec"]})


async def add_lookalike(env, kind, name):
    """A pod with the members' labels, of another owner."""
    made = workloads.deployment(name, env.namespace, 1)
    template = made["spec"]["template"]
    template["metadata"]["labels"] = {"app": "db"}
    made["spec"]["selector"] = {"matchLabels": {"app": "db"}}
    del template["spec"]["topologySpreadConstraints"]
    if kind == "Job":
        template["spec"]["restartPolicy"] = "Never"
        made |= {"apiVersion": "batch/v1", "kind": "Job", "spec": {"template": template}}
    await env.lab.apply(made)

    async def found():
        pods = await env.kube.list_all(resources.PODS.path(env.namespace), Pod)
        return [p for p in pods if p.metadata.name.startswith(f"{name}-") and p.is_ready]

    return (await env.until(found, f"{name} has a pod"))[0].metadata.name


async def test_a_pod_that_comes_later_with_the_members_labels_is_not_held(env, pods):
    await env.guard()
    await hold_a_drain(env, pods[0])
    await wait_spec(env, "a temporary PDB exists", is_tight, "nodeevictor-db")
    assert await env.evict(await add_lookalike(env, "Job", "backup")) == (201, "")
    await env.wait_answer(await add_lookalike(env, "Deployment", "proxy"), 201, timeout=20)
    temporary = msgspec.convert((await env.budgets())["nodeevictor-db"]["selector"], Selector)
    assert all(temporary.matches(pod.metadata.labels) for pod in pods)


async def test_a_tightened_pdb_is_given_back_once_it_covers_another_pod(env, pods):
    before = await env.add_budget(minAvailable=2)
    await env.guard()
    await hold_a_drain(env, pods[0])
    await wait_spec(env, "it is tight", is_tight)
    await env.wait_answer(await add_lookalike(env, "Deployment", "proxy"), 201, timeout=20)
    assert await env.budgets() == {"db": before["spec"]}


async def test_a_pdb_is_judged_over_all_its_pods_and_as_it_will_be_once_they_are_up(env, pods):
    """ECK's: it spans every node set, and allows one pod down only while the cluster is green."""
    await env.stateful_set("masters", 2, labels={"app": "masters"}, storage=None)
    owner = {"apiVersion": "elasticsearch.k8s.elastic.co/v1", "kind": "Elasticsearch"}
    owner |= {"name": "db", "uid": "es", "controller": True}

    async def require(count):
        made = workloads.budget("db", env.namespace, {}, minAvailable=count)
        both = {"key": "app", "operator": "In", "values": ["db", "masters"]}
        made["spec"]["selector"] = {"matchExpressions": [both]}
        made["metadata"]["ownerReferences"] = [owner]
        await env.lab.apply(made)

    await require(4)
    await env.guard()
    await env.annotate_node(pods[0].node_name, "paused", "true")
    with env.lab.kubelet.hold_unready("masters-0"):
        await env.delete_pod(await env.pod("masters-0"))
        await require(5)
        await env.request(pods[0])
        await env.annotate_node(pods[0].node_name, "paused", None)
        await env.wait_reason(pods[0].node_name, "BudgetExhausted", timeout=20)
        found = await User(env.lab.kubeconfig).data("doctor", "-n", env.namespace, code=None)
        grave = [each for each in found["findings"] if each["result"] == "fail"]
        assert not [each for each in grave if each["check"] == "budgets"]
    await require(4)
    await env.wait_gone(pods[0])
    timeline = (await env.report(pods[0].node_name))["timeline"]
    assert "BudgetForbids" not in [each["reason"] for each in timeline]


async def test_the_tight_pdb_holds_by_itself_if_the_webhook_is_removed(env, lab, pods):
    await env.guard()
    await hold_a_drain(env, pods[0])
    await wait_spec(env, "a temporary PDB exists", is_tight, "nodeevictor-db")
    await env.daemon.kill()
    await env.kube.delete(resources.WEBHOOKS.path(name="nodeevictor"))
    await env.wait_answer("db-0", 429, "disruption budget")


async def test_a_temporary_pdb_gives_way_to_the_users_own(env, pods):
    await env.guard()
    await hold_a_drain(env, pods[0])
    await wait_spec(env, "a temporary PDB exists", is_tight, "nodeevictor-db")
    manifest = workloads.budget("db", env.namespace, {"app": "db"}, minAvailable=2)
    await env.lab.apply(manifest)
    await wait_spec(env, "the user's PDB is tight", is_tight)
    assert list(await env.budgets()) == ["db"]
    await env.cordon(pods[0].node_name, False)
    await env.wait_clean({"db": manifest["spec"]})


async def test_an_edit_in_mid_drain_wins(env, pods):
    before = await env.add_budget(minAvailable=2)
    await env.guard()
    await hold_a_drain(env, pods[0])
    await wait_spec(env, "it is tight", is_tight)
    path = resources.BUDGETS.path(env.namespace, "db")
    await env.kube.call(
        "PATCH",
        path,
        body={"spec": {"minAvailable": 1}},
        params={"fieldManager": "user"},
        content_type="application/merge-patch+json",
    )
    await wait_spec(env, "it is tight again", lambda spec: spec["minAvailable"] == OUT_OF_REACH)
    await env.cordon(pods[0].node_name, False)
    await env.wait_clean({"db": before["spec"] | {"minAvailable": 1}})


async def test_a_pdb_that_keeps_being_reverted_is_left_alone(env, pods):
    before = await env.add_budget(minAvailable=2)
    await env.guard()
    await hold_a_drain(env, pods[0])
    for _ in range(3):
        await wait_spec(env, "it is tight", is_tight)
        await env.add_budget(minAvailable=2)
    condition = await env.wait_condition("BudgetsManaged", "False")
    assert "keeps being reverted" in condition["message"]
    await env.wait_event("BudgetLeftAlone", "DrainPolicy", "db")
    assert await env.budgets() == {"db": before["spec"]}


@pytest.mark.parametrize(
    "why", ["is owned by StatefulSet", "also covers other workloads", "under budgets: Leave"]
)
async def test_a_pdb_that_is_not_ours_to_change_is_obeyed_and_reported(env, lab, pods, why):
    manifest = workloads.budget("db", env.namespace, {"app": "db"}, minAvailable=2)
    if "owned" in why:
        owner = await env.kube.get(resources.STATEFUL_SETS.path(env.namespace, "db"), dict)
        reference = {"apiVersion": "apps/v1", "kind": "StatefulSet", "controller": True}
        reference |= {"name": "db", "uid": owner["metadata"]["uid"]}
        manifest["metadata"]["ownerReferences"] = [reference]
    if "covers" in why:
        await env.deployment(replicas=1)
        manifest["spec"]["selector"] = {}
    await lab.apply(manifest)
    await env.guard(budgets="Leave" if "Leave" in why else "Tighten")
    await hold_a_drain(env, pods[0])
    assert why in (await env.wait_condition("BudgetsManaged", "False"))["message"]
    await env.annotate_node(pods[0].node_name, "paused", None)
    await env.evict("db-0")
    await env.wait_successor(pods[0])
    await env.wait_clean({"db": manifest["spec"]})
    assert (await env.budget())["metadata"]["generation"] == 1


async def test_under_budgets_leave_whole_drains_go_in_turn_and_no_pdb_is_written(env, lab, pods):
    before = await env.add_budget(maxUnavailable=2)
    await env.guard(budgets="Leave")
    drains = [await lab.drain(pod.node_name) for pod in pods[:2]]
    assert [await drain.wait(90) for drain in drains] == [0, 0]
    await env.wait_clean({"db": before["spec"]})
    assert max(map(len, env.outages({pod.name: pod.node_name for pod in pods}))) == 1
    assert (await env.budget())["metadata"]["generation"] == 1


async def test_a_pdb_that_allows_nothing_blocks_and_says_so(env, pods):
    await env.add_budget(maxUnavailable=0)
    await env.guard()
    await env.request(pods[0])
    report = await env.wait_reason(pods[0].node_name, "BudgetForbids")
    assert (report["phase"], "PDB db" in report["message"]) == ("Blocked", True)
    assert (await env.budget())["metadata"]["generation"] == 1
    await env.add_budget(maxUnavailable=1)
    await env.wait_gone(pods[0])


async def test_the_budget_gate_holds_with_no_webhook_and_takes_a_mark_for_a_request(env, pods):
    before = await env.add_budget(minAvailable=2)
    await env.guard(gate="Budget")
    await env.wait_answer("db-1", 429, "disruption budget")
    with env.lab.kubelet.hold_terminating("db-0"):
        await env.cordon(pods[0].node_name)
        await env.wait_reason(pods[0].node_name, "Terminating")
        drain = await env.lab.drain(pods[0].node_name)
        await env.until(lambda: "evicting pod" in drain.output, "kubectl has listed the pod")
    await env.wait_successor(pods[0])
    await drain.kill()  # it may be asking for the successor by now, as the NodeDrain warns
    assert await (await env.lab.drain(pods[0].node_name)).wait(60) == 0
    await env.wait_event("ZoneClosed", "DrainPolicy", "db")
    await env.apply_policy(gate="Budget", maintenanceLimit="0")  # a mistake keeps the gate
    await env.wait_condition("Valid", "False")
    await env.wait_answer("db-1", 429, "disruption budget")
    assert is_tight((await env.budget())["spec"])

    await env.kube.delete(resources.POLICIES.path(env.namespace, "db"))
    await env.wait_policy_gone()
    assert await env.budgets() == {"db": before["spec"]}


async def test_a_pdb_whose_policy_was_torn_away_is_restored(env, pods):
    before = await env.add_budget(minAvailable=2)
    await env.guard()
    await hold_a_drain(env, pods[0])
    await wait_spec(env, "it is tight", is_tight)
    path = resources.POLICIES.path(env.namespace, "db")
    await env.kube.delete(path)
    await env.kube.patch(path, {"metadata": {"finalizers": None}})
    await wait_spec(env, "it is restored", lambda spec: spec == before["spec"])
