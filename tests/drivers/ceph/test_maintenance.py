"""Restarts of OSDs and monitors."""

import pytest
from msgspec.structs import replace

from nodeevictor.drivers.common.contract import DriverError
from nodeevictor.model.drain_state import Stage, Strategy
from nodeevictor.model.holds import Reason
from nodeevictor.model.observation import Health
from nodeevictor.model.plan import Prepare
from tests.drivers.ceph.bench import Bench
from tests.drivers.ceph.stand_in import move_of, unprepared

MAINTENANCE = Strategy.MAINTENANCE


async def refusal(bench, *members):
    reading = await bench.read()
    return reading.refusal([move_of(reading, each, MAINTENANCE) for each in members], [])


def every_group(state):
    def edit(answer):
        for group in answer["pg_stats"]:
            group["state"] = state

    return edit


@pytest.mark.parametrize("busy", ["scrubbing", "scrubbing+deep", "snaptrim", "snaptrim_wait"])
async def test_a_clean_group_that_is_scrubbing_or_trimming_is_clean(busy):
    bench = Bench()
    bench.edits["pg dump"] = every_group(f"active+clean+{busy}")
    assert (await bench.read()).unrest is None
    assert await refusal(bench, "osd.2") is None


@pytest.mark.parametrize(
    "state",
    [
        *("active+clean+remapped", "active+clean+inconsistent", "active+clean+laggy"),
        *("stale+active+clean", "active+clean+snaptrim_error", "active+clean+a_new_word"),
        *("active", "active+scrubbing", "active+recovery_wait+degraded", "unknown", ""),
    ],
)
async def test_any_other_state_holds_and_is_named(state):
    bench = Bench()
    bench.edits["pg dump"] = every_group(state)
    assert (await bench.read()).unrest.cause == f"6 placement groups are {state}"
    assert (await refusal(bench, "osd.2")).reason is Reason.UNHEALTHY


@pytest.mark.parametrize(
    ("command", "edit"),
    [
        ("pg dump", lambda answer: answer.update(pg_ready=False)),
        ("pg dump", lambda answer: answer.pop("pg_stats")),
        ("pg dump", lambda answer: answer["pg_stats"].pop()),
        ("pg dump", lambda answer: answer["osd_stats"].pop()),
        ("osd dump", lambda answer: answer["osds"][3].update(up_from=99)),
        ("osd dump", lambda answer: answer["osds"][3].update(up=0)),
        ("osd dump", lambda answer: answer["osds"][3].update({"in": 0})),
        ("osd dump", lambda answer: answer["pools"][0].update(size=4)),
        ("osd dump", lambda answer: answer["pg_temp"].append({"pgid": "1.0"})),
    ],
)
async def test_clean_statistics_that_the_map_contradicts_hold(command, edit):
    bench = Bench()
    bench.edits[command] = edit
    assert (await bench.read()).unrest.reason is Reason.STALE_READING
    assert (await refusal(bench, "osd.2")).reason is Reason.STALE_READING


async def test_statistics_that_stand_still_never_release_and_are_named():
    bench = Bench()
    move = await bench.prepare(move_of(await bench.read(), "osd.2", MAINTENANCE))
    bench.model.stale_until = 1000
    readings = await bench.watch(70, move)
    assert all(unprepared(reading, move) for reading in readings)
    assert "has heard nothing from osd.0" in readings[-1].refusal([move], []).cause
    bench.model.stale_until = 0
    assert unprepared((await bench.watch(6, move))[-1], move) is None


@pytest.mark.parametrize(
    "output",
    [
        (16, b'{"ok_to_stop":true,"osds":[2]}', b""),
        (0, b'{"ok_to_stop":false,"osds":[2]}', b""),
        (0, b'{"ok_to_stop":true,"osds":[3]}', b""),
        (11, b"", b"cannot draw any conclusions"),
    ],
)
async def test_nothing_is_set_or_released_unless_ok_to_stop_approves_these_osds(output):
    bench = Bench()
    move = move_of(await bench.read(), "osd.2", MAINTENANCE)
    bench.edits["osd ok-to-stop"] = output
    assert not (await bench.read(move)).needs_preparing(Prepare((move,), ()))
    move = await bench.prepare(move)
    assert "ok-to-stop" in unprepared((await bench.watch(12, move))[-1], move).cause


async def test_a_pool_that_cannot_spare_an_osd_blocks():
    bench = Bench()
    bench.model.min_size = 3
    hold = await refusal(bench, "osd.2")
    assert hold.reason is Reason.LAST_COPY
    assert "the pool rows has size 3 and min_size 3" in hold.cause


