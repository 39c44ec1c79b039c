"""Restarts of OSDs and monitors."""

import pytest
from msgspec.structs import replace

from nodeevictor.drivers.common.contract import DriverError
from nodeevictor.model.drain_state import Stage, Strategy
from nodeevictor.model.holds import Reason
from nodeevictor.model.observation import Health
from nodeevictor.model.plan import Prepare
from tests.drivers.ceph.bench import DriverHarness
from tests.drivers.ceph.stand_in import move_of, unprepared
from tests.support.observations import cluster_state_of, released

MAINTENANCE = Strategy.MAINTENANCE


async def refusal(harness, *members):
    observation = await harness.read()
    return observation.check([move_of(observation, each, MAINTENANCE) for each in members], [])


def every_group(state):
    def edit(answer):
        for group in answer["pg_stats"]:
            group["state"] = state

    return edit


@pytest.mark.parametrize("busy", ["scrubbing", "scrubbing+deep", "snaptrim", "snaptrim_wait"])
async def test_a_clean_group_that_is_scrubbing_or_trimming_is_clean(busy):
    harness = DriverHarness()
    harness.edits["pg dump"] = every_group(f"active+clean+{busy}")
    assert (await harness.read()).degraded is None
    assert await refusal(harness, "osd.2") is None


@pytest.mark.parametrize(
    "state",
    [
        *("active+clean+remapped", "active+clean+inconsistent", "active+clean+laggy"),
        *("stale+active+clean", "active+clean+snaptrim_error", "active+clean+a_new_word"),
        *("active", "active+scrubbing", "active+recovery_wait+degraded", "unknown", ""),
    ],
)
async def test_any_other_state_holds_and_is_named(state):
    harness = DriverHarness()
    harness.edits["pg dump"] = every_group(state)
    assert (await harness.read()).degraded.cause == f"6 placement groups are {state}"
    assert (await refusal(harness, "osd.2")).reason is Reason.UNHEALTHY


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
    harness = DriverHarness()
    harness.edits[command] = edit
    assert (await harness.read()).degraded.reason is Reason.STALE_READING
    assert (await refusal(harness, "osd.2")).reason is Reason.STALE_READING


async def test_statistics_that_stand_still_never_release_and_are_named():
    harness = DriverHarness()
    move = await harness.prepare(move_of(await harness.read(), "osd.2", MAINTENANCE))
    harness.model.stale_until = 1000
    readings = await harness.watch(70, move)
    assert all(unprepared(observation, move) for observation in readings)
    assert "has heard nothing from osd.0" in readings[-1].check([move], []).cause
    harness.model.stale_until = 0
    assert unprepared((await harness.watch(6, move))[-1], move) is None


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
    harness = DriverHarness()
    move = move_of(await harness.read(), "osd.2", MAINTENANCE)
    harness.edits["osd ok-to-stop"] = output
    assert not (await harness.read(move)).needs_prepare(Prepare((move,), ()))
    move = await harness.prepare(move)
    assert "ok-to-stop" in unprepared((await harness.watch(12, move))[-1], move).cause


async def test_a_pool_that_cannot_spare_an_osd_blocks():
    harness = DriverHarness()
    harness.model.min_size = 3
    hold = await refusal(harness, "osd.2")
    assert hold.reason is Reason.LAST_COPY
    assert "the pool rows has size 3 and min_size 3" in hold.cause


async def test_an_osd_is_back_only_once_it_has_restarted_and_caught_up():
    harness = DriverHarness()
    move = await harness.prepare(move_of(await harness.read(), "osd.2", MAINTENANCE))
    move = replace(move, stage=Stage.RELEASED)
    harness.evict("osd.2")
    harness.bring_back("osd.2", starts=False)  # Ready, before the map shows that it stopped
    assert (await harness.read(move)).status(
        released(move)
    ).hold.cause == "osd.2 has not restarted yet"
    harness.bring_back("osd.2")
    while (observation := (await harness.watch(3, move))[0]).status(released(move)).hold:
        assert harness.now < 60
    assert harness.model.is_clean
    assert cluster_state_of(observation).groups.are_clean


async def test_someone_elses_noout_on_our_osd_is_used_and_left():
    harness = DriverHarness()
    harness.server("osd.2").flags.add("noout")
    move = move_of(await harness.read(), "osd.2", MAINTENANCE)
    observation = (await harness.watch(12, move))[-1]
    assert (observation.check([move], []), unprepared(observation, move)) == (None, None)
    await harness.finish(await harness.prepare(move), Stage.RECOVERED)
    assert harness.writes == []


