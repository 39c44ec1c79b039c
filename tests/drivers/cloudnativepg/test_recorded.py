"""The driver's judgement of what the real operator 1.30 and PostgreSQL 18 showed."""

import json

import msgspec
import pytest

from nodeevictor.drivers.cloudnativepg import instance
from nodeevictor.drivers.cloudnativepg.membership import list_members, pod_selector_of
from nodeevictor.drivers.cloudnativepg.observation import evaluate
from nodeevictor.drivers.cloudnativepg.resource import Cluster
from nodeevictor.drivers.common.contract import why_not_running
from nodeevictor.drivers.common.membership import claims_in
from nodeevictor.kube.objects import Named, Pod
from nodeevictor.model.drain_state import Move, Stage, Strategy
from nodeevictor.model.holds import Reason
from nodeevictor.model.observation import Health
from nodeevictor.model.plan import Prepare
from tests.drivers.cloudnativepg.recording import NAME, RECORDED
from tests.support.observations import released


def recorded(name):
    """pg-1 is the primary, until the switchover."""
    return json.loads(RECORDED.read_text())[name]


def members_of(scene):
    pods = filter(pod_selector_of(NAME).includes, msgspec.convert(scene["pods"], list[Pod]))
    claims = msgspec.convert(scene["claims"], list[Named])
    return list_members(list(pods), claims, scene["cluster"]["spec"]["instances"])


def read(scene):
    def answer(name, pod):
        code, body = scene["answers"].get(name) or (0, None)
        why = why_not_running(pod) or ("" if code == 200 else "does not answer")
        return why or msgspec.convert(body, instance.Status)

    members, cluster = members_of(scene), msgspec.convert(scene["cluster"], Cluster)
    answers = {name: answer(name, each.pod) for name, each in members.by_id.items()}
    return evaluate(cluster, members, answers, max_lag=1024 * 1024, taken_at=0)


def move(member, strategy=Strategy.REBUILD):
    where = {"node": "n", "node_uid": "", "zone": "a", "pod": member, "pod_uid": "old"}
    return Move(member=member, strategy=strategy, started_at=0, stage=Stage.PREPARING, **where)


def down(observation):
    return {n: each.detail for n, each in observation.members.items() if each.health is Health.DOWN}


def without(scene, *names):
    for kind in ("pods", "claims"):
        scene[kind] = [
            each for each in scene[kind] if not each["metadata"]["name"].startswith(names)
        ]
    return scene


def test_a_healthy_cluster_spares_one_instance_and_the_primary_hands_over_first():
    observation = read(recorded("healthy"))
    assert (down(observation), observation.blocker) == ({}, None)
    assert observation.check([move("pg-2")], []) is None
    assert observation.check([move("pg-2")], [move("pg-3")]).reason is Reason.TOO_FEW_COPIES
    assert observation.status(move("pg-2"), ["pg-3"]).hold is None
    assert observation.status(move("pg-1"), ["pg-3"]).hold.reason is Reason.MOVING_LEADER
    assert observation.needs_prepare(Prepare((move("pg-1"),), ("pg-3",)))
    assert not observation.needs_prepare(Prepare((move("pg-2"),), ("pg-3",)))


@pytest.mark.parametrize(
    ("name", "detail"),
    [
        ("not streaming", "is not streaming from the primary"),
        ("replay paused", "has paused its replay"),
    ],
)
def test_a_replica_that_is_ready_and_behind_is_no_copy_and_no_successor(name, detail):
    scene = recorded(name)
    assert members_of(scene).by_id["pg-2"].pod.is_ready
    assert scene["cluster"]["status"]["readyInstances"] == 3
    observation = read(scene)
    assert down(observation) == {"pg-2": detail}
    assert observation.check([move("pg-3")], []).reason is Reason.TOO_FEW_COPIES
    assert observation.status(move("pg-1"), ["pg-2"]).hold.reason is Reason.NO_SUCCESSOR


def test_a_replica_that_streams_is_judged_by_its_replay():
    scene = recorded("replay paused")
    scene["answers"]["pg-2"][1]["replayPaused"] = False
    assert "MiB behind in replay" in down(read(scene))["pg-2"]


def test_a_fenced_instance_answers_with_success_and_is_down():
    scene = recorded("fenced")
    assert scene["answers"]["pg-3"][0] == 200
    assert down(read(scene)) == {"pg-3": "is fenced or restarting"}


def test_nobody_leaves_during_the_operators_own_switchover():
    observation = read(recorded("switching over"))
    for name in ("pg-1", "pg-2", "pg-3"):
        assert observation.check([move(name)], []).reason is Reason.MOVING_LEADER
    assert not observation.needs_prepare(Prepare((move("pg-1"),), ("pg-2", "pg-3")))


def test_a_replica_that_still_reports_the_old_timeline_is_up():
    scene = recorded("after a switchover")
    assert len({body["timeLineID"] for _, body in scene["answers"].values()}) == 2
    assert down(read(scene)) == {}


