"""After a member is forced off its node or lost with it, the next node must not follow."""

import asyncio

import pytest

from nodeevictor.kube.resources import NODES, POLICIES
from nodeevictor.lab.errors import WaitTimeoutError
from tests.support.story import EPHEMERAL, LOCAL, NETWORK, Story

KARPENTER = "karpenter.sh/do-not-disrupt"
AUTOSCALER = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
BOTH = {KARPENTER: "true", AUTOSCALER: "true"}
RECORD = "nodeevictor.io/protected"


def annotations(story, machine):
    return story.cluster.node(machine)["metadata"].get("annotations", {})


def protected(story):
    machines = story.cluster.machines.values()
    return {m for m in machines if BOTH.items() <= annotations(story, m).items()}


def is_tight(story):
    return any(
        "nodeevictor.io/released" in str(each["spec"])
        for each in story.store.all("poddisruptionbudgets", "db")
    )


def is_clean(story):
    keys = {key for m in story.cluster.machines.values() for key in annotations(story, m)}
    return not (is_tight(story) or keys & {*BOTH, RECORD})


def machines(story):
    """That of db-0, and those of the others. The member stays down until `allow_rebuild`."""
    story.model.has_cleaner = False
    first = story.pod().machine
    return first, {pod.machine for pod in story.model.pods()} - {first}


def allow_rebuild(story):
    story.model.has_cleaner = True


async def assert_stays_protected(story, others):
    await story.wait(lambda: is_tight(story) and protected(story) == others)
    for _ in range(300):
        assert (is_tight(story), protected(story)) == (True, others)
        await asyncio.sleep(1)


async def lose_a_node(story):
    lost, others = machines(story)
    story.cluster.destroy(lost)
    await story.wait(lambda: is_tight(story) and protected(story) == others)
    return others


@pytest.mark.parametrize("kind", ["statefulset", "patroni", "hook", "opensearch"])
def test_a_node_that_is_lost_at_rest_protects_the_others_until_the_rebuild(kind):
    story = Story(kind, 3, LOCAL)

    @story.play
    async def _():
        assert is_clean(story)
        lost, others = machines(story)
        story.cluster.destroy(lost)
        await story.wait(lambda: is_tight(story) and protected(story) == others)
        assert f"db-0 on {lost.name}" in story.warnings("AwaitingRebuild")[0]
        allow_rebuild(story)
        await story.wait(lambda: is_clean(story), 900)
        assert story.model.is_whole()
        await story.wait(lambda: "RebuildEnded" in {event["reason"] for event in story.events})


def test_the_pdb_is_never_restored_when_a_platform_destroys_a_held_node():
    story = Story("statefulset", 3, LOCAL)

    @story.play
    async def _():
        held, others = machines(story)
        assert "NoSafeStrategy" in await story.drain(held)
        assert (is_tight(story), protected(story)) == (True, set())
        seen = []
        story.api.on_write.append(lambda *_: seen.append(is_tight(story)))
        story.cluster.destroy(held)
        await assert_stays_protected(story, others)
        assert set(seen) == {True}
        conditions = story.model.policy["status"]["conditions"]
        assert any(f"since it lost db-0 on {held.name}" in each["message"] for each in conditions)


def test_a_replacement_that_is_ready_at_once_must_last_for_settle():
    story = Story("statefulset", 3, LOCAL, settle="10m")

    @story.play
    async def _():
        others = await lose_a_node(story)
        allow_rebuild(story)
        await story.wait(story.model.is_whole)
        await assert_stays_protected(story, others | {story.pod().machine})
        await story.wait(lambda: is_clean(story), 400)


@pytest.mark.parametrize("volume", [LOCAL, NETWORK, EPHEMERAL])
def test_a_node_that_is_lost_while_the_daemon_is_down_counts(volume):
    story = Story("patroni", 3, volume)

    @story.play
    async def _():
        lost, others = machines(story)
        story.kill_daemon()
        story.cluster.has_autoscaler = False
        for spare in set(story.cluster.machines.values()) - others:
            story.cluster.destroy(spare)
        for machine in others:  # so that the member has nowhere to start
            story.cluster.set_taint(machine, "example.com/full", "NoSchedule")
        await asyncio.sleep(60)
        story.start_daemon()
        await assert_stays_protected(story, others)
        story.cluster.add_machine(lost.zone)
        allow_rebuild(story)
        await story.wait(lambda: is_clean(story), 900)
        assert story.model.is_whole()