async def test_our_noout_that_someone_has_cleared_is_void_and_not_set_again():
    harness = DriverHarness()
    move = await harness.prepare(move_of(await harness.read(), "osd.2", MAINTENANCE))
    harness.server("osd.2").flags.clear()
    observation = await harness.read(move)
    assert observation.status(move).lapsed
    assert not observation.needs_prepare(Prepare((move,), ()))


async def test_a_second_move_of_an_osd_shares_our_noout_and_the_last_clears_it():
    harness = DriverHarness()
    first = await harness.prepare(move_of(await harness.read(), "osd.2", MAINTENANCE))
    second = await harness.prepare(move_of(await harness.read(first), "osd.2", MAINTENANCE))
    await harness.finish(first, Stage.RECOVERED, second)
    assert harness.server("osd.2").flags == {"noout"}
    harness.model.has_manager = False
    await harness.finish(second, Stage.RECOVERED)
    assert harness.server("osd.2").flags == set()


async def test_a_write_that_had_no_effect_is_an_error():
    harness = DriverHarness()
    harness.edits["osd set-group"] = (0, b"", b"")
    with pytest.raises(DriverError, match="had no effect"):
        await harness.prepare(move_of(await harness.read(), "osd.2", MAINTENANCE))


async def test_rooks_noout_holds_the_other_zones_and_is_never_touched():
    harness = DriverHarness()
    harness.model.bucket_flags["b"] = {"noout"}
    hold = await refusal(harness, "osd.3")
    assert hold.reason is Reason.OTHER_ZONE_OPEN
    assert hold.cause == "someone else has set noout on the zone b"
    assert await refusal(harness, "osd.2") is None
    move = await harness.prepare(move_of(await harness.read(), "osd.2", MAINTENANCE))
    await harness.finish(move, Stage.RECOVERED)
    assert harness.writes == ["osd set-group noout osd.2", "osd unset-group noout osd.2"]


@pytest.mark.parametrize("flag", ["noout", "noscrub", "noup", "norecover", "nodown"])
async def test_a_flag_on_the_whole_cluster_holds_if_it_defeats_a_restart(flag):
    harness = DriverHarness()
    harness.model.flags.add(flag)
    hold = await refusal(harness, "osd.2")
    assert flag in hold.cause if flag in ("noup", "norecover", "nodown") else hold is None


async def test_an_osd_that_is_down_says_who_keeps_it_in_and_may_have_its_node_rebooted():
    harness = DriverHarness()
    harness.model.flags.add("noout")
    harness.evict("osd.2")
    observation = (await harness.watch(30))[-1]
    assert "noout on the cluster keeps Ceph from rebuilding" in observation.members["osd.2"].detail
    assert observation.degraded is None
    assert await refusal(harness, "osd.2") is None
    assert (await refusal(harness, "osd.3")).reason is Reason.TOO_FEW_COPIES


async def test_a_group_that_stays_remapped_for_want_of_an_osd_does_not_hold_that_zone():
    """Or the second OSD of a node would wait for the first, which waits for the node."""
    harness = DriverHarness()
    harness.server("osd.0").flags.add("noout")
    harness.evict("osd.0")
    harness.server("osd.1").holds.update(harness.server("osd.0").holds)
    observation = (await harness.watch(9))[-1]
    assert "active+clean+remapped" in {
        group.state for group in cluster_state_of(observation).groups.short
    }
    assert (observation.degraded, cluster_state_of(observation).groups.are_clean) == (None, False)
    assert await refusal(harness, "osd.1") is None


async def test_a_lone_monitor_is_never_released():
    harness = DriverHarness()
    for name in "bc":
        del harness.model.monitors[name]
        harness.undeploy(f"mon.{name}")
    assert (await refusal(harness, "mon.a")).reason is Reason.LAST_COPY


async def test_a_monitor_whose_pod_has_gone_is_not_counted_though_the_quorum_lists_it():
    harness = DriverHarness()
    harness.evict("mon.b")
    assert "mon.b" in cluster_state_of(await harness.read()).in_quorum
    assert (await refusal(harness, "mon.a")).reason is Reason.TOO_FEW_COPIES


async def test_a_monitor_is_back_after_an_election_or_once_another_has_its_place():
    harness = DriverHarness()
    move = move_of(await harness.read(), "mon.a", Strategy.REBUILD, stage=Stage.RELEASED)
    harness.evict("mon.a")
    harness.bring_back("mon.a", starts=False)
    assert "has not rejoined" in (await harness.read(move)).status(released(move)).hold.cause
    del harness.model.monitors["a"]
    harness.undeploy("mon.a")
    assert (
        "no monitor has taken the place"
        in (await harness.read(move)).status(released(move)).hold.cause
    )
    harness.add_monitor("d", harness.add_node("a"))
    (observation,) = await harness.watch(3, move)
    assert observation.status(released(move)).hold is None
    assert (observation.members["mon.d"].health, observation.members["mon.d"].zone) == (
        Health.UP,
        "a",
    )