def test_an_instance_that_a_ready_job_is_copying_has_its_claims_and_is_down():
    scene = recorded("joining")
    assert sum(pod.is_ready for pod in msgspec.convert(scene["pods"], list[Pod])) == 3
    joining, whole = (members_of(s).by_id["pg-1"] for s in (scene, recorded("healthy")))
    assert (joining.pod, claims_in(joining.volumes)) == (None, ["pg-1", "pg-1-wal"])
    assert joining.volumes == whole.volumes
    observation = read(scene)
    assert list(down(observation)) == ["pg-1"]
    assert observation.status(released(move("pg-1"))).hold.reason is Reason.RECOVERING
    assert observation.check([move("pg-2")], []).reason is Reason.TOO_FEW_COPIES


def test_a_rebuild_is_not_over_because_the_instance_has_vanished():
    observation = read(without(recorded("healthy"), "pg-3"))
    assert observation.unnamed_missing == 1
    assert observation.status(released(move("pg-3"))).hold.reason is Reason.RECOVERING
    assert observation.check([move("pg-2")], []).reason is Reason.TOO_FEW_COPIES
    # Before 1.30 its successor has another name.
    assert read(recorded("healthy")).status(released(move("pg-0"))).hold is None


def test_a_claim_that_was_detached_or_deleted_is_no_instance():
    scene = recorded("joining")
    data, wal = (c["metadata"] for c in scene["claims"] if c["metadata"]["name"].startswith("pg-1"))
    data["ownerReferences"], wal["deletionTimestamp"] = [], "2026-01-01T00:00:00Z"
    assert list(members_of(scene).by_id) == ["pg-2", "pg-3"]


@pytest.mark.parametrize(
    ("name", "changes", "words"),
    [
        ("pg-2", {"systemID": "1"}, "does not hold the primary's database"),
        ("pg-2", {"replayLsn": "soon"}, "has an unknown lag"),
        ("pg-2", {"isPgRewindRunning": True}, "is being rewound"),
        ("pg-2", {"isWalReceiverActive": False}, "is not streaming"),
        ("pg-1", {"replicationInfo": []}, "is not streaming"),
        ("pg-2", {"isPrimary": True, "currentLsn": "0/1"}, "each run as the primary"),
        ("pg-1", {"isPrimary": False}, "does not run as one"),
        ("pg-1", {"mightBeUnavailable": True}, "is fenced or restarting"),
    ],
)
def test_one_doubtful_field_holds_the_other_replica(name, changes, words):
    scene = recorded("healthy")
    scene["answers"][name][1] |= changes
    observation = read(scene)
    assert observation.check([move("pg-3")], [])
    assert words in (
        observation.blocker.cause if observation.blocker else down(observation)["pg-2"]
    )


@pytest.mark.parametrize(
    ("durability", "reason"), [("required", Reason.LAST_COPY), ("preferred", None)]
)
def test_a_standby_that_writes_need_stays(durability, reason):
    scene = recorded("healthy")
    scene["cluster"]["spec"].setdefault("postgresql", {})["synchronous"] = {
        "number": 2,
        "dataDurability": durability,
    }
    hold = read(scene).check([move("pg-2", Strategy.MAINTENANCE)], [])
    assert (hold and hold.reason) is reason


def test_the_synchronous_standby_takes_over():
    scene = recorded("healthy")
    for sender in scene["answers"]["pg-1"][1]["replicationInfo"]:
        sender["syncState"] = "sync" if sender["applicationName"] == "pg-3" else "potential"
    assert read(scene).status(move("pg-1"), ["pg-2", "pg-3"]).hold.cause.endswith("to pg-3")


def test_a_single_instance_may_restart_and_never_loses_its_disk():
    scene = without(recorded("healthy"), "pg-2", "pg-3")
    scene["cluster"]["spec"]["instances"] = 1
    for state in (scene, scene | {"pods": []}):
        assert read(state).check([move("pg-1", Strategy.MAINTENANCE)], []) is None
        assert read(state).check([move("pg-1")], []).reason is Reason.LAST_COPY


def test_a_window_that_discards_claims_is_warned_of_and_holds_a_single_instance():
    scene = recorded("healthy")
    scene["cluster"]["spec"]["nodeMaintenanceWindow"] = {"inProgress": True, "reusePVC": False}
    assert "deletes the claims" in read(scene).warnings[0]
    scene["cluster"]["spec"]["instances"] = 1
    assert read(without(scene, "pg-2", "pg-3")).blocker.reason is Reason.LAST_COPY


def test_a_replica_cluster_and_a_hibernated_one_are_held_with_the_cause():
    scene = recorded("healthy")
    scene["cluster"]["spec"]["replica"] = {"primary": "pg", "source": "other"}
    assert read(scene).blocker is None
    scene["cluster"]["metadata"]["annotations"] = {"cnpg.io/hibernation": "on"}
    assert "is hibernated" in read(scene).blocker.cause
    scene["cluster"]["spec"]["replica"]["primary"] = "other"
    assert "is a replica cluster" in read(scene).blocker.cause
