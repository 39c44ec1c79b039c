"""A DELETE of a pod, a claim or a Node: free at rest, and gated during a drain."""

import asyncio
import dataclasses
import re

import pytest

from nodeevictor.kube import resources
from nodeevictor.kube.errors import ApiError
from tests.support.story import EPHEMERAL, LOCAL, NETWORK, Story

CLAIMS = "persistentvolumeclaims"
CONTROLLER = "system:serviceaccount:kube-system:"
ROLLOUT = f"{CONTROLLER}statefulset-controller"
KURED = "system:serviceaccount:kube-system:kured"
PASSES = (200, "")


def anchor_of(machine):
    return f"nodeevictor-anchor-{machine.name}"


def is_refused(answer, reason):
    code, message = answer
    return code == 429 and message.startswith(reason) and "To force it" in message


async def take_zone_down(story):
    """Drains db-0's node, and keeps its successor away. Returns a function that lets it come."""
    pod, keep = story.pod(), story.model._keep_pod
    story.model._keep_pod = lambda member: None
    assert await story.drain(pod.machine) == ""
    await story.wait(lambda: story.pod() is None)
    return lambda: setattr(story.model, "_keep_pod", keep)


@pytest.mark.parametrize("is_down", [False, True])
@pytest.mark.parametrize("what", ["pod", "claim", "node"])
def test_at_rest_every_delete_passes(what, is_down):
    story = Story(volume=LOCAL)

    @story.play
    async def _():
        if is_down:
            story.kill_daemon()
        assert await story.delete("db-0", user=ROLLOUT) == PASSES
        node = story.pod("db-1").machine.name
        target = {"pod": ("db-1",), "claim": ("data-db-1", CLAIMS), "node": (node, "nodes")}
        assert await story.delete(*target[what]) == PASSES


@pytest.mark.parametrize("volume", [LOCAL, EPHEMERAL])
def test_the_only_copy_is_held_from_the_first_instant_of_its_cordon(volume):
    story = Story(size=1, volume=volume, strategy="Rebuild")

    @story.play
    async def _():
        pod = story.pod()
        story.fleet.leader.link.lags["nodes"] = 5, story.loop.now + 1
        story.cordon(pod.machine)
        assert (await story.delete("db-0"))[0] == 429
        await asyncio.sleep(10)
        assert is_refused(await story.delete("db-0"), "LastCopy")
        assert is_refused(await story.delete(pod.machine.name, "nodes"), "NeedsRequest")
        if volume is LOCAL:
            assert is_refused(await story.delete(anchor_of(pod.machine)), "LastCopy")
            assert is_refused(await story.delete("data-db-0", CLAIMS), "NeedsRequest")
        assert story.is_untouched(pod)


def test_zalandos_operator_cannot_delete_a_cluster_of_one_on_a_cordon():
    story = Story("patroni", size=1, volume=LOCAL)

    @story.play
    async def _():
        pod, operator = story.pod(), "system:serviceaccount:default:postgres-operator"
        story.cordon(pod.machine)
        assert (await story.delete("db-0", user=operator))[0] == 429
        await asyncio.sleep(900)
        assert story.is_untouched(pod)


@pytest.mark.parametrize(("volume", "answer"), [(LOCAL, 200), (NETWORK, 200), (EPHEMERAL, 429)])
def test_a_member_that_is_down_may_be_deleted_unless_its_data_goes_with_it(volume, answer):
    story = Story(size=1, volume=volume, markDelay="Never")

    @story.play
    async def _():
        story.cordon(story.pod().machine)
        story.model.crash(story.pod(), 600, wipes=False)
        await asyncio.sleep(10)
        assert (await story.delete("db-0"))[0] == answer
        await asyncio.sleep(10)
        assert not story.warnings("Bypassed")


@pytest.mark.parametrize("dry_run", [False, True])
def test_one_refused_delete_starts_the_move(dry_run):
    story = Story("patroni", markDelay="Never")

    @story.play
    async def _():
        pod = story.pod()
        story.cordon(pod.machine)
        options = {"dryRun": ["All"]} if dry_run else {}
        assert (await story.delete("db-0", **options))[0] == 429
        await asyncio.sleep(60)
        assert story.is_untouched(pod) == dry_run
        assert not story.warnings("Bypassed")


