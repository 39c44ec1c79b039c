"""The real Karpenter meets a member that is held: it would skip it, or its time runs out."""

from nodeevictor.kube.resources import STATEFUL_SETS
from nodeevictor.lab.drainers.node_claims import TERMINATION_TIMESTAMP
from nodeevictor.model.units import parse_instant
from tests.e2e.karpenter.support import database, in_three_zones, nodes_of, wait_drained_member
from tests.scenarios.drainers import support
from tests.support.proposed import guard_as_proposed

POD_GRACE = 5


async def drift_with_a_grace_period(env, karpenter):
    """Returns the members. Their policy holds for ever, since it allows no rebuild."""
    await karpenter.add_pool(terminationGracePeriod=f"{POD_GRACE + 10}s")
    pods = await database(env, "local", terminationGracePeriodSeconds=POD_GRACE)
    await guard_as_proposed(env)
    await karpenter.drift()
    return pods


async def assert_instance_is_kept(karpenter, node):
    claim = await karpenter.claim_of(node)
    assert claim.condition("Drained")["status"] == "Unknown"
    assert not claim.condition("InstanceTerminating")


async def test_past_its_grace_period_it_is_refused_and_keeps_the_instance(env, karpenter):
    pods = await drift_with_a_grace_period(env, karpenter)
    held = await wait_drained_member(env, karpenter, pods)
    claim = await karpenter.claim_of(held.node_name)
    ends_at = parse_instant(claim.metadata.annotations[TERMINATION_TIMESTAMP])

    def is_refused_after_the_deadline():
        refusals = karpenter.errors("NoSafeStrategy")
        return sum(parse_instant(each["time"]) > ends_at for each in refusals) >= 2

    await env.until(is_refused_after_the_deadline, "Karpenter's DELETEs are refused", 120)
    assert await env.is_untouched(*pods)
    await assert_instance_is_kept(karpenter, held.node_name)

    await env.apply_policy(strategy="Rebuild")
    await karpenter.wait_ended(*nodes_of(pods))
    await env.wait_ready(3)
    assert support.most_down(env, pods) == 1
    versions = (new.metadata for _, new in env.history if new and new.uid == held.uid)
    assert 1 in {each.deletion_grace_period_seconds for each in versions}  # as the runbook warns
    assert not (await env.daemon.metrics())["nodeevictor_bypasses_total"]


async def test_as_an_allowed_deleter_it_forces_one_node_and_waits_for_the_rebuild(
    lab, env, karpenter
):
    lab.cleaner.frees_claims = False  # so the member stays down
    await env.start_daemon(allowedDeleters=[karpenter.user])
    pods = await drift_with_a_grace_period(env, karpenter)
    forced = await wait_drained_member(env, karpenter, pods)
    others = [pod for pod in pods if pod is not forced]
    [incident] = (await env.wait_field(forced.node_name, "incidents"))["incidents"]
    assert (incident["pod"], incident["kind"]) == (forced.name, "ForcedUpgrade")
    await karpenter.wait_ended(forced.node_name)
    await karpenter.stop()  # or it would not say a second time why it passes over a node
    await karpenter.start()

    async def are_passed_over():
        said = [await karpenter.said_of(node, "DisruptionBlocked") for node in nodes_of(others)]
        return all(any("do-not-disrupt" in message for message in each) for each in said)

    await env.until(are_passed_over, "Karpenter passes over the other nodes")
    assert karpenter.terminating() == []
    assert await env.is_untouched(*others)

    lab.cleaner.frees_claims = True
    await env.wait_ready(3)
    await wait_drained_member(env, karpenter, others)


async def test_an_anchor_holds_the_node_of_a_member_that_tolerates_every_taint(env, karpenter):
    await karpenter.add_pool()
    # Such a member would land on a node before the lab has booted it, so the nodes come first.
    await env.deployment(pod_spec=in_three_zones("web"))
    pods = await database(env, "local", tolerations=[{"operator": "Exists"}])
    await guard_as_proposed(env)
    await karpenter.drift()
    held = await wait_drained_member(env, karpenter, pods)
    anchor = await env.anchor_on(held.node_name)

    async def has_asked_for_long():
        """By its back-off, for longer than the 5 s after which it ends a node that is empty."""
        return (await env.daemon.metrics())['nodeevictor_webhook_answers_total{answer="hold"}'] > 8

    await env.until(has_asked_for_long, "Karpenter keeps asking for the anchor")
    assert (await env.wait_reason(held.node_name, "NoSafeStrategy"))["drainer"] == "karpenter"
    assert await env.is_untouched(anchor, *pods)
    await assert_instance_is_kept(karpenter, held.node_name)

    # With its toleration, the member's successor would return to the node.
    intolerant = {"spec": {"template": {"spec": {"tolerations": None}}}}
    await env.kube.patch(STATEFUL_SETS.path(env.namespace, "db"), intolerant)
    await env.apply_policy(strategy="Rebuild")
    await karpenter.wait_ended(held.node_name)
