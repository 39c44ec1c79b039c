"""Emptying an OSD."""

import msgspec
import pytest

from nodeevictor.drivers.ceph.crush import Crush
from nodeevictor.drivers.ceph.responses import CrushMap, Pool
from nodeevictor.drivers.common.contract import DriverError
from nodeevictor.kube.errors import KubeError
from nodeevictor.model.drain_state import Setup, Stage, Strategy
from nodeevictor.model.holds import Reason
from nodeevictor.model.observation import Health
from nodeevictor.model.plan import Prepare
from tests.drivers.ceph.bench import Bench
from tests.drivers.ceph.lab_model.cluster import GROUP_KB, WEIGHT
from tests.drivers.ceph.stand_in import move_of, unprepared

EXCLUSION = Strategy.EXCLUSION


async def refusal(bench, member="osd.0"):
    reading = await bench.read()
    return reading.refusal([move_of(reading, member, EXCLUSION)], [])


async def begin(bench):
    assert bench.server("osd.0").holds
    return await bench.prepare(move_of(await bench.read(), "osd.0", EXCLUSION))


async def emptied(bench):
    move = await begin(bench)
    assert unprepared((await bench.watch(30, move))[-1], move) is None
    return move


async def health(bench, member="osd.0"):
    return (await bench.read()).members[member].health


async def test_it_reports_the_bytes_left_and_releases_only_an_empty_disk():
    bench = Bench()
    size = len(bench.server("osd.0").holds) * GROUP_KB * 1024
    move = await begin(bench)
    assert unprepared(await bench.read(move), move).transfer.bytes_left == size
    while unprepared((await bench.watch(3, move))[0], move):
        assert bench.now < 60
    assert bench.server("osd.0").holds == set()
    assert bench.model.is_clean


async def test_ceph_naming_the_osd_is_not_enough_while_groups_are_unclean():
    """As after `osd out`, when the manager blanks the OSD's figures."""
    bench = Bench()
    move = await begin(bench)
    bench.wait(20)
    bench.edits["pg dump"] = lambda answer: answer["pg_stats"][0].update(state="active+recovering")
    reading = (await bench.watch(30, move))[-1]
    assert reading.scene.sample.safe_to_destroy == {0}
    assert "1 placement group is active+recovering" in unprepared(reading, move).cause


@pytest.mark.parametrize(
    "output", [(0, b'{"safe_to_destroy":[],"active":[0]}', b""), (11, b"", b"")]
)
async def test_clean_groups_are_not_enough_unless_ceph_names_the_osd(output):
    bench = Bench()
    bench.edits["osd safe-to-destroy"] = output
    move = await begin(bench)
    assert "does not name it" in unprepared((await bench.watch(45, move))[-1], move).cause


async def test_an_old_word_that_it_is_empty_proves_nothing():
    bench = Bench()
    move = await emptied(bench)
    bench.model.stale_until = 1000
    await bench.finish(move, Stage.WITHDRAWN)
    await bench.watch(9)
    move = await begin(bench)
    bench.edits["osd dump"] = lambda answer: answer.update(pg_temp=[])
    readings = await bench.watch(30, move)
    assert readings[-1].scene.sample.safe_to_destroy == {0}
    assert all(unprepared(reading, move) for reading in readings)


async def test_a_failed_reading_or_a_restart_begins_the_clean_time_again():
    bench = Bench()
    move = await begin(bench)
    bench.wait(20)
    for interrupt in ("a failed reading", "a restart", "a gap"):
        assert all(unprepared(reading, move) for reading in await bench.watch(12, move))
        if interrupt == "a failed reading":
            bench.model.has_manager = False
            with pytest.raises(DriverError):
                await bench.read(move)
            bench.model.has_manager = True
        elif interrupt == "a restart":
            bench.restart_daemon()
        else:
            bench.wait(100)
    assert [bool(unprepared(each, move)) for each in await bench.watch(15, move)][-2:] == [1, 0]


async def test_an_empty_osd_that_is_down_blocks_nothing_even_after_a_restart_or_its_purge():
    bench = Bench()
    await emptied(bench)
    bench.evict("osd.0")
    await bench.watch(6)
    bench.evict("osd.2")
    bench.wait(10)
    bench.restart_daemon()
    assert await health(bench) is Health.RETIRED
    bench.model.purge(bench.server("osd.0"))
    assert await health(bench) is Health.RETIRED


async def test_that_proof_does_not_cover_an_osd_that_has_run_since():
    bench = Bench()
    await emptied(bench)
    bench.evict("osd.0")
    await bench.watch(6)
    bench.bring_back("osd.0")
    bench.model.reweight(bench.server("osd.0"), WEIGHT)
    bench.wait(20)
    bench.evict("osd.0")
    bench.model.reweight(bench.server("osd.0"), 0)
    bench.wait(1)
    assert await health(bench) is Health.DOWN


