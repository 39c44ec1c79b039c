"""A group that drops out of status is held until it was seen empty, or its data is rebuilt."""

import pytest

from nodeevictor.model.holds import Reason
from tests.drivers.foundationdb.driver.world import STAMP, World, excluding


def vanish(world, how):
    if how == "its process dies":
        world.stop("storage-2")
    elif how == "its pod goes":
        world.take_down("storage-2")
    else:
        world.leave_disk("storage-2")


def is_let_go_within(world, seconds):
    for _ in range(seconds // 5):
        world.now += 4
        decision = world.step()
        if decision.evict or decision.drain_state.freed:
            return True
    return False


@pytest.mark.parametrize("how", ["its process dies", "its pod goes", "it leaves the CR"])
@pytest.mark.parametrize("last_seen", ["included", "excluded", "refilled", "by another daemon"])
def test_the_operators_stamp_and_absence_release_nothing_until_the_data_is_rebuilt(how, last_seen):
    world = excluding("storage-2")
    (process,) = world.processes("storage-2")
    as_it_was = dict(process)
    if last_seen != "included":
        world.exclude("storage-2", emptied=last_seen == "refilled")
        world.step()
    if last_seen == "refilled":
        process.update(as_it_was)
    world.mark("storage-2", exclusionTimestamp=STAMP)
    world.step()
    vanish(world, how)
    if last_seen == "by another daemon":
        world.restart_daemon()
    assert not is_let_go_within(world, 60)  # status calls the database healthy for this long
    world.set_copies(0, healthy=False)
    assert not is_let_go_within(world, 600)
    assert world.hold("storage-2").until is None

    world.set_copies(2, healthy=True)
    assert not is_let_go_within(world, 70)
    if (how, last_seen) != ("it leaves the CR", "by another daemon"):
        hold = world.hold("storage-2")
        assert "proven rebuilt" in hold.message
        assert hold.until == pytest.approx(world.now + 10, abs=1)
    assert is_let_go_within(world, 15)


def test_an_empty_process_does_not_speak_for_an_absent_one():
    world = excluding("storage-1")
    world.stop("storage-1", 1)
    world.evacuate("storage-1")
    assert not is_let_go_within(world, 100)


def test_emptiness_that_was_seen_before_a_break_in_the_readings_proves_nothing():
    world = excluding("storage-2")
    world.exclude("storage-2", emptied=True)
    world.step()
    world.now += 3600
    world.stop("storage-2")
    world.mark("storage-2", exclusionTimestamp=STAMP)
    assert not is_let_go_within(world, 140)
    assert is_let_go_within(world, 25)


def test_the_disk_of_a_stamped_group_is_not_forgotten_with_its_pod():
    world = World.settled()
    world.mark("storage-2", exclusionTimestamp=STAMP)
    world.take_down("storage-2")
    world.read()
    assert world.reason("storage-2") is Reason.MEMBER_DOWN


def test_a_restart_forgets_no_group_that_was_emptied_and_lingers_in_the_cr():
    world = World.settled(settle=0)
    world.evacuate("storage-2")
    world.read()
    world.take_down("storage-2")
    world.read()
    world.restart_daemon()
    world.read()
    assert "storage-2" not in world.roster.by_id
    assert world.may_start("storage-3")


def test_a_stateless_group_has_no_data_to_prove():
    world = World.settled(settle=0)
    world.mark("stateless-1", exclusionTimestamp=STAMP)
    world.take_down("stateless-1")
    world.read()
    assert world.may_start("storage-3")
