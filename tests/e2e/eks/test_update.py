"""The method Update: each attempt starts once, and none forces."""

import pytest

from nodeevictor.lab import workloads
from nodeevictor.lab.aws import Fault
from nodeevictor.lab.aws.eks import CLUSTER, VERSION
from nodeevictor.platforms.contract import PlatformError, UpdateOutcome
from nodeevictor.platforms.eks.aws import call_aws


async def ended(site, attempt):
    platform = site.platform(method="Update")
    update_id = (await platform.update(attempt, "")).id

    async def outcome():
        update = await platform.update(attempt, update_id)
        return update.outcome is not UpdateOutcome.RUNNING and update

    return await site.lab.until(outcome, "the update ends")


async def test_an_attempt_times_out_at_a_hold_and_the_next_succeeds(site, lab, namespace):
    await lab.apply(workloads.deployment("web", namespace, 3))
    await lab.wait_ready(namespace, 3)
    await lab.apply(workloads.budget("web", namespace, {"app": "web"}, maxUnavailable=0))
    site.drainer.deadline = 1
    first = await ended(site, 1)
    assert first.outcome is UpdateOutcome.TIMED_OUT
    assert await ended(site, 1) == first  # as for a leader that died before it stored the ID

    await lab.apply(workloads.budget("web", namespace, {"app": "web"}, maxUnavailable=1))
    site.drainer.deadline = 60
    assert (await ended(site, 2)).outcome is UpdateOutcome.SUCCEEDED
    assert (len(site.old.updates), site.old.description["version"]) == (2, VERSION)
    assert not site.old.machines.nodes.keys() & set(site.old_nodes)


async def test_an_attempt_is_found_again_by_its_token_or_else_by_the_list(site):
    for number in range(3):  # more than a page
        site.old.updates[f"old-{number}"] = {"id": f"old-{number}", "status": "Successful"}
    site.eks.may_proceed.clear()
    site.front.inject(Fault.LOST_ANSWER, "UpdateNodegroupVersion")
    started = await site.platform(method="Update").update(1, "")
    site.eks.tokens.clear()
    assert await site.platform(method="Update").update(1, "") == started
    assert (started.outcome, len(site.old.updates)) == (UpdateOutcome.RUNNING, 4)

    site.old.updates[started.id]["params"] = [{"type": "MaxSize", "value": "9"}]  # someone else's
    with pytest.raises(PlatformError, match="ResourceInUseException"):
        await site.platform(method="Update").update(1, "")


@pytest.mark.parametrize(
    ("action", "more", "refusal"),
    [
        ("eks:UpdateNodegroupVersion", {"force": True}, "refuses force"),
        ("eks:CreateNodegroup", {"subnets": [], "nodeRole": "r", "amiType": "BSD"}, "no AMITypes"),
    ],
)
async def test_the_lab_refuses_force_and_what_the_model_forbids(site, action, more, refusal):
    with pytest.raises(PlatformError, match=refusal):
        await call_aws(action, {"clusterName": CLUSTER, "nodegroupName": "pool"} | more)
    assert not site.old.updates