async def test_an_osd_that_dies_while_it_is_emptied_keeps_its_weight_of_0():
    bench = Bench()
    move = await begin(bench)
    assert not (await bench.read(move)).is_final(move)
    bench.evict("osd.0")
    assert (await bench.read(move)).is_final(move)


@pytest.mark.parametrize("weight", [1, 131, WEIGHT, 20 * 0x10000, 0xFFFFFF])
async def test_a_withdrawn_drain_restores_the_exact_weight_after_a_restart(weight):
    bench = Bench()
    bench.model.reweight(bench.server("osd.0"), weight)
    move = await begin(bench)
    assert bench.server("osd.0").weight == 0
    bench.restart_daemon()
    await bench.finish(move, Stage.WITHDRAWN)
    assert bench.server("osd.0").weight == weight
    assert "e" not in bench.writes[-1].split()[-1]


@pytest.mark.parametrize("how", ["the connection broke", "no answer", "the daemon restarts"])
async def test_a_write_in_flight_is_undone_only_once_it_can_no_longer_land(how):
    bench = Bench()
    move = move_of(await bench.read(), "osd.0", EXCLUSION, setup=Setup.STARTED)
    run, in_flight = bench.run, []

    def break_off(command):
        if "reweight" not in command:
            return run(command)
        in_flight.append(command)
        if how == "no answer":
            return 124, b"", b""
        raise KubeError(how)

    bench.run = break_off
    with pytest.raises(DriverError, match=how):
        await bench.prepare(move)
    bench.run = run
    if how == "the daemon restarts":
        bench.restart_daemon()
    with pytest.raises(DriverError, match="may still take effect"):
        await bench.finish(move, Stage.WITHDRAWN)
    run(*in_flight)
    assert bench.server("osd.0").weight == 0
    bench.wait(20)
    await bench.finish(move, Stage.WITHDRAWN)
    assert bench.server("osd.0").weight == WEIGHT


async def test_someone_elses_weight_is_neither_zeroed_again_nor_overwritten():
    bench = Bench()
    move = await begin(bench)
    bench.model.reweight(bench.server("osd.0"), 777)
    reading = await bench.read(move)
    assert not reading.needs_preparing(Prepare((move,), ()))
    assert "someone else has given osd.0 a weight" in unprepared(reading, move).cause
    await bench.prepare(move)
    await bench.finish(move, Stage.WITHDRAWN)
    assert bench.server("osd.0").weight == 777


async def test_another_osd_with_the_same_number_is_left_alone():
    bench = Bench()
    move = await begin(bench)
    bench.server("osd.0").uuid = "another"
    await bench.finish(move, Stage.WITHDRAWN)
    assert bench.server("osd.0").weight == 0
    reading = (await bench.watch(45, move))[-1]
    assert reading.members["osd.0"].health is Health.DOWN
    assert reading.refusal([move], [])
    assert unprepared(reading, move)


async def test_a_neighbour_on_the_same_node_is_no_place_for_the_data():
    bench = Bench("abc")
    bench.add_osd("a", "node-0")
    bench.wait(20)
    assert (await refusal(bench)).reason is Reason.NO_CAPACITY
    bench.add_osd("a")
    bench.wait(20)
    assert await refusal(bench) is None


async def test_the_data_must_fit_where_the_rule_can_put_it():
    bench = Bench()
    bench.server("osd.1").kb = 6 * GROUP_KB
    bench.wait(5)
    hold = await refusal(bench)
    assert (hold.reason, hold.wants_node) == (Reason.NO_CAPACITY, True)
    assert "osd.1 would take" in hold.cause


async def test_an_exclusion_that_cannot_advance_says_why():
    bench = Bench()
    bench.model.flags.add("nobackfill")
    assert "someone has set nobackfill" in (await refusal(bench)).cause
    move = await begin(bench)
    hold = unprepared((await bench.watch(9, move))[-1], move)
    assert (hold.reason, "nobackfill" in hold.cause) == (Reason.STALLED, True)

    bench.model.flags.clear()
    bench.model.reweight(bench.server("osd.1"), 0)
    hold = unprepared((await bench.watch(9, move))[-1], move)
    assert (hold.reason, hold.remedy) == (Reason.STALLED, "Add an OSD in the zone a")


async def test_an_exclusion_whose_statistics_stand_still_says_so():
    bench = Bench()
    move = await begin(bench)
    bench.model.stale_until = 1000
    hold = unprepared((await bench.watch(70, move))[-1], move)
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
