"""Judges what real Ceph answered. The slow test has it answer afresh."""

import gzip
import json
from collections import defaultdict
from dataclasses import dataclass

import msgspec
import pytest

from nodeevictor.drivers.ceph.history import CLEAN_FOR
from nodeevictor.drivers.ceph.identity import Identity
from nodeevictor.drivers.common.contract import DriverError
from nodeevictor.lab.cluster import Lab
from nodeevictor.model.drain_state import Move, Strategy
from nodeevictor.model.holds import Reason
from nodeevictor.model.observation import Health, unreadable
from nodeevictor.model.plan import Finish, Prepare
from tests.drivers.ceph import story
from tests.drivers.ceph.installed import needs_ceph
from tests.drivers.ceph.stand_in import Site, move_of, unprepared
from tests.support.observations import cluster_state_of, released


@dataclass
class Frame:
    moves: list
    calls: list
    observation: object = None

    @property
    def move(self):
        return self.moves[0]

    @property
    def writes(self):
        return [c for c, *_ in self.calls if "noout" in c or "reweight" in c]

    def answer(self, command):
        return next(json.loads(out) for c, _, out, _ in self.calls if c.startswith(command))


async def replay(path):
    """The frames of each step. The driver must ask just what it asked then."""
    unasked, steps = [], defaultdict(list)

    def run(command):
        asked, code, stdout, stderr = unasked.pop(0)
        assert command == asked
        return code, stdout.encode(), stderr.encode()

    site = Site(run)
    for each in map(json.loads, gzip.decompress(path.read_bytes()).splitlines()):
        frame = Frame(msgspec.convert(each["moves"], list[Move]), each["calls"])
        steps[each["step"]].append(frame)
        site.objects, site.now, unasked[:] = each["objects"], each["at"], frame.calls
        if each["act"] == "read":
            try:
                frame.observation = await site.read(*frame.moves)
            except DriverError as error:
                frame.observation = unreadable(site.now, str(error))
        elif each["act"] == "prepare":
            await site.driver.prepare(Prepare((frame.move,), ()), await site.roster())
        elif each["act"] == "finish":
            await site.driver.finish(Finish((frame.move,), ()), await site.roster())
        assert not unasked or each["act"] == "ask"
    return dict(steps)


@pytest.fixture(
    scope="module",
    params=["recorded", pytest.param("afresh", marks=[pytest.mark.slow, needs_ceph])],
)
async def steps(request, tmp_path_factory):
    if request.param == "recorded":
        return await replay(story.RECORDING)
    folder = tmp_path_factory.mktemp("ceph")
    async with Lab(logs=folder) as lab:
        acknowledged, lost = await story.record(lab, folder / "story.jsonl.gz")
    assert acknowledged > 400
    assert lost == 0
    return await replay(folder / "story.jsonl.gz")


def test_a_whole_cluster_is_up_in_the_zones_of_its_crush_map(steps):
    observation = steps["healthy"][-1].observation
    zones = {name: each.zone for name, each in observation.members.items()}
    osds = {"osd.0": "a", "osd.1": "a", "osd.2": "b", "osd.3": "c"}
    assert zones == osds | {"mon.a": "a", "mon.b": "b", "mon.c": "c"}
    assert {each.health for each in observation.members.values()} == {Health.UP}
    assert (observation.degraded, observation.size) == (None, 7)
    assert observation.check([move_of(observation, "osd.2", Strategy.MAINTENANCE)], []) is None


def test_an_osd_is_emptied_only_if_its_data_has_somewhere_to_go(steps):
    observation = steps["healthy"][-1].observation
    assert observation.check([move_of(observation, "osd.0", Strategy.EXCLUSION)], []) is None
    hold = observation.check([move_of(observation, "osd.2", Strategy.EXCLUSION)], [])
    assert (hold.reason, hold.remedy) == (Reason.NO_CAPACITY, "Add an OSD in the zone b")


@pytest.mark.parametrize("strategy", [Strategy.MAINTENANCE, Strategy.EXCLUSION])
def test_an_unknown_osd_holds_though_ceph_calls_it_safe(steps, strategy):
    (asked,), (frame,) = steps["asking about it"], steps["an unknown OSD"]
    assert asked.answer("osd ok-to-stop")["ok_to_stop"] is True
    assert asked.answer("osd safe-to-destroy")["safe_to_destroy"] == [9]
    observation = frame.observation
    assert observation.members["osd.9"].health is Health.DOWN
    assert (
        "not in the OSD map"
        in observation.check([move_of(observation, "osd.9", strategy)], []).cause
    )


def test_two_zones_are_refused_by_ceph_and_by_our_own_sum(steps):
    (frame,) = steps["two zones"]
    assert frame.answer("osd ok-to-stop")["ok_to_stop"] is False
    assert not frame.observation.needs_prepare(Prepare(tuple(frame.moves), ()))
    assert frame.observation.check(frame.moves[1:], frame.moves[:1]).reason is Reason.TOO_FEW_COPIES


