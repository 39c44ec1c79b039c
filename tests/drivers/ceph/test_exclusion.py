"""Emptying an OSD."""

import msgspec
import pytest

from nodeevictor.drivers.ceph.crush import Crush
from nodeevictor.drivers.ceph.responses import CrushMap, Pool
from nodeevictor.drivers.common.contract import DriverError
from nodeevictor.kube.errors import KubeError
from nodeevictor.model.drain_state import PrepareState, Stage, Strategy
from nodeevictor.model.holds import Reason
from nodeevictor.model.observation import Health
from nodeevictor.model.plan import Prepare
from tests.drivers.ceph.bench import DriverHarness
from tests.drivers.ceph.lab_model.cluster import GROUP_KB, WEIGHT
from tests.drivers.ceph.stand_in import move_of, unprepared
from tests.support.observations import cluster_state_of

EXCLUSION = Strategy.EXCLUSION


async def refusal(harness, member="osd.0"):
    observation = await harness.read()
    return observation.check([move_of(observation, member, EXCLUSION)], [])


async def begin(harness):
    assert harness.server("osd.0").holds
    return await harness.prepare(move_of(await harness.read(), "osd.0", EXCLUSION))


async def emptied(harness):
    move = await begin(harness)
    assert unprepared((await harness.watch(30, move))[-1], move) is None
    return move


async def health(harness, member="osd.0"):
    return (await harness.read()).members[member].health


async def test_it_reports_the_bytes_left_and_releases_only_an_empty_disk():
    harness = DriverHarness()
    size = len(harness.server("osd.0").holds) * GROUP_KB * 1024
    move = await begin(harness)
    assert unprepared(await harness.read(move), move).transfer.bytes_left == size
    while unprepared((await harness.watch(3, move))[0], move):
        assert harness.now < 60
    assert harness.server("osd.0").holds == set()
    assert harness.model.is_clean


async def test_ceph_naming_the_osd_is_not_enough_while_groups_are_unclean():
    """As after `osd out`, when the manager blanks the OSD's figures."""
    harness = DriverHarness()
    move = await begin(harness)
    harness.wait(20)
    harness.edits["pg dump"] = lambda answer: answer["pg_stats"][0].update(
        state="active+recovering"
    )
    observation = (await harness.watch(30, move))[-1]
    assert cluster_state_of(observation).raw_status.safe_to_destroy == {0}
    assert "1 placement group is active+recovering" in unprepared(observation, move).cause


@pytest.mark.parametrize(
    "output", [(0, b'{"safe_to_destroy":[],"active":[0]}', b""), (11, b"", b"")]
)
async def test_clean_groups_are_not_enough_unless_ceph_names_the_osd(output):
    harness = DriverHarness()
    harness.edits["osd safe-to-destroy"] = output
    move = await begin(harness)
    assert "does not name it" in unprepared((await harness.watch(45, move))[-1], move).cause


async def test_an_old_word_that_it_is_empty_proves_nothing():
    harness = DriverHarness()
    move = await emptied(harness)
    harness.model.stale_until = 1000
    await harness.finish(move, Stage.WITHDRAWN)
    await harness.watch(9)
    move = await begin(harness)
    harness.edits["osd dump"] = lambda answer: answer.update(pg_temp=[])
    readings = await harness.watch(30, move)
    assert cluster_state_of(readings[-1]).raw_status.safe_to_destroy == {0}
    assert all(unprepared(observation, move) for observation in readings)


async def test_a_failed_reading_or_a_restart_begins_the_clean_time_again():
    harness = DriverHarness()
    move = await begin(harness)
    harness.wait(20)
    for interrupt in ("a failed reading", "a restart", "a gap"):
        assert all(unprepared(observation, move) for observation in await harness.watch(12, move))
        if interrupt == "a failed reading":
            harness.model.has_manager = False
            with pytest.raises(DriverError):
                await harness.read(move)
            harness.model.has_manager = True
        elif interrupt == "a restart":
            harness.restart_daemon()
        else:
            harness.wait(100)
    assert [bool(unprepared(each, move)) for each in await harness.watch(15, move)][-2:] == [1, 0]