def test_a_new_leader_keeps_the_protection_and_later_removes_it():
    story = Story("patroni", 3, LOCAL)

    @story.play
    async def _():
        others = await lose_a_node(story)
        story.kill_daemon()
        story.start_daemon()
        await assert_stays_protected(story, others)
        story.kill_daemon()
        allow_rebuild(story)
        await story.wait(story.model.is_whole)
        story.start_daemon()
        await story.wait(lambda: is_clean(story), 300)


def test_an_unreachable_node_counts_until_it_is_back():
    story = Story("patroni", 3, LOCAL)

    @story.play
    async def _():
        away, others = machines(story)
        story.cluster.power_off(away)
        story.cluster.notice_outage(away)
        await assert_stays_protected(story, others)
        story.cluster.power_on(away)
        await story.wait(lambda: is_clean(story), 300)


def test_a_forced_release_counts_and_its_own_node_may_still_go():
    story = Story("statefulset", 3, LOCAL)

    @story.play
    async def _():
        forced, others = machines(story)
        story.cordon(forced)
        story.annotate(forced, "force-release", "the disk is failing")
        assert await story.drain(forced) == ""
        await assert_stays_protected(story, others)
        story.cluster.destroy(forced)
        allow_rebuild(story)
        await story.wait(lambda: is_clean(story), 900)


@pytest.mark.parametrize("volume", [LOCAL, NETWORK])
def test_a_drain_that_the_daemon_served_is_no_loss(volume):
    story = Story("patroni", 3, volume)

    @story.play
    async def _():
        machine = story.pod().machine
        assert await story.drain(machine, 300) == ""
        story.cluster.destroy(machine)
        await story.wait(lambda: story.model.is_whole() and is_clean(story), 300)
        assert not story.warnings("AwaitingRebuild")


def test_a_restart_by_someone_else_is_no_loss():
    story = Story("patroni", 3, LOCAL)

    @story.play
    async def _():
        story.store.remove("pods", "db", "db-0")
        await asyncio.sleep(120)
        assert not story.warnings("AwaitingRebuild")


def test_annotations_of_someone_else_are_neither_changed_nor_removed():
    story = Story("patroni", 4, LOCAL)

    @story.play
    async def _():
        lost, (before, during, lifted) = machines(story)
        story.cluster.annotate(before, KARPENTER, "true")
        story.cluster.annotate(before, AUTOSCALER, "false")
        story.cluster.annotate(lifted, KARPENTER, "true")
        story.cluster.destroy(lost)
        await story.wait(lambda: protected(story) == {during, lifted})
        story.cluster.annotate(during, KARPENTER, "false")
        story.cluster.annotate(lifted, KARPENTER, None)  # so the daemon sets its own
        await story.wait(lambda: protected(story) == {lifted})
        allow_rebuild(story)
        await story.wait(lambda: not (is_tight(story) or protected(story)), 300)
        await asyncio.sleep(5)
        assert annotations(story, before) == {KARPENTER: "true", AUTOSCALER: "false"}
        assert annotations(story, during) == {KARPENTER: "false"}
        assert annotations(story, lifted) == {}