async def test_a_rollout_on_a_cordoned_node_takes_no_other_database_down(env, lab, nodes):
    ours = await env.stateful_set()
    theirs = await env.stateful_set("other", storage="local")
    await env.guard()
    await env.guard("other", workload={"kind": "StatefulSet", "name": "other"}, strategy="Rebuild")
    node = ours[0].node_name
    await lab.kubectl("cordon", node)
    async with env.connect_as(ROLLOUT) as rollout:
        with pytest.raises(ApiError, match="Drain the node, or uncordon it"):
            await rollout.delete(resources.PODS.path(env.namespace, ours[0].name))
    await asyncio.sleep(200)
    assert await env.is_untouched(*ours, *theirs)


def test_a_daemon_outside_the_cluster_may_delete_its_own_anchor(monkeypatch):
    monkeypatch.setattr("tests.simulation.replica.USER", "someone-with-a-kubeconfig")
    story = Story(size=1, volume=LOCAL)

    @story.play
    async def _():
        assert await story.drain(story.pod().machine, user=KURED) == ""


def test_a_rollouts_request_does_not_make_a_reboot_into_a_replacement():
    story = Story(size=1, volume=LOCAL)

    @story.play
    async def _():
        machine = story.pod().machine
        story.cordon(machine)
        assert (await story.delete("db-0", user=ROLLOUT))[0] == 429
        assert await story.drain(machine, user=KURED) == ""


@pytest.mark.parametrize("kind", ["statefulset", "patroni", "hook"])
def test_nothing_of_a_second_zone_goes_until_the_first_has_recovered(kind):
    story = Story(kind)

    @story.play
    async def _():
        other = story.pod("db-1")
        let_it_come = await take_zone_down(story)
        assert is_refused(await story.delete("db-1", user=ROLLOUT), "OtherZoneOpen")
        assert is_refused(await story.delete("data-db-1", CLAIMS), "OtherZoneOpen")
        assert is_refused(await story.delete(other.machine.name, "nodes"), "NeedsRequest")
        story.kill_daemon()
        assert (await story.delete("db-1", user=ROLLOUT))[0] == 500
        story.start_daemon()
        let_it_come()
        await story.wait(story.model.is_whole)
        await asyncio.sleep(60)
        assert story.is_untouched(other)
        assert await story.delete("db-1", user=ROLLOUT) == PASSES


def test_a_scheduler_that_preempts_with_no_back_off_is_slowed_down():
    story = Story()

    @story.play
    async def _():
        await take_zone_down(story)
        began = story.loop.now
        for _ in range(20):
            answer = await story.delete("db-1", user="system:kube-scheduler")
            assert is_refused(answer, "OtherZoneOpen")
        assert story.loop.now - began >= 10


@pytest.mark.parametrize("behind", ["pods", "drainpolicies"])
def test_of_two_deletes_beside_a_cordon_only_the_first_passes(behind):
    story = Story(markDelay="Never")

    @story.play
    async def _():
        story.cordon(story.pod().machine)
        await asyncio.sleep(5)
        story.fleet.leader.link.lags[behind] = 9, story.loop.now + 15
        assert await story.delete("db-1") == PASSES
        assert is_refused(await story.delete("db-2"), "MemberDown")


@pytest.mark.parametrize(
    "user",
    [
        f"{CONTROLLER}pod-garbage-collector",
        f"{CONTROLLER}namespace-controller",
        "system:serviceaccount:fdb:fdb-kubernetes-operator-controller-manager",
        "system:serviceaccount:ops:robot-7",
    ],
)
@pytest.mark.parametrize("is_down", [False, True])
def test_a_collector_an_operator_and_an_allowed_deleter_pass_and_count_as_down(user, is_down):
    story = Story(settings={"allowedDeleters": ["system:serviceaccount:ops:robot-?"]})

    @story.play
    async def _():
        await take_zone_down(story)
        if is_down:
            story.kill_daemon()
        assert (await story.delete("db-1", user="system:serviceaccount:ops:robot-77"))[0] != 200
        assert await story.delete("db-1", user=user) == PASSES
        if not is_down:
            await story.wait(lambda: any(e["reason"] == "Disrupted" for e in story.events))