async def test_an_empty_osd_that_is_down_blocks_nothing_even_after_a_restart_or_its_purge():
    harness = DriverHarness()
    await emptied(harness)
    harness.evict("osd.0")
    await harness.watch(6)
    harness.evict("osd.2")
    harness.wait(10)
    harness.restart_daemon()
    assert await health(harness) is Health.DRAINED
    harness.model.purge(harness.server("osd.0"))
    assert await health(harness) is Health.DRAINED


async def test_that_proof_does_not_cover_an_osd_that_has_run_since():
    harness = DriverHarness()
    await emptied(harness)
    harness.evict("osd.0")
    await harness.watch(6)
    harness.bring_back("osd.0")
    harness.model.reweight(harness.server("osd.0"), WEIGHT)
    harness.wait(20)
    harness.evict("osd.0")
    harness.model.reweight(harness.server("osd.0"), 0)
    harness.wait(1)
    assert await health(harness) is Health.DOWN


async def test_an_osd_that_dies_while_it_is_emptied_keeps_its_weight_of_0():
    harness = DriverHarness()
    move = await begin(harness)
    assert not (await harness.read(move)).status(move).irreversible
    harness.evict("osd.0")
    assert (await harness.read(move)).status(move).irreversible


@pytest.mark.parametrize("weight", [1, 131, WEIGHT, 20 * 0x10000, 0xFFFFFF])
async def test_a_withdrawn_drain_restores_the_exact_weight_after_a_restart(weight):
    harness = DriverHarness()
    harness.model.reweight(harness.server("osd.0"), weight)
    move = await begin(harness)
    assert harness.server("osd.0").weight == 0
    harness.restart_daemon()
    await harness.finish(move, Stage.WITHDRAWN)
    assert harness.server("osd.0").weight == weight
    assert "e" not in harness.writes[-1].split()[-1]


@pytest.mark.parametrize("how", ["the connection broke", "no answer", "the daemon restarts"])
async def test_a_write_in_flight_is_undone_only_once_it_can_no_longer_land(how):
    harness = DriverHarness()
    move = move_of(await harness.read(), "osd.0", EXCLUSION, prepare_state=PrepareState.STARTED)
    run, in_flight = harness.run, []

    def break_off(command):
        if "reweight" not in command:
            return run(command)
        in_flight.append(command)
        if how == "no answer":
            return 124, b"", b""
        raise KubeError(how)

    harness.run = break_off
    with pytest.raises(DriverError, match=how):
        await harness.prepare(move)
    harness.run = run
    if how == "the daemon restarts":
        harness.restart_daemon()
    with pytest.raises(DriverError, match="may still take effect"):
        await harness.finish(move, Stage.WITHDRAWN)
    run(*in_flight)
    assert harness.server("osd.0").weight == 0
    harness.wait(20)
    await harness.finish(move, Stage.WITHDRAWN)
    assert harness.server("osd.0").weight == WEIGHT


async def test_someone_elses_weight_is_neither_zeroed_again_nor_overwritten():
    harness = DriverHarness()
    move = await begin(harness)
    harness.model.reweight(harness.server("osd.0"), 777)
    observation = await harness.read(move)
    assert not observation.needs_prepare(Prepare((move,), ()))
    assert "someone else has given osd.0 a weight" in unprepared(observation, move).cause
    await harness.prepare(move)
    await harness.finish(move, Stage.WITHDRAWN)
    assert harness.server("osd.0").weight == 777


