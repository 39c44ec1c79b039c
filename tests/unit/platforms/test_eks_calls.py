"""Real botocore against the lab's front, with no cluster: retries, the fence and bad settings."""

import asyncio
import subprocess
import sys
import time

import pytest

from nodeevictor.kube.errors import ConflictError
from nodeevictor.kube.fence import write_only_while
from nodeevictor.lab.aws import Fault, Front, RefusalError
from nodeevictor.lab.errors import LabError
from nodeevictor.platforms.contract import PlatformError
from nodeevictor.platforms.eks.aws import call_aws
from tests.support.aws import point_botocore_at

GROUP = {"clusterName": "lab", "nodegroupName": "db"}
READ, WRITE = "eks:DescribeNodegroup", "eks:DeleteNodegroup"


@pytest.fixture
async def front(monkeypatch):
    operations = dict.fromkeys((READ, WRITE), lambda request: {"nodegroup": request})
    async with Front(operations) as front:
        point_botocore_at(front, monkeypatch)
        yield front


async def test_a_call_survives_throttling_and_a_lost_answer_and_leaves_the_loop_free(front):
    front.inject(Fault.THROTTLE, "DescribeNodegroup")
    front.inject(Fault.LOST_ANSWER, "DeleteNodegroup")
    # The front shares this loop, so a call that blocked it would get no answer.
    answers = await asyncio.gather(call_aws(READ, GROUP), call_aws(WRITE, GROUP))
    assert [each["nodegroup"] for each in answers] == [GROUP, GROUP]
    assert front.struck.total() == len(front.requests("DeleteNodegroup")) == 2


async def test_a_replica_that_stops_leading_sends_no_retry_of_a_write_and_still_reads(front):
    async def lead_until_throttled():
        write_only_while(lambda: not front.struck)
        with pytest.raises(ConflictError, match="does not lead"):
            await call_aws(WRITE, GROUP)
        await call_aws(READ, GROUP)

    front.inject(Fault.THROTTLE, "DeleteNodegroup")
    await asyncio.create_task(lead_until_throttled())
    assert (front.struck.total(), front.calls) == (1, [("DescribeNodegroup", GROUP)])


async def test_a_write_is_not_sent_once_its_check_is_stale(front):
    with pytest.raises(PlatformError, match="while its check was fresh"):
        await call_aws(WRITE, GROUP, send_by=time.monotonic())
    assert front.calls == []


@pytest.mark.parametrize(
    ("setting", "value", "cause"),
    [
        ("AWS_ACCESS_KEY_ID", None, "no AWS credentials"),
        ("AWS_ACCESS_KEY_ID", "another", "eks:DescribeNodegroup failed .* grant what"),
        ("AWS_DEFAULT_REGION", "no region", "no region"),
        ("AWS_ENDPOINT_URL_EKS", "no url", "Invalid endpoint"),
    ],
)
async def test_a_wrong_setting_is_named(front, monkeypatch, setting, value, cause):
    monkeypatch.setenv(setting, value or "")
    with pytest.raises(PlatformError, match=cause) as failure:
        await call_aws(READ, GROUP)
    assert front.environment["AWS_SECRET_ACCESS_KEY"] not in str(failure.value)


async def test_without_botocore_a_call_names_the_extra(front, monkeypatch):
    monkeypatch.setitem(sys.modules, "botocore", None)
    with pytest.raises(PlatformError, match=r"nodeevictor\[eks\]"):
        await call_aws(READ, GROUP)


def test_the_platforms_do_not_import_botocore():
    check = "import sys, nodeevictor.platforms.registry; sys.exit('botocore' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


def no_such_error(_):
    raise RefusalError("ResourceInUseException", "which a read cannot give")


@pytest.mark.parametrize(
    ("operation", "mistake"),
    [(lambda _: {"nodegroup": {"status": "READY"}}, "READY"), (no_such_error, "has no error")],
)
async def test_the_front_fails_when_its_own_answer_breaks_the_model(
    monkeypatch, operation, mistake
):
    front = await Front({READ: operation}).__aenter__()
    point_botocore_at(front, monkeypatch)
    front.inject(Fault.LOST_ANSWER, "DescribeNodegroup")
    front.inject(Fault.DENY, "DescribeNodegroup")  # which ends botocore's retries
    with pytest.raises(PlatformError, match="AccessDenied"):
        await call_aws(READ, GROUP)
    with pytest.raises(LabError, match=mistake):
        await front.__aexit__()