@pytest.mark.parametrize("is_down", [False, True])
def test_the_refusal_names_an_annotation_that_forces_that_object_alone(is_down):
    story = Story()

    @story.play
    async def _():
        await take_zone_down(story)
        _, message = await story.delete("db-1")
        key, uid = re.search(r"`kubectl -n db annotate pod db-1 (\S+)=(\S+)`", message).groups()
        for name in ("db-1", "db-2"):
            story.store.patch("pods", "db", name, {"metadata": {"annotations": {key: uid}}})
        if is_down:
            story.kill_daemon()
        assert (await story.delete("db-2"))[0] != 200
        assert await story.delete("db-1") == PASSES


@pytest.mark.parametrize(
    "change",
    [
        {"metadata": {"finalizers": ["karpenter.sh/termination"]}},
        {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}},
        {"metadata": {"annotations": {"cluster.x-k8s.io/machine": "m"}}},
    ],
    ids=["karpenter", "not ready", "cluster api"],
)
def test_a_node_that_its_own_controller_removes_may_be_deleted(change):
    story = Story(size=1, volume=LOCAL)

    @story.play
    async def _():
        machine = story.pod().machine
        story.cordon(machine)
        assert (await story.delete(machine.name, "nodes"))[0] == 429
        story.patch_node(machine, change)
        assert await story.delete(machine.name, "nodes") == PASSES


def test_a_released_disks_claim_and_node_may_be_deleted():
    story = Story("patroni", volume=LOCAL)

    @story.play
    async def _():
        machine = story.pod().machine
        assert await story.drain(machine, 300) == ""
        assert await story.delete("data-db-0", CLAIMS) == PASSES
        assert await story.delete(machine.name, "nodes") == PASSES


def test_a_disk_that_was_released_for_a_reboot_may_not_be_deleted():
    story = Story(size=1, volume=LOCAL)

    @story.play
    async def _():
        machine = story.pod().machine
        story.annotate(machine, "intent", "reboot")
        assert await story.drain(machine) == ""
        assert (await story.delete("data-db-0", CLAIMS))[0] == 429
        assert (await story.delete(machine.name, "nodes"))[0] == 429


def test_an_evacuated_node_holds_its_only_copy_too():
    story = Story(size=1, volume=EPHEMERAL, strategy="Rebuild")

    @story.play
    async def _():
        story.annotate(story.pod().machine, "evacuate", "true")
        await asyncio.sleep(10)
        assert is_refused(await story.delete("db-0", user=ROLLOUT), "LastCopy")


def test_a_pause_outranks_a_forced_release():
    story = Story(size=1, volume=EPHEMERAL, strategy="Rebuild")

    @story.play
    async def _():
        paused = {"metadata": {"annotations": {"nodeevictor.io/paused": "true"}}}
        story.store.patch("drainpolicies", "db", "p", paused)
        story.cordon(story.pod().machine)
        story.annotate(story.pod().machine, "force-release", "incident 7")
        await asyncio.sleep(5)
        assert is_refused(await story.delete("db-0"), "Paused")


def test_a_daemon_that_is_starting_holds_a_pod_on_a_cordoned_node():
    story = Story(size=1, volume=EPHEMERAL)

    @story.play
    async def _():
        story.kill_daemon()
        story.cordon(story.pod().machine)
        story.start_daemon()
        assert is_refused(await story.delete("db-0"), "NotSynced")


def test_a_member_that_is_ready_and_empty_holds_the_rollout():
    story = Story("opensearch", size=4, volume=EPHEMERAL, markDelay="Never", strategy="Rebuild")

    @story.play
    async def _():
        story.model.plan = dataclasses.replace(story.model.plan, copy_seconds=900)
        story.cordon(story.pod().machine)
        old = story.pod("db-1")
        assert await story.delete("db-1", user=ROLLOUT) == PASSES
        await story.wait(
            lambda: story.pod("db-1") not in (None, old) and story.pod("db-1").is_ready
        )
        await asyncio.sleep(130)
        code, message = await story.delete("db-2", user=ROLLOUT)
        assert (code, "shard copies" in message) == (429, True), message


def test_a_crash_that_no_pod_shows_holds_a_delete_beside_a_cordon():
    story = Story("patroni", markDelay="Never")

    @story.play
    async def _():
        story.cordon(story.pod().machine)
        await asyncio.sleep(3)
        story.model.crash(story.pod("db-1"), 600, wipes=False)
        await asyncio.sleep(7)  # the age up to which a reading counts
        for _ in range(20):
            assert (await story.delete("db-2", dryRun=["All"]))[0] == 429
            await asyncio.sleep(1)