async def test_another_osd_with_the_same_number_is_left_alone():
    harness = DriverHarness()
    move = await begin(harness)
    harness.server("osd.0").uuid = "another"
    await harness.finish(move, Stage.WITHDRAWN)
    assert harness.server("osd.0").weight == 0
    observation = (await harness.watch(45, move))[-1]
    assert observation.members["osd.0"].health is Health.DOWN
    assert observation.check([move], [])
    assert unprepared(observation, move)


async def test_a_neighbour_on_the_same_node_is_no_place_for_the_data():
    harness = DriverHarness("abc")
    harness.add_osd("a", "node-0")
    harness.wait(20)
    assert (await refusal(harness)).reason is Reason.NO_CAPACITY
    harness.add_osd("a")
    harness.wait(20)
    assert await refusal(harness) is None


async def test_the_data_must_fit_where_the_rule_can_put_it():
    harness = DriverHarness()
    harness.server("osd.1").kb = 6 * GROUP_KB
    harness.wait(5)
    hold = await refusal(harness)
    assert (hold.reason, hold.wants_node) == (Reason.NO_CAPACITY, True)
    assert "osd.1 would take" in hold.cause


async def test_an_exclusion_that_cannot_advance_says_why():
    harness = DriverHarness()
    harness.model.flags.add("nobackfill")
    assert "someone has set nobackfill" in (await refusal(harness)).cause
    move = await begin(harness)
    hold = unprepared((await harness.watch(9, move))[-1], move)
    assert (hold.reason, "nobackfill" in hold.cause) == (Reason.STALLED, True)

    harness.model.flags.clear()
    harness.model.reweight(harness.server("osd.1"), 0)
    hold = unprepared((await harness.watch(9, move))[-1], move)
    assert (hold.reason, hold.remedy) == (Reason.STALLED, "Add an OSD in the zone a")


async def test_an_exclusion_whose_statistics_stand_still_says_so():
    harness = DriverHarness()
    move = await begin(harness)
    harness.model.stale_until = 1000
    hold = unprepared((await harness.watch(70, move))[-1], move)
    assert (hold.reason, "has heard nothing" in hold.cause) == (Reason.STALLED, True)


def test_rules_are_followed_through_device_classes_and_nested_choices():
    def bucket(number, name, kind, *items):
        levels = {"host": 1, "zone": 9, "root": 11}
        children = [{"id": each, "weight": 1} for each in items]
        return {
            "id": number,
            "name": name,
            "type_id": levels[kind],
            "type_name": kind,
            "items": children,
        }

    def rule(number, root, *choices):
        steps = [{"op": "choose_firstn", "num": num, "type": kind} for num, kind in choices]
        return {"rule_id": number, "steps": [{"op": "take", "item": root}, *steps, {"op": "emit"}]}

    def pool(rule, size):
        return Pool(pool=1, pool_name="p", size=size, min_size=2, crush_rule=rule, pg_num=1)

    dump = {
        "devices": [],
        "buckets": [
            bucket(-1, "default", "root", -2, -3),
            bucket(-2, "a", "zone", -4, -5, -6),
            bucket(-3, "b", "zone", -7, -8),
            *(bucket(-4 - n, f"h{n}", "host", n) for n in range(5)),
            bucket(-10, "default~ssd", "root", -11, -12),
            *(bucket(-11 - n, f"h{n}~ssd", "host", n) for n in range(2)),
        ],
        "rules": [rule(0, -1, (0, "zone"), (2, "host")), rule(1, -10, (0, "osd"))],
    }
    crush, stretched, fast = Crush(msgspec.convert(dump, CrushMap)), pool(0, 4), pool(1, 2)
    assert [crush.places(stretched, set(range(5)) - {gone}) for gone in (0, 4)] == [4, 3]
    assert [crush.places(fast, set(range(5)) - {gone}) for gone in (0, 4)] == [1, 2]
    assert (crush.domain_type([stretched]), crush.domain_type([stretched, fast])) == (
        "zone",
        "host",
    )
    assert (crush.zone(0, "zone"), crush.zone(0, "host")) == ("a", "h0")
