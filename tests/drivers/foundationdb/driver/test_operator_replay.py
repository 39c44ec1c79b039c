"""Each recording of the real operator, through the driver's judgement."""

import pytest

from nodeevictor.model.drain_state import Move, Stage, Strategy
from nodeevictor.model.holds import Phase, Reason
from nodeevictor.model.observation import Health
from tests.drivers.foundationdb.driver.world import RECORDED, World, lean, story

STORIES = sorted(path.name.split(".")[0] for path in (RECORDED / "operator").iterdir())


def replay(world, lines):
    """Yields after each line of a recording of the real operator has been read."""
    for line in lines:
        world.status, world.spec = lean(line["status"]), line["cluster"]["spec"]
        world.spec = {**world.spec, "version": "7.3.80"}  # the one that the world says is running
        entries = line["cluster"]["status"]["processGroups"]
        world.entries = {each["processGroupID"]: each for each in entries}
        world.pods = {pod["metadata"]["name"]: pod for pod in line["pods"]}
        world.now = line["t"]
        world.read(0)
        yield line


@pytest.mark.parametrize(
    ("name", "group"),
    [
        ("exclusion-storage-and-log", "storage-40640"),
        ("exclusion-storage-and-log", "log-9868"),
        ("exclusion-with-stateless-eviction", "storage-60379"),
        ("exclusion-with-stateless-eviction", "log-42597"),
        ("exclusion-confirm-and-include", "storage-39469"),
    ],
)
def test_a_real_exclusion_ends_as_soon_as_the_operator_confirms_it(name, group):
    world, seen = World(), set()
    for _ in replay(world, story(f"operator/{name}")):
        if (entry := world.entries.get(group)) and not world.observation.blocker:
            seen.add(("exclusionTimestamp" in entry, world.health(group) is Health.DRAINED))
    assert seen == {(False, False), (True, True)}


def test_a_daemon_that_starts_after_a_real_exclusion_finishes_on_the_proof():
    world, recorded = World(), story("operator/exclusion-storage-and-log")
    lines = [line for line in recorded if "exclusionTimestamp" in str(line["cluster"])]
    assert {world.health("storage-40640") for _ in replay(world, lines)} == {Health.DOWN}
    world.wait(150)
    assert world.health("storage-40640") is Health.DRAINED


def watching(name):
    """A daemon that has read the story's first status for a while, and the story."""
    world, lines = World(), story(f"operator/{name}")
    for _ in replay(world, [{**lines[0], "t": lines[0]["t"] - ago} for ago in (300, 200, 100, 1)]):
        pass
    return world, lines


def move_of(world, group, stage):
    status, pod = world.observation.members[group], world.pods[f"orders-{group}"]
    node = pod["spec"]["nodeName"]
    return Move(
        member=group,
        pod=pod["metadata"]["name"],
        pod_uid=status.pod_uid,
        node=node,
        node_uid=node,
        zone=status.zone,
        strategy=Strategy.MAINTENANCE,
        started_at=world.now,
        stage=stage,
        driver_data=status.driver_data,
    )


def storage_in(world, zone):
    members = world.observation.members
    return next(n for n, each in members.items() if each.zone == zone and "storage" in n)


def test_the_recorded_collapse_of_zones_is_refused_beforehand():
    world, lines = watching("maintenance-zones-collapse")
    world.nodes = {}
    for pod in lines[0]["pods"]:
        world.add_node(pod["spec"]["nodeName"], "a")
    move = move_of(world, storage_in(world, "one-old-1"), Stage.PREPARING)
    assert world.read().check([move], []).reason is Reason.NO_CAPACITY
    world.add_node("spare", "a")
    assert world.read().check([move], []) is None


def test_the_member_of_the_recorded_collapse_is_never_back():
    world, lines = watching("maintenance-zones-collapse")
    move = move_of(world, storage_in(world, "one-old-1"), Stage.RELEASED)
    holds = [world.observation.status(move).hold for _ in replay(world, lines)]
    assert all(holds)
    assert holds[-1].reason is world.observation.degraded.reason is Reason.NO_ROOM


def test_a_real_maintenance_frees_the_next_zone_once_the_data_is_reported_whole():
    world, lines = watching("maintenance-split-tls")
    move, seen = move_of(world, storage_in(world, "net-old-2"), Stage.RELEASED), {}
    for line in replay(world, lines):
        observation = world.observation
        is_free = not (observation.status(move).hold or observation.degraded)
        seen[round(line["t"] - lines[0]["t"])] = is_free
    assert [second for second, is_free in seen.items() if is_free] == [76]


@pytest.mark.parametrize("name", [name for name in STORIES if name.startswith("exclusion")])
def test_a_clean_exclusion_never_blocks_and_no_group_with_a_role_is_drained(name):
    world, lines = watching(name)
    for _ in replay(world, lines):
        observation = world.observation
        hold = observation.blocker or observation.degraded
        assert not hold or hold.reason.phase is not Phase.BLOCKED
        for group, status in observation.members.items():
            has_a_role = any(process["roles"] for process in world.processes(group))
            assert not (has_a_role and status.health is Health.DRAINED)


def test_removed_groups_that_linger_in_the_cr_are_no_members():
    world, _ = watching("exclusion-with-stateless-eviction")
    assert world.entries.keys() - world.roster.by_id.keys() == {"log-9868", "storage-40640"}
    assert world.observation.size == len(world.roster.by_id)
