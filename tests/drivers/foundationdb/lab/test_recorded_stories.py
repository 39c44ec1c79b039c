"""The model is put through each recorded story, and must say what the real server said."""

import gzip
import inspect
import json

import pytest

from tests.drivers.foundationdb.lab.stage import RECORDED, Stage

# A recorded status took up to 12 s to arrive, and is stamped with its arrival.
LEEWAY = 13

FIRST_TEAMS = [(14502, 14521), (14501, 14511)]
LATER_TEAMS = [(14502, 14521), (14501, 14521)]
LAST_TEAMS = [(14531, 14511), (14511, 14521)]


def does(action, *arguments):
    return lambda stage: getattr(stage, action)(*arguments)


def restart_two_logs(stage):
    stage.start("log-1")
    stage.start("log-2")


# Who held each shard as the story began, and what to do at each event that is not an fdbcli call.
STORIES = {
    "maintenance": (FIRST_TEAMS, [does("kill", "storage-2"), does("start", "storage-2")]),
    "storage-stops": (FIRST_TEAMS, [does("kill", "storage-2"), does("start", "storage-2")]),
    "disk-replaced": (LATER_TEAMS, [does("replace_disk", "storage-4")]),
    "failure-outside-maintenance": (
        LATER_TEAMS,
        [does("kill", "storage-3"), does("start", "storage-3")],
    ),
    "ignore-storage-failures": ([(14501, 14511), (14531, 14511)], []),
    "exclusion": ([(14501, 14511), (14501, 14511)], [does("kill", "storage-1")]),
    "log-stops": (LAST_TEAMS, [does("kill", "log-1"), does("start", "log-1")]),
    "quorum-lost": (LAST_TEAMS, [does("kill", "log-1", "log-2"), restart_two_logs]),
    "disks-replaced-too-fast": (
        LAST_TEAMS,
        [does("replace_disk", f"storage-{number}") for number in (2, 3, 4)],
    ),
}


def recording(story):
    with gzip.open(RECORDED / f"{story}.jsonl.gz") as file:
        return [json.loads(line) for line in file]


def claims(status, first_ids):
    """What a reader of this status would conclude, topic by topic."""
    client, cluster = status["client"], status["cluster"]
    data = cluster.get("data", {})
    said = {
        "database": client["database_status"],
        "coordinators": client["coordinators"],
        "client messages": [message["name"] for message in client["messages"]],
        "messages": [message["name"] for message in cluster.get("messages", ())],
        "data": data.get("state"),
        "trackers": [(t["state"], t["unhealthy_servers"]) for t in data.get("team_trackers", ())],
        "priority": data.get("moving_data", {}).get("highest_priority"),
        "fault tolerance": cluster.get("fault_tolerance"),
        "maintenance": cluster.get("maintenance_zone"),
        "failures ignored": cluster.get("data_distribution_disabled_for_ss_failures"),
        "exclusions": cluster.get("configuration", {}).get("excluded_servers"),
        "recovery": cluster.get("recovery_state", {}).get("name"),
        "logs": [
            (log["log_fault_tolerance"], sorted(i["healthy"] for i in log["log_interfaces"]))
            for log in cluster.get("logs", ())
        ],
    }
    for process in cluster.get("processes", {}).values():
        address = process["address"]
        storage = [role for role in process["roles"] if role["role"] == "storage"]
        said[address] = {
            "group": process.get("locality", {}).get("instance_id"),
            "excluded": process.get("excluded"),
            "under maintenance": process.get("under_maintenance"),
            "storage": [
                {
                    "same id": first_ids.setdefault(address, role["id"]) == role["id"],
                    "figures": "stored_bytes" in role and "data_lag" in role,
                }
                for role in storage
            ],
        }
    return said


async def replay(story):
    """The real server's claims and the model's, each as a list of (time, claims)."""
    teams, actions = STORIES[story]
    lines, actions = recording(story), iter(actions)
    began_with = {
        p["locality"]["instance_id"] for p in lines[0]["status"]["cluster"]["processes"].values()
    }
    stage = Stage(without={"storage-1"} - began_with)
    await stage.configure(*teams)
    if story == "quorum-lost":  # it began just after the end of log-stops
        stage.kill("log-1")
        await stage.wait(30)
        stage.start("log-1")
        await stage.wait(10)
    real_ids, model_ids = {}, {}
    real = [(line["t"], claims(line["status"], real_ids)) for line in lines if "status" in line]
    events = [line for line in lines if "event" in line]
    model = []
    for second in range(int(lines[-1]["t"]) + LEEWAY):
        model.append((second, claims(stage.status(), model_ids)))
        while events and events[0]["t"] < second + 1:
            _, is_call, command = events.pop(0)["event"].partition("fdbcli: ")
            outcome = stage.fdbcli(command) if is_call else next(actions)(stage)
            if inspect.isawaitable(outcome):
                assert (await outcome).exit_code == 0
        await stage.wait(1)
    assert next(actions, None) is None
    return real, model, stage


def unmatched(samples, others):
    """Claims in `samples` that `others` makes at no time nearby."""
    topics = {topic for _, said in (*samples, *others) for topic in said}
    return [
        (time, topic, said.get(topic))
        for time, said in samples
        for topic in sorted(topics)
        if not any(abs(t - time) <= LEEWAY and o.get(topic) == said.get(topic) for t, o in others)
    ]


def test_every_recorded_story_is_replayed():
    assert {path.name for path in RECORDED.glob("*.gz")} == {f"{s}.jsonl.gz" for s in STORIES}


@pytest.mark.parametrize("story", STORIES)
async def test_the_model_says_all_that_the_real_server_said(story):
    real, model, _ = await replay(story)
    assert unmatched(real, model) == []


@pytest.mark.parametrize("story", STORIES)
async def test_the_model_says_nothing_for_long_that_the_real_server_did_not(story):
    real, model, _ = await replay(story)
    witnessed = [(time, said) for time, said in model if any(abs(t - time) <= 3 for t, _ in real)]
    strays = {(time, topic) for time, topic, _ in unmatched(witnessed, real)}
    # Anything briefer can fall between two recorded samples.
    assert [
        (t, topic) for t, topic in strays if all((t + n, topic) in strays for n in range(9))
    ] == []


async def test_the_model_counts_the_loss_that_status_hides():
    _, model, stage = await replay("disks-replaced-too-fast")
    assert dict(model)[8]["data"]["healthy"]  # two disks are wiped, and one shard with them
    assert [shard.copies for shard in stage.database.distributor.shards] == [0, 0]


def fields(value, path=""):
    """Every path in a document with its kind of value. Process IDs and list places are `*`."""
    if isinstance(value, dict):
        keyed_by_id = path.endswith(".processes")
        for key, item in value.items():
            yield from fields(item, f"{path}.{'*' if keyed_by_id else key}")
    elif isinstance(value, list):
        for item in value:
            yield from fields(item, f"{path}.*")
    else:
        yield path, "number" if type(value) in (int, float) else type(value).__name__


async def test_the_model_invents_no_field():
    stage = Stage()
    await stage.configure()
    real = json.loads((RECORDED / "healthy.json").read_text())
    assert set(fields(stage.status())) - set(fields(real)) == set()
