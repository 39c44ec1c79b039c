"""The driver, in front of loopback servers that replay what real etcd 3.4 answered."""

import contextlib
import json
import time

import msgspec
import pytest
from aiohttp import web

from nodeevictor.drivers.common.access import Secret
from nodeevictor.drivers.common.contract import DriverContext, DriverError
from nodeevictor.drivers.common.volumes import data_volumes
from nodeevictor.drivers.etcd import DRIVER, gateway
from nodeevictor.drivers.etcd.driver import LAYOUT
from nodeevictor.kube.objects import Pod, PodSpec
from nodeevictor.model.drain_state import Move, Stage, Strategy
from nodeevictor.model.holds import Reason
from nodeevictor.model.observation import Health
from nodeevictor.model.plan import Prepare
from tests.drivers.etcd.recording import PODS, RECORDED

STATUS, TRANSFER = "/v3/maintenance/status", "/v3/maintenance/transfer-leadership"


def recorded(scene):
    """By pod and path, the answer. etcd-0 leads."""
    return json.loads(RECORDED.read_text())[scene]


@contextlib.asynccontextmanager
async def replaying(answers, pods=PODS, **section):
    """Gives the driver, its members, and the list of the transfers that it orders."""
    addresses, transfers = {f"127.0.9.{n + 1}": pod for n, pod in enumerate(pods)}, []

    async def answer(request):
        pod = addresses[request.transport.get_extra_info("sockname")[0]]
        assert request.method == "POST"
        if request.path == TRANSFER:
            transfers.append((pod, await request.json()))
            return web.json_response({})
        code, body = answers.get(pod, {}).get(request.path) or (504, "no answer was recorded")
        return web.json_response(body, status=code)

    runner, port = web.ServerRunner(web.Server(answer)), 0
    await runner.setup()
    try:
        for address in addresses:
            await web.TCPSite(runner, address, port).start()
            port = runner.addresses[0][1]
        spec = DRIVER.spec.model_validate({"matchLabels": {"app": "etcd"}, "port": port} | section)
        driver = DRIVER.build(spec, DriverContext(None, "db", time.time, list))
        listed = [
            {
                "metadata": {"name": name, "uid": name},
                "spec": {"nodeName": "n"},
                "status": {"phase": "Running", "podIP": address},
            }
            for address, name in addresses.items()
        ]
        yield driver, driver.members(msgspec.convert(listed, list[Pod]), {}), transfers
    finally:
        await runner.cleanup()


async def read(answers, pods=PODS, **section):
    async with replaying(answers, pods, **section) as (driver, members, _):
        return await driver.read(members, (), time.time())


def move(member, strategy=Strategy.MAINTENANCE):
    places = {"node": "n", "node_uid": "", "zone": "a", "pod": member, "pod_uid": member}
    return Move(member=member, strategy=strategy, started_at=0, stage=Stage.PREPARING, **places)


def down(observation):
    return {n: m.detail for n, m in observation.members.items() if m.health is not Health.UP}


async def test_a_healthy_cluster_can_spare_one_member_and_no_more():
    observation = await read(recorded("healthy"))
    assert (down(observation), observation.blocker, observation.degraded) == ({}, None, None)
    assert [name for name, each in observation.members.items() if each.leader] == ["etcd-0"]
    assert observation.check([move("etcd-1")], []) is None
    assert observation.check([move("etcd-1")], [move("etcd-2")]).reason is Reason.TOO_FEW_COPIES
    assert observation.check([move("etcd-1"), move("etcd-2")], []).reason is Reason.CROWDED_NODE


async def test_a_disk_may_be_lost_only_if_the_policy_says_that_a_member_rejoins():
    rebuild = [move("etcd-1", Strategy.REBUILD)]
    hold = (await read(recorded("healthy"))).check(rebuild, [])
    assert (hold.reason, "rejoinsWhenEmpty" in hold.remedy) == (Reason.NO_SAFE_STRATEGY, True)
    assert (await read(recorded("healthy"), rejoinsWhenEmpty=True)).check(rebuild, []) is None


async def test_the_only_member_may_restart_and_never_lose_its_disk():
    observation = await read(recorded("another cluster"), ["other"], rejoinsWhenEmpty=True)
    assert observation.check([move("other")], []) is None
    assert observation.status(move("other")).hold is None
    assert (
        observation.check([move("other", Strategy.REBUILD)], []).reason is Reason.NO_SAFE_STRATEGY
    )


async def test_with_one_member_down_only_that_one_may_go():
    observation = await read(recorded("one down"))
    assert (list(down(observation)), observation.degraded) == (["etcd-2"], None)
    assert observation.check([move("etcd-1")], []).reason is Reason.TOO_FEW_COPIES
    assert observation.check([move("etcd-2")], []) is None