async def test_our_own_noout_does_not_make_rooks_on_a_wider_bucket_look_foreign():
    harness = DriverHarness(domain="host")
    move = await harness.prepare(move_of(await harness.read(), "osd.0", MAINTENANCE))
    harness.model.bucket_flags["a"] = {"noout"}
    assert (await harness.read(move)).check([move], []) is None


async def test_no_move_begins_for_a_pod_that_has_been_replaced_already():
    observation = await DriverHarness().read()
    late = move_of(observation, "osd.2", MAINTENANCE, pod_uid="the last one")
    assert observation.check([late], []).reason is Reason.STALE_READING


async def test_a_move_that_has_waited_needs_recent_reports_again():
    harness = DriverHarness()
    move = await harness.prepare(move_of(await harness.read(), "osd.2", MAINTENANCE))
    assert unprepared((await harness.watch(12, move))[-1], move) is None
    harness.server("osd.3").is_frozen = True
    assert "osd.3 is awaited" in unprepared((await harness.watch(18, move))[-1], move).cause


def stretched():
    """Two sites with two copies each, by Rook's rule for a stretch cluster."""

    def two_steps(answer):
        answer["rules"][0]["steps"][1:2] = [
            {"op": "choose_firstn", "num": 0, "type": "zone"},
            {"op": "chooseleaf_firstn", "num": 2, "type": "host"},
        ]

    harness = DriverHarness("aab", domain="host")
    harness.model.size = 4
    harness.add_monitor("d", harness.add_osd("b"))
    harness.add_monitor("e", harness.add_node("arbiter"))
    harness.edits["osd crush dump"] = two_steps
    harness.edits["osd dump"] = lambda answer: answer["pools"][0].update(
        peering_crush_bucket_count=2, peering_crush_bucket_barrier=9
    )
    harness.wait(20)
    return harness


async def test_a_stretched_pool_keeps_a_copy_in_each_site_though_ok_to_stop_asks_for_none():
    harness = stretched()
    observation = await harness.read()
    first, second = (move_of(observation, each, MAINTENANCE) for each in ("osd.0", "osd.1"))
    observation = await harness.read(first, second)
    assert (first.zone, second.zone, cluster_state_of(observation).raw_status.ok_to_stop) == (
        "a",
        "a",
        {0, 1},
    )
    assert observation.check([first], []) is None
    assert observation.check([second], [first]).reason is Reason.TOO_FEW_COPIES
    assert observation.check([first, second], []).reason is Reason.CROWDED_NODE

    harness.evict("osd.0")
    harness.wait(10)
    assert "in 1 of the 2 sites" in (await refusal(harness, "osd.1")).cause
    harness.bring_back("osd.0")
    harness.wait(20)
    assert await refusal(harness, "osd.1") is None


async def test_a_site_of_a_stretch_cluster_keeps_one_of_its_monitors():
    harness = stretched()
    observation = await harness.read()
    first, second, arbiter = (move_of(observation, f"mon.{each}", MAINTENANCE) for each in "abe")
    assert observation.check([first], []) is observation.check([arbiter], []) is None
    assert observation.check([second], [first]).reason is Reason.TOO_FEW_COPIES
    del harness.edits["osd dump"]
    assert (await harness.read()).check([second], [first]) is None


async def test_noout_on_a_class_does_not_hold_a_zone_that_has_none_of_that_class():
    harness = DriverHarness()
    harness.edits["osd crush dump"] = lambda answer: answer["devices"][2].update({"class": "hdd"})
    harness.edits["osd dump"] = lambda answer: answer.update(device_class_flags={"hdd": ["noout"]})
    assert await refusal(harness, "osd.3") is None
    harness.edits["osd dump"] = lambda answer: answer.update(device_class_flags={"hdd": ["noup"]})
    assert "noup on the class hdd" in (await refusal(harness, "osd.2")).cause


@pytest.mark.parametrize("seconds", [5, 14])
async def test_slow_readings_do_not_hold_a_restart(seconds):
    harness = DriverHarness()
    move = await harness.prepare(move_of(await harness.read(), "osd.2", MAINTENANCE))
    harness.edits["quorum_status"] = lambda _: harness.wait(seconds)
    assert unprepared((await harness.watch(12, move))[-1], move) is None