async def test_an_osd_is_back_only_once_it_has_restarted_and_caught_up():
    bench = Bench()
    move = await bench.prepare(move_of(await bench.read(), "osd.2", MAINTENANCE))
    move = replace(move, stage=Stage.RELEASED)
    bench.evict("osd.2")
    bench.bring_back("osd.2", starts=False)  # Ready, before the map shows that it stopped
    assert (await bench.read(move)).unrecovered(move).cause == "osd.2 has not restarted yet"
    bench.bring_back("osd.2")
    while (reading := (await bench.watch(3, move))[0]).unrecovered(move):
        assert bench.now < 60
    assert bench.model.is_clean
    assert reading.scene.groups.are_clean


async def test_someone_elses_noout_on_our_osd_is_used_and_left():
    bench = Bench()
    bench.server("osd.2").flags.add("noout")
    move = move_of(await bench.read(), "osd.2", MAINTENANCE)
    reading = (await bench.watch(12, move))[-1]
    assert (reading.refusal([move], []), unprepared(reading, move)) == (None, None)
    await bench.finish(await bench.prepare(move), Stage.RECOVERED)
    assert bench.writes == []


async def test_our_noout_that_someone_has_cleared_is_void_and_not_set_again():
    bench = Bench()
    move = await bench.prepare(move_of(await bench.read(), "osd.2", MAINTENANCE))
    bench.server("osd.2").flags.clear()
    reading = await bench.read(move)
    assert reading.is_void(move)
    assert not reading.needs_preparing(Prepare((move,), ()))


async def test_a_second_move_of_an_osd_shares_our_noout_and_the_last_clears_it():
    bench = Bench()
    first = await bench.prepare(move_of(await bench.read(), "osd.2", MAINTENANCE))
    second = await bench.prepare(move_of(await bench.read(first), "osd.2", MAINTENANCE))
    await bench.finish(first, Stage.RECOVERED, second)
    assert bench.server("osd.2").flags == {"noout"}
    bench.model.has_manager = False
    await bench.finish(second, Stage.RECOVERED)
    assert bench.server("osd.2").flags == set()


async def test_a_write_that_had_no_effect_is_an_error():
    bench = Bench()
    bench.edits["osd set-group"] = (0, b"", b"")
    with pytest.raises(DriverError, match="had no effect"):
        await bench.prepare(move_of(await bench.read(), "osd.2", MAINTENANCE))


async def test_rooks_noout_holds_the_other_zones_and_is_never_touched():
    bench = Bench()
    bench.model.bucket_flags["b"] = {"noout"}
    hold = await refusal(bench, "osd.3")
    assert hold.reason is Reason.OTHER_ZONE_OPEN
    assert hold.cause == "someone else has set noout on the zone b"
    assert await refusal(bench, "osd.2") is None
    move = await bench.prepare(move_of(await bench.read(), "osd.2", MAINTENANCE))
    await bench.finish(move, Stage.RECOVERED)
    assert bench.writes == ["osd set-group noout osd.2", "osd unset-group noout osd.2"]


@pytest.mark.parametrize("flag", ["noout", "noscrub", "noup", "norecover", "nodown"])
async def test_a_flag_on_the_whole_cluster_holds_if_it_defeats_a_restart(flag):
    bench = Bench()
    bench.model.flags.add(flag)
    hold = await refusal(bench, "osd.2")
    assert flag in hold.cause if flag in ("noup", "norecover", "nodown") else hold is None


async def test_an_osd_that_is_down_says_who_keeps_it_in_and_may_have_its_node_rebooted():
    bench = Bench()
    bench.model.flags.add("noout")
    bench.evict("osd.2")
    reading = (await bench.watch(30))[-1]
    assert "noout on the cluster keeps Ceph from rebuilding" in reading.members["osd.2"].detail
    assert reading.unrest is None
    assert await refusal(bench, "osd.2") is None
    assert (await refusal(bench, "osd.3")).reason is Reason.TOO_FEW_COPIES


async def test_a_group_that_stays_remapped_for_want_of_an_osd_does_not_hold_that_zone():
    """Or the second OSD of a node would wait for the first, which waits for the node."""
    bench = Bench()
    bench.server("osd.0").flags.add("noout")
    bench.evict("osd.0")
    bench.server("osd.1").holds.update(bench.server("osd.0").holds)
    reading = (await bench.watch(9))[-1]
    assert "active+clean+remapped" in {group.state for group in reading.scene.groups.short}
    assert (reading.unrest, reading.scene.groups.are_clean) == (None, False)
    assert await refusal(bench, "osd.1") is None


async def test_a_lone_monitor_is_never_released():
    bench = Bench()
    for name in "bc":
        del bench.model.monitors[name]
        bench.undeploy(f"mon.{name}")
    assert (await refusal(bench, "mon.a")).reason is Reason.LAST_COPY


async def test_a_monitor_whose_pod_has_gone_is_not_counted_though_the_quorum_lists_it():
    bench = Bench()
    bench.evict("mon.b")
    assert "mon.b" in (await bench.read()).scene.in_quorum
    assert (await refusal(bench, "mon.a")).reason is Reason.TOO_FEW_COPIES