def test_noout_is_set_on_our_osd_alone_once_approved_and_cleared_once_it_is_back(steps):
    (approved,), ready = steps["approved"], steps["ready to stop"][-1]
    assert approved.observation.needs_prepare(Prepare((approved.move,), ()))
    assert unprepared(approved.observation, approved.move).reason is Reason.ENTERING_MAINTENANCE
    assert steps["setting noout"][0].writes == ["osd set-group noout osd.2"]
    dump = ready.answer("osd dump")
    assert [osd["osd"] for osd in dump["osds"] if "noout" in osd["state"]] == [2]
    assert "noout" not in dump["flags"]
    assert unprepared(ready.observation, ready.move) is None

    *absent, back = [*steps["away"], *steps["coming back"]]
    assert all(f.observation.blocker or f.observation.status(released(f.move)).hold for f in absent)
    assert back.observation.status(released(back.move)).hold is None
    assert cluster_state_of(back.observation).groups.are_clean
    assert steps["clearing noout"][0].writes == ["osd unset-group noout osd.2"]


def test_a_frozen_osd_holds_the_others_though_it_is_up_and_ceph_approves(steps):
    frame = steps["one is frozen"][-1]
    assert frame.answer("osd ok-to-stop")["ok_to_stop"] is True
    assert frame.observation.members["osd.3"].health is Health.UP
    assert "a new report from osd.3 is awaited" in unprepared(frame.observation, frame.move).cause


def test_stale_statistics_hold_though_ceph_approves_a_second_zone(steps):
    (frame,) = steps["stale statistics"]
    assert frame.answer("osd ok-to-stop")["ok_to_stop"] is True
    assert frame.observation.members["osd.2"].health is Health.DOWN
    assert frame.observation.degraded is not None
    assert frame.observation.check([frame.move], []) is not None
    assert "still counts on osd.2" in cluster_state_of(frame.observation).groups.staleness
    later = steps["away"][-1].observation
    assert later.check([frame.move], []).reason is Reason.TOO_FEW_COPIES


def test_a_dead_manager_holds_though_status_is_all_clean(steps):
    states = steps["status with no manager"][0].answer("status")["pgmap"]["pgs_by_state"]
    assert [each["state_name"] for each in states] == ["active+clean"]
    assert "no Ceph manager is answering" in steps["no manager"][0].observation.blocker.cause
    *starting, last = (frame.observation for frame in steps["a new manager"])
    assert all(observation.blocker or observation.degraded for observation in starting)
    assert last.degraded is None


def test_a_withdrawn_exclusion_gets_its_very_weight_back(steps):
    (begun,), observation = steps["just begun"], steps["withdrawn"][-1].observation
    assert steps["weight to 0"][0].writes == ["osd crush reweight osd.0 0"]
    assert unprepared(begun.observation, begun.move).reason is Reason.REPLICATING
    assert not begun.observation.status(begun.move).irreversible
    assert cluster_state_of(observation).maps.crush.weight(0) == Identity.of(begun.move).weight > 0


def test_an_exclusion_holds_until_ceph_names_the_osd_and_all_has_stayed_clean(steps):
    *before, last = steps["emptying"]
    assert {unprepared(f.observation, f.move).reason for f in before} == {Reason.REPLICATING}
    assert last.observation.members["osd.0"].health is Health.DRAINED
    assert last.answer("osd safe-to-destroy")["safe_to_destroy"] == [0]
    named = next(
        f.observation
        for f in before
        if 0 in cluster_state_of(f.observation).raw_status.safe_to_destroy
    )
    assert last.observation.taken_at - named.taken_at >= CLEAN_FOR

    gone = steps["empty and down"][-1]
    assert (gone.observation.members["osd.0"].health, gone.observation.degraded) == (
        Health.DRAINED,
        None,
    )
    assert gone.observation.status(gone.move).undo_on_return
    assert steps["done with it"][0].writes == []


def test_a_group_that_is_scrubbing_is_clean(steps):
    frame = steps["scrubbing"][-1]
    assert any("scrubbing" in group["state"] for group in frame.answer("pg dump")["pg_stats"])
    assert cluster_state_of(frame.observation).groups.are_clean
    assert frame.observation.degraded is None


def test_the_monitors_keep_their_quorum(steps):
    whole, short = steps["healthy"][-1].observation, steps["a monitor is down"][-1].observation
    first, second = (move_of(whole, name, Strategy.REBUILD) for name in ("mon.a", "mon.b"))
    assert whole.check([first], []) is None
    assert whole.check([second], [first]).reason is Reason.TOO_FEW_COPIES
    assert whole.check([first, second], []).reason is Reason.CROWDED_NODE
    assert short.check([first], []).reason is Reason.TOO_FEW_COPIES
