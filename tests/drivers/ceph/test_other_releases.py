"""What later releases of Ceph and Rook, and their rarer layouts, do differently."""

import asyncio

import msgspec
import pytest

from nodeevictor.drivers.ceph.crush import Crush
from nodeevictor.drivers.ceph.responses import CrushMap, Pool
from nodeevictor.drivers.common.contract import DriverError
from nodeevictor.model.drain_state import Strategy
from nodeevictor.model.holds import Reason
from nodeevictor.model.observation import Health
from tests.drivers.ceph.bench import DriverHarness
from tests.drivers.ceph.lab_model import cluster
from tests.drivers.ceph.lab_model.cluster import Server
from tests.drivers.ceph.stand_in import move_of, unprepared


async def test_a_pg_temp_entry_that_only_changes_the_primary_holds_nothing():
    harness = DriverHarness()
    entry = {"pgid": "1.0", "osds": harness.model.groups[0].up[::-1]}
    harness.edits["osd dump"] = lambda answer: answer.update(pg_temp=[entry])
    assert (await harness.read()).degraded is None
    entry["osds"] = entry["osds"][1:]
    assert (await harness.read()).degraded.reason is Reason.STALE_READING


async def test_a_restart_follows_a_long_period_of_the_statistics(monkeypatch):
    monkeypatch.setattr(cluster, "STATISTICS_PERIOD", 60)
    harness, seen = DriverHarness(), {}
    harness.wait(60)

    def stagger(answer):
        """Each OSD reports on a clock of its own."""
        for report in answer["osd_stats"]:
            report["seq"] = (int(harness.now) + 15 * report["osd"]) // 61

    harness.edits["pg dump"] = stagger
    move = await harness.prepare(move_of(await harness.read(), "osd.2", Strategy.MAINTENANCE))
    for observation in await harness.watch(240, move):
        seen[observation.taken_at - move.started_at] = (
            unprepared(observation, move) or observation.degraded
        )
    assert all(hold for at, hold in seen.items() if at < 45), "not every OSD has reported"
    assert not any(hold for at, hold in seen.items() if at > 130)


async def test_a_destroyed_osd_blocks_nothing_once_its_data_is_rebuilt():
    harness = DriverHarness()
    harness.model.stop(harness.server("osd.0"))
    harness.objects["pods"].remove(harness.pod("osd.0"))
    destroyed = {"uuid": "00000000-0000-0000-0000-000000000000", "state": ["destroyed", "exists"]}
    harness.edits["osd dump"] = lambda answer: answer["osds"][0].update(destroyed)
    member_status = (await harness.read()).members["osd.0"]
    assert (member_status.health, "delete" in member_status.detail) == (Health.DOWN, False)
    observation = (await harness.watch(120))[-1]
    assert (observation.members["osd.0"].health, observation.degraded) == (Health.DRAINED, None)


@pytest.mark.parametrize(("op", "places"), [("choose_indep", 5), ("choosemsr", 6)])
def test_only_a_rule_that_backtracks_avoids_a_rack_with_too_few_hosts(op, places):
    def bucket(number, kind, items):
        children = [{"id": each, "weight": 1} for each in items]
        named = {"name": f"{kind}{number}", "type_id": len(kind), "type_name": kind}
        return {"id": number, **named, "items": children}

    choices = [{"op": op, "num": 3, "type": "rack"}, {"op": op, "num": 2, "type": "host"}]
    dump = {
        "devices": [],
        "buckets": [
            bucket(-1, "root", range(-13, -9)),
            *(bucket(-10 - n, "rack", (-20 - 2 * n, -21 - 2 * n)) for n in range(4)),
            *(bucket(-20 - n, "host", [n]) for n in range(8)),
        ],
        "rules": [{"rule_id": 0, "steps": [{"op": "take", "item": -1}, *choices, {"op": "emit"}]}],
    }
    crush = Crush(msgspec.convert(dump, CrushMap))
    pool = Pool(pool=1, pool_name="p", size=6, min_size=5, crush_rule=0, pg_num=1)
    assert crush.places(pool, set(range(1, 8))) == places
    assert crush.places(pool, set(range(2, 8))) == 6  # a rack with no weight is never chosen


async def test_two_zones_are_refused_even_if_ok_to_stop_has_missed_their_groups():
    harness = DriverHarness()
    harness.edits["osd ok-to-stop"] = 0, b'{"ok_to_stop":true,"osds":[2,3]}', b""
    observation = await harness.read()
    first, second = (move_of(observation, n, Strategy.MAINTENANCE) for n in ("osd.2", "osd.3"))
    observation = await harness.read(first, second)
    assert observation.check([first], []) is None
    assert observation.check([second], [first]).reason is Reason.TOO_FEW_COPIES


async def test_large_output_is_read_less_often_and_has_a_limit(monkeypatch):
    harness, pauses = DriverHarness(), []

    async def sleep(seconds):
        pauses.append(round(seconds))
        harness.wait(round(seconds))

    monkeypatch.setattr(asyncio, "sleep", sleep)
    await harness.watch(6)
    assert pauses == []
    for mebibytes, pause in ((20, 2), (60, 8)):  # beyond the usual 3 s
        harness.edits["pg dump"] = lambda answer, n=mebibytes: answer.update(more="x" * (n << 20))
        await harness.watch(3)
        del harness.edits["pg dump"]
        assert (await harness.watch(3))[0].blocker is None
        assert pauses.pop() == pause
    harness.edits["pg dump"] = 0, b" " * (65 << 20), b""
    with pytest.raises(DriverError, match=f"printed more than {64 << 20} bytes"):
        await harness.read()


async def test_a_floating_monitor_is_a_member():
    harness = DriverHarness()
    harness.model.monitors["d"] = Server()
    harness.model.start(harness.model.monitors["d"])
    harness.deploy("rook-ceph-mon-d", {"app": "rook-ceph-floating-mon", "mon": "d"}, "node-0")
    harness.wait(10)
    member_status = (await harness.read()).members["mon.d"]
    assert (member_status.health, member_status.pod_uid) == (
        Health.UP,
        harness.pod("mon.d")["metadata"]["uid"],
    )


async def test_a_pod_that_only_borrows_rooks_label_blocks_nothing():
    harness = DriverHarness()
    pod = harness.add_pod("rook-ceph-osd-debug", {"app": "rook-ceph-osd"}, "node-0")
    name = f"pod/{pod['metadata']['name']}"
    assert (await harness.read()).members[name].health is Health.DOWN, "it mounts its node's disks"
    pod["spec"]["volumes"] = []
    assert (await harness.read()).members[name].health is Health.DRAINED
