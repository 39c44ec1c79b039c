"""What the driver waits for, at default settings, and the evidence that spares it a wait."""

import pytest

from nodeevictor.model.holds import Phase, Reason
from nodeevictor.model.observation import Health
from nodeevictor.model.snapshot import Storage
from tests.drivers.foundationdb.driver.world import World, under_maintenance


def recover(world):
    world.state["generation"] += 2
    world.state["recovery_state"]["seconds_since_last_recovered"] = 0


def seconds_until_free(world, group="storage-3"):
    began = world.now
    world.read(0)
    while not world.may_start(group) and world.now - began < 400:
        world.read(1)
    return round(world.now - began)


def test_a_new_daemon_waits_until_the_database_would_have_reported_a_loss():
    assert seconds_until_free(World()) == 75


def test_the_next_zone_follows_a_maintenance_with_a_recovery_within_seconds():
    world, stopped = under_maintenance("storage-2")
    del world.state["messages"]  # in mid-recovery a status is unusable
    world.read(5)
    world.state["messages"] = []
    recover(world)
    world.bring_back("storage-2", stopped["storage-2"])
    world.wait(5)
    assert world.step().finish
    world.step()
    assert seconds_until_free(world) == 10


def test_a_recovery_soon_after_the_daemon_started_is_waited_out_in_full():
    world = World()
    world.wait(50)
    recover(world)
    assert seconds_until_free(world) == 120 + 10


@pytest.mark.parametrize("is_read", [False, True])
def test_time_that_nobody_watched_brings_the_long_wait_back(is_read):
    world = World.settled()
    if is_read:
        del world.state["messages"]
        world.wait(200)
        world.state["messages"] = []
    else:
        world.now += 200
    assert seconds_until_free(world) == 75


def test_a_policys_own_settle_applies_to_every_zone():
    world = World(settle=100)
    world.wait(120)
    recover(world)
    assert seconds_until_free(world) == 105


def test_a_server_that_returns_empty_under_a_new_id_holds_though_status_is_healthy():
    world, stopped = under_maintenance("storage-2")
    world.bring_back("storage-2", stopped["storage-2"])
    world.storage_roles("storage-2")[0]["id"] = "new"
    for _ in range(140):
        world.step()
        assert not world.may_start("storage-3")


@pytest.mark.parametrize("omitted", ["its age", "all of it"])
def test_an_unchanged_generation_shows_that_there_was_no_recovery(omitted):
    world = World.settled()
    del world.state["recovery_state"]["seconds_since_last_recovered"]
    if omitted == "all of it":
        del world.state["recovery_state"]
    world.wait(4)
    assert world.may_start("storage-3")

    world.state["generation"] += 2
    world.read()
    assert world.reason("storage-3").phase is Phase.WAITING


@pytest.mark.parametrize(
    ("roles", "lacks", "is_held"),
    [
        ([], "Cannot retrieve all process status information.", False),
        ([], "Unknown cache statistics.", False),
        ([], "Could not retrieve all configuration status information.", True),
        ([{"role": "storage"}], "Cannot retrieve all process status information.", True),
        (None, "Unknown cache statistics.", True),
    ],
)
def test_a_message_holds_only_if_what_it_is_about_matters(roles, lacks, is_held):
    world = World.settled()
    world.state["processes"]["silent"] = {"address": "10.0.0.9:4501", "roles": roles}
    world.state["messages"] = [
        {"name": "unreachable_processes", "unreachable_processes": [{"address": "10.0.0.9:4501"}]},
        {"name": "status_incomplete", "reasons": [{"description": lacks}]},
    ]
    world.read()
    assert world.may_start("storage-3") is not is_held


@pytest.mark.parametrize(
    ("is_named", "restarts", "expected"),
    [(True, False, Health.UP), (False, False, Health.DOWN), (True, True, Health.DOWN)],
)
def test_a_server_that_the_wiggle_replaces_is_no_lost_disk(is_named, restarts, expected):
    world = World.settled()
    (role,) = world.storage_roles("storage-2")
    world.state["storage_wiggler"] = {"wiggle_server_ids": [role["id"]] if is_named else []}
    world.read()
    world.state["storage_wiggler"], role["id"] = {}, "new"
    if restarts:
        world.processes("storage-2")[0]["uptime_seconds"] = -1
    world.wait(20)
    assert world.health("storage-2") is expected


def outdated(condition, **options):
    world = World.settled(storage=Storage.NETWORK)
    world.entries["log-3"]["processGroupConditions"] = [{"type": condition}]
    world.spec["automationOptions"] = options
    return world


def test_the_wait_for_the_operators_bounce_says_when_it_ends():
    world = outdated("IncorrectCommandLine")
    for process in world.state["processes"].values():
        process["uptime_seconds"] = 5000
    world.state["recovery_state"]["seconds_since_last_recovered"] = 200
    world.read(0)
    hold = world.hold("storage-2")
    assert hold.until == pytest.approx(world.now + 415, abs=15)
    assert "at about 2027-01-15T08:08:30Z" in hold.message


@pytest.mark.parametrize(
    ("condition", "options", "setting"),
    [
        ("IncorrectCommandLine", {"killProcesses": False}, "killProcesses: false"),
        ("IncorrectPodSpec", {"deletionMode": "None"}, "deletionMode: None"),
    ],
)
def test_an_update_that_the_operator_may_not_make_is_a_stall(condition, options, setting):
    hold = outdated(condition, **options).read().degraded
    assert hold.reason is Reason.STALLED
    assert setting in hold.cause
    assert outdated(condition).read().degraded.reason is Reason.UNHEALTHY