async def test_a_monitor_is_back_after_an_election_or_once_another_has_its_place():
    bench = Bench()
    move = move_of(await bench.read(), "mon.a", Strategy.REBUILD, stage=Stage.RELEASED)
    bench.evict("mon.a")
    bench.bring_back("mon.a", starts=False)
    assert "has not rejoined" in (await bench.read(move)).unrecovered(move).cause
    del bench.model.monitors["a"]
    bench.undeploy("mon.a")
    assert "no monitor has taken the place" in (await bench.read(move)).unrecovered(move).cause
    bench.add_monitor("d", bench.add_node("a"))
    (reading,) = await bench.watch(3, move)
    assert reading.unrecovered(move) is None
    assert (reading.members["mon.d"].health, reading.members["mon.d"].zone) == (Health.UP, "a")


async def test_our_own_noout_does_not_make_rooks_on_a_wider_bucket_look_foreign():
    bench = Bench(domain="host")
    move = await bench.prepare(move_of(await bench.read(), "osd.0", MAINTENANCE))
    bench.model.bucket_flags["a"] = {"noout"}
    assert (await bench.read(move)).refusal([move], []) is None


async def test_no_move_begins_for_a_pod_that_has_been_replaced_already():
    reading = await Bench().read()
    late = move_of(reading, "osd.2", MAINTENANCE, pod_uid="the last one")
    assert reading.refusal([late], []).reason is Reason.STALE_READING


async def test_a_move_that_has_waited_needs_recent_reports_again():
    bench = Bench()
    move = await bench.prepare(move_of(await bench.read(), "osd.2", MAINTENANCE))
    assert unprepared((await bench.watch(12, move))[-1], move) is None
    bench.server("osd.3").is_frozen = True
    assert "osd.3 is awaited" in unprepared((await bench.watch(18, move))[-1], move).cause


def stretched():
    """Two sites with two copies each, by Rook's rule for a stretch cluster."""

    def two_steps(answer):
        answer["rules"][0]["steps"][1:2] = [
            {"op": "choose_firstn", "num": 0, "type": "zone"},
            {"op": "chooseleaf_firstn", "num": 2, "type": "host"},
        ]

    bench = Bench("aab", domain="host")
    bench.model.size = 4
    bench.add_monitor("d", bench.add_osd("b"))
    bench.add_monitor("e", bench.add_node("arbiter"))
    bench.edits["osd crush dump"] = two_steps
    bench.edits["osd dump"] = lambda answer: answer["pools"][0].update(
        peering_crush_bucket_count=2, peering_crush_bucket_barrier=9
    )
    bench.wait(20)
    return bench


async def test_a_stretched_pool_keeps_a_copy_in_each_site_though_ok_to_stop_asks_for_none():
    bench = stretched()
    reading = await bench.read()
    first, second = (move_of(reading, each, MAINTENANCE) for each in ("osd.0", "osd.1"))
    reading = await bench.read(first, second)
    assert (first.zone, second.zone, reading.scene.sample.ok_to_stop) == ("a", "a", {0, 1})
    assert reading.refusal([first], []) is None
    assert reading.refusal([second], [first]).reason is Reason.TOO_FEW_COPIES
    assert reading.refusal([first, second], []).reason is Reason.CROWDED_NODE

    bench.evict("osd.0")
    bench.wait(10)
    assert "in 1 of the 2 sites" in (await refusal(bench, "osd.1")).cause
    bench.bring_back("osd.0")
    bench.wait(20)
    assert await refusal(bench, "osd.1") is None


async def test_a_site_of_a_stretch_cluster_keeps_one_of_its_monitors():
    bench = stretched()
    reading = await bench.read()
    first, second, arbiter = (move_of(reading, f"mon.{each}", MAINTENANCE) for each in "abe")
    assert reading.refusal([first], []) is reading.refusal([arbiter], []) is None
    assert reading.refusal([second], [first]).reason is Reason.TOO_FEW_COPIES
    del bench.edits["osd dump"]
    assert (await bench.read()).refusal([second], [first]) is None


async def test_noout_on_a_class_does_not_hold_a_zone_that_has_none_of_that_class():
    bench = Bench()
    bench.edits["osd crush dump"] = lambda answer: answer["devices"][2].update({"class": "hdd"})
    bench.edits["osd dump"] = lambda answer: answer.update(device_class_flags={"hdd": ["noout"]})
    assert await refusal(bench, "osd.3") is None
    bench.edits["osd dump"] = lambda answer: answer.update(device_class_flags={"hdd": ["noup"]})
    assert "noup on the class hdd" in (await refusal(bench, "osd.2")).cause


@pytest.mark.parametrize("seconds", [5, 14])
async def test_slow_readings_do_not_hold_a_restart(seconds):
    bench = Bench()
    move = await bench.prepare(move_of(await bench.read(), "osd.2", MAINTENANCE))
    bench.edits["quorum_status"] = lambda _: bench.wait(seconds)
    assert unprepared((await bench.watch(12, move))[-1], move) is None
