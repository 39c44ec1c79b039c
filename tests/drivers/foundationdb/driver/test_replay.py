"""Each recording of a real server, through the driver's judgement and the planner.

Every pod stays Running throughout, so Kubernetes gives no hint.
"""

import math

import pytest

from nodeevictor.model.holds import Reason
from nodeevictor.model.observation import Health
from nodeevictor.model.snapshot import Storage
from tests.drivers.foundationdb.driver.world import RECORDED, STAMP, World, lean, story
from tests.support.observations import released

ZONES = {"zone-a": "storage-4", "zone-b": "storage-2", "zone-c": "storage-3"}
EVERY_ZONE = ""
# (the damaged zone, from, until it is whole again), taken from each story's events and status.
DAMAGE = {
    "maintenance": [("zone-b", 6.5, 103.5), (EVERY_ZONE, 0.8, 114.1)],
    "storage-stops": [("zone-b", 0.2, 81.6)],
    "disk-replaced": [("zone-a", 0.3, 62.2)],
    "failure-outside-maintenance": [("zone-c", 0.8, 89.0), (EVERY_ZONE, 0.4, 78.8)],
    "ignore-storage-failures": [(EVERY_ZONE, 0.5, 6.7)],
    "exclusion": [("zone-a", 0.7, 14.3)],
    "log-stops": [("zone-a", 0.3, 34.5)],
    "quorum-lost": [(EVERY_ZONE, 0.4, 43.9)],
    "disks-replaced-too-fast": [("zone-b", 0.3, math.inf), (EVERY_ZONE, 4.6, math.inf)],
}


def samples(name):
    return [(line["t"], line["status"]) for line in story(name) if "status" in line]


def start(name, **options):
    world = World(samples(name)[0][1], **options)
    world.wait(200)
    return world


def replay(world, name, *, hide_recoveries=False):
    """Yields each sample's time, once it has been read."""
    previous = 0
    for t, status in samples(name):
        world.status = lean(status)
        if hide_recoveries and "recovery_state" in world.state:
            world.state["recovery_state"]["seconds_since_last_recovered"] = 1000
        world.now += t - previous
        world.read(0)
        previous = t
        yield t


def test_every_story_is_replayed():
    assert {path.name.split(".")[0] for path in RECORDED.glob("*.gz")} == DAMAGE.keys()


@pytest.mark.parametrize(
    ("name", "storage"),
    [
        (name, storage)
        for name in DAMAGE
        for storage in (Storage.LOCAL, Storage.NETWORK)
        if (name, storage) != ("exclusion", Storage.LOCAL)  # exclusions run side by side
    ],
)
def test_no_zone_is_safe_while_another_is_damaged(name, storage):
    # With no `settle` and no recent recovery, only the evidence itself can hold.
    world = start(name, storage=storage, settle=0)
    checked = 0
    for t in replay(world, name, hide_recoveries=True):
        for damaged, since, until in DAMAGE[name]:
            for zone, group in ZONES.items():
                if since < t < until and zone != damaged:
                    assert not world.may_start(group), f"{zone} at {t} s"
                    checked += 1
    assert checked


@pytest.mark.parametrize("name", DAMAGE)
def test_every_zone_is_safe_again_only_if_the_database_recovered(name):
    world = start(name, storage=Storage.NETWORK)
    list(replay(world, name))
    if name == "log-stops":  # it ends in mid-recovery, and the next story shows the same cluster
        world.status = lean(samples("quorum-lost")[-1][1])
    world.wait(260)
    recovered = name != "disks-replaced-too-fast"
    assert [world.may_start(group) for group in ZONES.values()] == [recovered] * 3


def test_a_dead_server_counts_until_150_s_have_passed():
    world = start("storage-stops")
    seen = {t: world.health("storage-2") for t in replay(world, "storage-stops")}
    assert {health for t, health in seen.items() if 1 < t < 156} == {Health.DOWN}
    assert {health for t, health in seen.items() if 157 < t < 182} == {Health.DRAINED}
    assert seen[202.5] is Health.UP


def test_a_wiped_disk_counts_even_after_its_new_server_is_recruited():
    world = start("disk-replaced")
    assert {world.health("storage-4") for t in replay(world, "disk-replaced") if t > 1} == {
        Health.DOWN
    }


def test_a_wiped_disk_is_caught_by_a_daemon_that_never_saw_it_whole():
    world = start("disk-replaced", settle=0)
    for t in replay(world, "disk-replaced"):
        if 9 < t < 60:
            world.restart_daemon()
            world.read()
            assert world.reason("storage-2") is Reason.MEMBER_DOWN


def test_a_group_with_a_role_is_not_evacuated_whatever_the_operator_says():
    world = start("exclusion")
    world.mark("storage-1", exclusionTimestamp=STAMP)
    seen = {t: world.health("storage-1") for t in replay(world, "exclusion")}
    assert {health for t, health in seen.items() if t < 14} == {Health.DOWN}
    assert {health for t, health in seen.items() if t > 14} == {Health.DRAINED}


@pytest.mark.parametrize("name", DAMAGE)
def test_no_group_is_evacuated_while_any_process_shows_its_role(name):
    world = start(name)
    owners = {role["id"]: g for g in world.entries for role in world.storage_roles(g)}
    for group in world.entries:
        world.mark(group, exclusionTimestamp=STAMP)
    checked = 0
    for t in replay(world, name):
        for process in world.state.get("processes", {}).values():
            for role in process["roles"]:
                group = process.get("locality", {}).get("instance_id") or owners.get(role.get("id"))
                if group and not world.observation.blocker:
                    assert world.health(group) is not Health.DRAINED, f"{group} at {t} s"
                    checked += 1
    assert checked


def test_the_recorded_maintenance_is_seen_through_to_its_end():
    world = start("maintenance", storage=Storage.NETWORK)
    world.drain("storage-2")
    assert world.evicted_within(2) == {"storage-2"}
    world.add_pod("storage-2", "spare-zone-b")
    for t in replay(world, "maintenance"):
        if t > 10 and world.step().finish:
            break
    assert t == 103.5
    assert world.observation.status(released(world.drain_state.moves[0])).hold is None
