"""Copies that take longer than the drainer waits."""

import time

import pytest

from nodeevictor.lab.drainers import Eks, Karpenter, Timing
from nodeevictor.lab.drainers.node_claims import TERMINATION_TIMESTAMP
from nodeevictor.lab.objects import Object
from nodeevictor.model import names
from nodeevictor.model.units import format_instant, parse_instant
from tests.scenarios.drainers import support
from tests.scenarios.foundationdb.site import SPEED

SHARD = 256 * 2**20
POD_GRACE = 3600
ALLOWED = 60
PATIENT = Timing(speed=100, deadline=600)


async def bring_deadline_forward(env, eks, node):
    """To now, for the daemon. The stand-in goes on asking until it is told to stop."""
    await env.annotate_node(node, "deadline", format_instant(time.time()))
    await env.until(lambda: "has passed" in eks.complaint, "the 429 says that time is up")


async def test_a_late_copy_is_told_at_once_and_survives_the_rollback(lab, env, group):
    daemon = await env.start_daemon(drainers=[{"name": "eks", "deadline": f"{ALLOWED}s"}])
    async with support.foundationdb(env) as site, Eks(group, PATIENT) as eks:
        fdb = site.fdb
        pod = fdb.pod_of("storage-1")
        fdb.set_copy_rate(32 * SHARD / (3 * ALLOWED) / SPEED)  # the node has 32 shards
        update = eks.start()
        node = await support.wait_draining(eks)
        assert node == pod.node_name  # by the seed

        report = await env.wait_field(node, "late")
        deadline = parse_instant(report["deadline"])
        assert deadline == pytest.approx(eks.answers[0].at + ALLOWED, abs=5)
        assert parse_instant(report["estimate"]) > deadline
        await env.until(lambda: "This should end at" in eks.complaint, "the 429 has the estimate")
        assert f"nodeevictor evacuate {node}" in eks.complaint
        event = await env.wait_event("DeadlineAtRisk", "Node", node)
        assert (event["type"], "evacuate" in event["message"]) == ("Warning", True)
        assert (await daemon.metrics())[f'nodeevictor_deadline_at_risk{{node="{node}"}}'] == 1

        await bring_deadline_forward(env, eks, node)
        await env.wait_event("NodeClosed", "Node", node)
        eks.run_out_of_time()
        outcome = await update
        assert (outcome.done, outcome.failure[:18]) == ((), "PodEvictionFailure")
        await support.wait_taints(lab, node, names.EMPTYING_TAINT)  # and no cordon
        assert await env.is_untouched(pod)  # a deadline releases nothing

        fdb.resume_copying()
        await site.assert_whole()
        await fdb.wait_healthy()
        await env.wait_reason(node, "Released")  # the runbook's cue for the retry
        assert fdb.groups_on(node) == []
        assert await support.taints_of(lab, node) == {names.EMPTYING_TAINT}

        asked = len(eks.answers)
        eks.targets = [node]  # a slow rehearsal goes on to the other two
        outcome = await eks.run()
        assert (outcome.failure, outcome.done) == (None, (node,))
        assert len(eks.answers) == asked  # nothing was left to evict
        await site.assert_whole()


async def test_karpenters_deadline_is_its_node_claims_less_the_pods_grace(lab, env, group):
    grace = {"terminationGracePeriodSeconds": POD_GRACE}
    pods = await env.stateful_set(storage="local", pod_spec=grace)
    async with Karpenter(group, Timing(speed=100, deadline=POD_GRACE + 8)) as karpenter:
        await env.start_daemon(allowedDeleters=[Karpenter.user])
        await env.guard()  # which holds for ever, since it allows no rebuild
        with lab.kubelet.hold_terminating(lambda _: True):
            karpenter.start()
            node = await support.wait_draining(karpenter)
            [pod] = [each for each in pods if each.node_name == node]
            claim = await lab.kube.get(karpenter.claims.path(node), Object)
            ends_at = parse_instant(claim.metadata.annotations[TERMINATION_TIMESTAMP])
            report = await env.wait_field(node, "deadline")
            assert report["drainer"] == "karpenter"
            assert parse_instant(report["deadline"]) == ends_at - POD_GRACE

            [incident] = (await env.wait_field(node, "incidents"))["incidents"]
            assert (incident["pod"], incident["kind"]) == (pod.name, "ForcedUpgrade")
            assert parse_instant(incident["time"]) >= ends_at - POD_GRACE
            assert support.codes(karpenter) == {429}


async def test_a_forced_upgrade_is_reported_and_holds_the_next_zone(lab, env, group):
    await env.start_daemon(allowedDeleters=[Eks.user])
    async with support.foundationdb(env) as site, Eks(group, PATIENT, force=True) as eks:
        site.fdb.hold_copying()
        eks.start()
        node = await support.wait_draining(eks)
        await env.until(lambda: "left to copy" in eks.complaint, "the exclusion is under way")
        report = await env.wait_field(node, "deadline")
        fifteen_minutes_on = pytest.approx(eks.answers[0].at + 900, abs=5)
        assert parse_instant(report["deadline"]) == fifteen_minutes_on  # with no set-up

        await bring_deadline_forward(env, eks, node)
        eks.may_destroy.clear()  # the real minute between the pods and their node is 0.6 s here
        eks.run_out_of_time()

        async def is_reported():
            incidents = (await env.report(node)).get("incidents", ())
            return ("orders-storage-1", "ForcedUpgrade") in {
                (i["pod"], i["kind"]) for i in incidents
            }

        await lab.until(is_reported, "the storage pod is reported")
        eks.may_destroy.set()
        await lab.until(lambda: eks.done, f"{node} is destroyed")
        assert (await env.wait_event("Bypassed", "Node", node))["type"] == "Warning"
        following = await support.wait_draining(eks)
        await env.wait_reason(following, "OtherZoneOpen", "MemberDown", "StrandedClaim")
        # Each pod that was being excluded is counted once, though its node went too.
        bypassed = {incident["pod"] for incident in (await env.report(node))["incidents"]}
        assert (await env.daemon.metrics())["nodeevictor_bypasses_total"] == len(bypassed)
        assert not site.marked() & support.data_groups_on(site.fdb, following)