@pytest.mark.parametrize(
    ("scene", "cause"),
    [
        ("quorum just lost", "in step with a quorum"),
        ("no leader", "no leader"),
        ("alarm", "NOSPACE"),
    ],
)
async def test_a_cluster_that_cannot_write_holds_every_member(scene, cause):
    blocker = (await read(recorded(scene))).blocker
    assert (blocker.reason, cause in blocker.cause) == (Reason.UNHEALTHY, True)


async def test_a_member_that_claims_a_leader_and_commits_nothing_is_down():
    answers = recorded("healthy")
    answers["etcd-2"]["/v3/maintenance/alarm"] = None
    assert list(down(await read(answers))) == ["etcd-2"]


async def test_a_member_that_lags_is_down():
    answers = recorded("healthy")
    for pod in ("etcd-0", "etcd-1"):
        answers[pod][STATUS][1] |= {"raftIndex": "9000", "raftAppliedIndex": "9000"}
    answers["etcd-2"][STATUS][1] |= {"raftAppliedIndex": "1000"}
    assert down(await read(answers)) == {"etcd-2": "is 8000 Raft entries behind"}


async def test_a_learner_is_no_voter_and_no_successor():
    observation = await read(recorded("learner"), (*PODS, "etcd-3"))
    assert "learner" in down(observation)["etcd-3"]
    assert observation.check([move("etcd-1")], [move("etcd-2")]) is not None
    assert observation.status(move("etcd-0"), ["etcd-3"]).hold.reason is Reason.NO_SUCCESSOR


@pytest.mark.parametrize(("scene", "pods"), [("unstarted voter", PODS), ("healthy", PODS[:2])])
async def test_a_listed_member_with_no_pod_counts_against_the_quorum(scene, pods):
    observation = await read(recorded(scene), pods)
    assert down(observation) == {}
    assert "selects no pod" in observation.degraded.cause
    assert observation.check([move("etcd-1")], []).reason is Reason.TOO_FEW_COPIES


async def test_a_pod_that_etcd_no_longer_lists_is_down():
    answers = recorded("healthy")
    listed = answers["etcd-0"]["/v3/cluster/member/list"][1]
    listed["members"] = [each for each in listed["members"] if each["name"] != "etcd-2"]
    observation = await read(answers)
    assert down(observation) == {"etcd-2": "is not in etcd's member list"}
    assert observation.check([move("etcd-1")], []).reason is Reason.TOO_FEW_COPIES


@pytest.mark.parametrize(
    ("scene", "pod", "cause"),
    [("another cluster", "other", "different etcd clusters"), ("healthy", "etcd-1", "same etcd")],
)
async def test_a_pod_that_answers_for_another_cluster_or_member_holds_all(scene, pod, cause):
    answers = recorded("healthy") | {"etcd-2": recorded(scene)[pod]}
    assert cause in (await read(answers)).blocker.cause


@pytest.mark.parametrize(("leaving", "is_moved"), [("etcd-0", True), ("etcd-1", False)])
async def test_only_a_leader_that_leaves_hands_over(leaving, is_moved):
    answers = recorded("healthy")
    async with replaying(answers) as (driver, members, transfers):
        await driver.prepare(Prepare((move(leaving),), ("etcd-2",)), members)
    target = {"targetID": answers["etcd-2"][STATUS][1]["header"]["member_id"]}
    assert transfers == ([("etcd-0", target)] if is_moved else [])


def test_a_secret_with_a_password_is_refused():
    secret = msgspec.convert({"metadata": {"name": "s"}, "data": {"password": b"x"}}, Secret)
    with pytest.raises(DriverError, match="supports only TLS"):
        gateway.credentials_from(secret)


async def test_a_stated_member_that_has_no_pod_and_no_entry_is_missed():
    observation = await read(recorded("another cluster"), ["other"], members=3)
    assert observation.unnamed_missing == 2
    assert observation.check([move("other")], []) is not None


async def test_no_disk_is_given_up_beside_a_member_that_is_away():
    observation = await read(recorded("healthy"), rejoinsWhenEmpty=True)
    hold = observation.check([move("etcd-1", Strategy.REBUILD)], [move("etcd-2")])
    assert "takes no empty member back while etcd-2 is down" in hold.cause


@pytest.mark.parametrize("path", ["/var/etcd", "/etcd"])
def test_an_empty_dir_that_only_a_flag_names_holds_data_beside_a_claim_for_backups(path):
    spec = {
        "volumes": [
            {"name": "scratch", "emptyDir": {}},
            {"name": "backup", "persistentVolumeClaim": {"claimName": "backup"}},
        ],
        "containers": [
            {
                "volumeMounts": [
                    {"name": "scratch", "mountPath": path},
                    {"name": "backup", "mountPath": "/backup"},
                ]
            }
        ],
    }
    assert "scratch" in [v.name for v in data_volumes(msgspec.convert(spec, PodSpec), LAYOUT)]