def delete_policy(story):
    stamp = {"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}}
    story.store.patch("drainpolicies", "db", "p", stamp)


def remove_policy_behind_the_daemons_back(story):
    story.kill_daemon()
    story.store.remove("drainpolicies", "db", "p")
    for each in story.store.all("poddisruptionbudgets", "db"):  # as the garbage collector does
        story.store.remove("poddisruptionbudgets", "db", each["metadata"]["name"])
    story.start_daemon()


def observe_only(story):
    story.kill_daemon()
    story.fleet.settings = story.fleet.settings.model_copy(update={"observe_only": True})
    story.start_daemon()


@pytest.mark.parametrize(
    "stop_guarding", [delete_policy, remove_policy_behind_the_daemons_back, observe_only]
)
def test_nothing_is_left_once_the_database_is_no_longer_guarded(stop_guarding):
    story = Story("patroni", 3, LOCAL)

    @story.play
    async def _():
        await lose_a_node(story)
        stop_guarding(story)
        await story.wait(lambda: is_clean(story))
        assert not story.model.is_whole()


async def wait_protected(env, nodes):
    def found():
        every = env.lab.view.nodes.items.values()
        return {node.name for node in every if KARPENTER in node.metadata.annotations}

    await env.until(lambda: found() == set(nodes), f"exactly {nodes} are protected")


@pytest.mark.parametrize("replicas", [2, 0, None], ids=["scaled-away", "stopped", "deleted"])
async def test_it_ends_when_the_member_is_no_longer_wanted(env, lab, nodes, replicas):
    *others, last = await env.stateful_set(storage="local")
    lab.cleaner.frees_claims = False
    before = await env.add_budget(maxUnavailable=1)
    await env.guard()
    await lab.destroy_node(last.node_name)
    await wait_protected(env, [pod.node_name for pod in others])

    path = f"/apis/apps/v1/namespaces/{env.namespace}/statefulsets/db"
    if replicas is None:
        await env.kube.delete(path)
    else:
        await env.kube.patch(path, {"spec": {"replicas": replicas}})
    await wait_protected(env, [])

    async def is_restored():
        return (await env.budget())["spec"] == before["spec"]

    await env.until(is_restored, "the PDB is restored")


async def test_a_shared_node_stays_protected_until_both_databases_are_whole(env, lab, nodes):
    lab.cleaner.frees_claims = False
    for name in ("db", "other"):
        *others, last = await env.stateful_set(name, storage="local")
        await env.guard(name)
    await lab.destroy_node(last.node_name)
    left = [pod.node_name for pod in others]
    await wait_protected(env, left)

    await env.kube.delete(f"/apis/apps/v1/namespaces/{env.namespace}/statefulsets/db")
    await env.wait_event("RebuildEnded", "DrainPolicy", "db")
    await asyncio.sleep(60)
    await wait_protected(env, left)
    await env.kube.delete(f"/apis/apps/v1/namespaces/{env.namespace}/statefulsets/other")
    await wait_protected(env, [])


async def test_a_taint_that_lingers_over_a_ready_pod_is_no_loss(env, lab, nodes):
    taint = {"key": "node.kubernetes.io/not-ready", "effect": "NoExecute"}
    toleration = {**taint, "operator": "Exists", "tolerationSeconds": 300}
    pods = await env.stateful_set(pod_spec={"tolerations": [toleration]})
    await env.guard()
    await env.kube.patch(NODES.path(name=pods[0].node_name), {"spec": {"taints": [taint]}})
    await asyncio.sleep(4)
    await env.kube.patch(NODES.path(name=pods[0].node_name), {"spec": {"taints": None}})
    with pytest.raises(WaitTimeoutError, match="has an Event AwaitingRebuild"):
        await env.wait_event("AwaitingRebuild", "DrainPolicy", "db")


async def test_a_member_with_no_data_is_no_loss(env, lab, nodes):
    first, *_ = await env.deployment()
    await env.guard("web", workload={"kind": "Deployment", "name": "web"})
    await lab.destroy_node(first.node_name)
    await env.wait_event("Bypassed", "DrainPolicy", "web")
    with pytest.raises(WaitTimeoutError, match="has an Event AwaitingRebuild"):
        await env.wait_event("AwaitingRebuild", "DrainPolicy", "web")


async def test_a_member_may_be_replaced_under_another_name(env, lab, nodes):
    volumes = {"volumes": [{"name": "data", "emptyDir": {}}]}
    mounts = {"volumeMounts": [{"name": "data", "mountPath": "/data"}]}
    first, *_ = await env.deployment(pod_spec=volumes, container=mounts)
    policy = {"workload": {"kind": "Deployment", "name": "web"}, "volumes": {"data": "Local"}}
    await env.guard("web", **policy)
    await lab.destroy_node(first.node_name)
    assert first.name in (await env.wait_event("AwaitingRebuild", "DrainPolicy", "web"))["message"]
    await env.wait_event("RebuildEnded", "DrainPolicy", "web")
    await wait_protected(env, [])


async def test_a_policy_with_damaged_state_keeps_only_its_own_nodes_protected(env, lab, nodes):
    lab.cleaner.frees_claims = False
    *others, last = await env.stateful_set(storage="local")
    pinned = {"nodeSelector": {"kubernetes.io/hostname": others[0].node_name}}
    await env.stateful_set("other", replicas=1, storage="local", pod_spec=pinned)
    await env.guard()
    await env.guard("other")
    await lab.destroy_node(last.node_name)
    await wait_protected(env, [pod.node_name for pod in others])

    path = POLICIES.path(env.namespace, "other", "status")
    await env.kube.patch(path, {"status": {"state": {"version": 2}}})
    await env.wait_condition("Valid", "False", "other", "UnreadableState")
    await env.kube.delete(f"/apis/apps/v1/namespaces/{env.namespace}/statefulsets/db")
    await wait_protected(env, [others[0].node_name])