@pytest.mark.parametrize("kind", ["pods", CLAIMS])
def test_of_two_deletes_at_the_same_moment_only_one_passes(kind):
    story = Story(markDelay="Never")

    @story.play
    async def _():
        story.start_daemon()
        story.cordon(story.pod().machine)
        await asyncio.sleep(5)
        first, second = (f"{'data-' * (kind == CLAIMS)}db-{n}" for n in (1, 2))
        answers = await asyncio.gather(story.delete(first, kind), story.delete(second, kind))
        assert sorted(code for code, _ in answers) == [200, 429]
        await asyncio.sleep(30)
        assert not story.model.policy["metadata"].get("annotations")
        if kind == CLAIMS:  # its pod runs on, so that copy is still about to go
            refused = first if answers[0][0] == 429 else second
            assert (await story.delete(refused, kind))[0] == 429


@pytest.mark.parametrize("offset", [n / 50 for n in range(-2, 14)] + [0.5, 1])
def test_a_delete_and_a_release_at_the_same_moment_take_one_zone_down(offset):
    story = Story(markDelay="20s")

    @story.play
    async def _():
        pods = story.pod(), story.pod("db-1")
        story.cordon(pods[0].machine)
        story.model._keep_pod = lambda member: None
        story.fleet.leader.link.lags["pods"] = 2, story.loop.now + 60
        await asyncio.sleep(20 + offset)
        await story.delete("db-1", user=ROLLOUT)
        await asyncio.sleep(30)
        assert sum(story.is_untouched(pod) for pod in pods) == 1


def test_a_copy_that_leaves_every_member_serving_holds_no_rollout():
    story = Story("hook", size=5, volume=LOCAL, nodes=8)

    @story.play
    async def _():
        story.model.plan = dataclasses.replace(story.model.plan, copy_seconds=900)
        machine = story.pod().machine
        assert "Replicating" in await story.drain(machine, 30)
        other = next(pod for pod in story.model.pods() if pod.machine.zone != machine.zone)
        assert await story.delete(other.name, user=ROLLOUT) == PASSES


def test_a_policy_that_is_deleted_while_the_daemon_is_down_stays_for_the_drain():
    story = Story(size=1, volume=LOCAL)

    @story.play
    async def _():
        machine = story.pod().machine
        story.kill_daemon()
        story.cordon(machine)
        assert await story.delete("p", "drainpolicies") == PASSES
        story.start_daemon()
        await asyncio.sleep(60)
        assert "PolicyDeleted" in await story.drain(machine)
        story.cordon(machine, False)
        await story.wait(lambda: story.model.policy is None)


def test_a_policy_stays_for_a_cordon_that_the_daemon_has_yet_to_see():
    story = Story(size=1, volume=LOCAL)

    @story.play
    async def _():
        machine = story.pod().machine
        story.fleet.leader.link.lags["nodes"] = 9, story.loop.now + 5
        story.cordon(machine)
        assert await story.delete("p", "drainpolicies") == PASSES
        await asyncio.sleep(30)
        assert "PolicyDeleted" in await story.drain(machine)


@pytest.mark.parametrize(("asked", "given"), [(60, 60), (0, None), (None, None)])
@pytest.mark.parametrize("verb", ["evict", "delete"])
async def test_the_drainers_grace_period_is_passed_on_unless_it_is_0(
    env, nodes, add_nodes, proxy, verb, asked, given
):
    sent = []

    async def note(call):
        if call.path.endswith("/db-0/eviction"):
            sent.append(call.body["deleteOptions"].get("gracePeriodSeconds"))

    pods = await env.stateful_set(pod_spec={"terminationGracePeriodSeconds": 7 * 86400})
    await add_nodes("a", "b", "c")
    proxy.after_write = note
    await env.start_daemon_behind(proxy)
    await env.guard()
    await env.cordon(pods[0].node_name)
    options = {} if asked is None else {"gracePeriodSeconds": asked}
    if verb == "evict":
        assert (await env.evict("db-0", deleteOptions=options))[0] == 429
    else:
        assert (await env.delete(resources.PODS.path(env.namespace, "db-0"), **options))[0] == 429
    await env.until(lambda: sent, "the daemon evicts the pod")
    assert sent == [given]
