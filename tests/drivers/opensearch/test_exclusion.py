"""Emptying a node, from a real server's answers."""

import pytest
from msgspec.structs import replace

from nodeevictor.drivers.common.contract import DriverError
from nodeevictor.drivers.common.copying import STALLS_AFTER
from nodeevictor.drivers.opensearch.settings import ENABLE, EXCLUDE, EXCLUDE_ID, NOTE
from nodeevictor.model.drain_state import Stage, Strategy
from nodeevictor.model.holds import Reason
from nodeevictor.model.observation import Health
from nodeevictor.model.plan import Prepare
from tests.drivers.opensearch.recording import Replay
from tests.support.observations import released

EXCLUSION = Strategy.EXCLUSION


async def healthy(**persistent):
    replay = Replay("healthy")
    replay.scene["settings"]["persistent"] = persistent
    await replay.read()
    return replay


@pytest.mark.parametrize("theirs", [None, "", "gone-1, gone-2", ["gone-1", "gone-2"]])
async def test_it_excludes_by_persistent_id_and_restores_the_setting_exactly(theirs):
    before = {} if theirs is None else {EXCLUDE_ID: theirs}
    replay = await healthy(**before)
    first, second = (replay.move(member, EXCLUSION) for member in ("logs-0", "logs-1"))
    await replay.prepare(first)
    await replay.prepare(first)
    assert [set(write["persistent"]) for write in replay.writes] == [{EXCLUDE_ID, NOTE}]
    await replay.prepare(first, second)
    await replay.finish(first, remaining=(second,))
    kept = ["gone-1", "gone-2"] if theirs else []
    assert replay.scene["settings"]["persistent"][EXCLUDE_ID].split(",") == [
        *kept,
        second.driver_data,
    ]
    await replay.finish(second)
    assert replay.scene["settings"]["persistent"] == before


async def test_entries_of_other_writers_stay_even_if_they_name_our_node():
    replay = await healthy()
    first, second = (replay.move(member, EXCLUSION) for member in ("logs-0", "logs-1"))
    replay.scene["settings"]["persistent"][EXCLUDE_ID] = first.driver_data
    await replay.prepare(first, second)
    replay.scene["settings"]["persistent"][EXCLUDE_ID] += ",added-since"
    await replay.finish(first, second)
    assert replay.scene["settings"]["persistent"] == {
        EXCLUDE_ID: f"{first.driver_data},added-since"
    }


async def test_an_entry_that_someone_dropped_holds_the_empty_node_and_is_put_back():
    replay = Replay("emptied")
    assert await replay.unprepared() is None
    replay.scene["settings"]["persistent"][EXCLUDE_ID] = "theirs"
    assert (await replay.unprepared()).reason is Reason.REPLICATING
    assert replay.observation.needs_prepare(Prepare(tuple(replay.moves), ()))
    await replay.prepare(*replay.moves)
    assert await replay.unprepared() is None


async def test_a_node_that_was_wiped_is_excluded_under_its_new_id_and_a_successor_is_not():
    replay = await healthy()
    move = replay.move("logs-0", EXCLUSION, driver_data="its-old-id")
    await replay.prepare(replace(move, node="the-node-that-it-has-left"))
    assert replay.writes == []
    await replay.prepare(move)
    assert replay.writes[0]["persistent"][EXCLUDE_ID] == replay.node_id("logs-0")


@pytest.mark.parametrize(
    ("scene", "reason", "words"),
    [
        ("overridden", Reason.STALLED, f"the transient setting {EXCLUDE_ID}=left-over overrides"),
        ("stuck", Reason.STALLED, 'the rule awareness lets no node take shard 0 of rows ("there'),
        ("relocating", Reason.REPLICATING, "holds 2 shards"),
    ],
)
async def test_a_green_cluster_does_not_free_a_node_that_has_shards(scene, reason, words):
    hold = await Replay(scene).unprepared()
    assert (hold.reason, words in hold.cause) == (reason, True), hold
    assert hold.transfer.bytes_left


async def test_a_transient_pause_of_allocation_is_named_as_what_stops_it():
    replay = Replay("stuck")
    replay.scene["settings"]["transient"][ENABLE] = "none"
    assert f"the transient setting {ENABLE}=none" in (await replay.unprepared()).cause


async def test_progress_has_a_rate_and_only_a_copy_that_is_not_running_stalls():
    replay = Replay("relocating")
    total = (await replay.unprepared()).transfer.bytes_total
    store = replay.scene["stats"]["nodes"][replay.moves[0].driver_data]["indices"]["store"]
    store["size_in_bytes"], replay.now = total - 1000, 10
    transfer = (await replay.unprepared()).transfer
    assert (transfer.bytes_left, transfer.bytes_per_second) == (total - 1000, 100)
    replay.now += 2 * STALLS_AFTER
    assert (await replay.unprepared()).reason is Reason.REPLICATING  # a large shard takes its time
    for copies in replay.copies("rows").values():
        for copy in copies:
            copy |= {"state": "STARTED", "relocating_node": None}
    assert (await replay.unprepared()).reason is Reason.STALLED


def incoming(replay, node_id):
    replay.copies("rows")["0"][0] |= {"state": "RELOCATING", "relocating_node": node_id}


def has_bytes(replay, node_id):
    replay.scene["stats"]["nodes"][node_id]["indices"]["store"]["size_in_bytes"] = 208


def just_restarted(replay, node_id):
    for copy in replay.copies("rows")["0"]:
        copy |= {"state": "UNASSIGNED", "node": None}


@pytest.mark.parametrize("change", [incoming, has_bytes, just_restarted])
async def test_a_node_that_only_looks_empty_is_held(change):
    replay = Replay("emptied")
    change(replay, replay.moves[0].driver_data)
    assert (await replay.unprepared()).reason is Reason.REPLICATING


async def test_a_node_that_has_died_is_not_empty():
    replay = Replay("away")
    replay.moves = [replace(replay.moves[0], strategy=EXCLUSION, stage=Stage.RELEASING)]
    assert "rows lacks 1 shard" in (await replay.unprepared()).cause
    assert replay.observation.members[replay.moves[0].member].health is Health.DOWN


async def test_it_cannot_be_withdrawn_while_the_evicted_node_is_still_in_the_cluster():
    replay = Replay("emptied")
    assert not (await replay.read()).status(replay.moves[0]).irreversible
    replay.scene["pods"][replay.moves[0].member]["deleted"] = "2026-01-01T00:00:00Z"
    assert (await replay.read()).status(replay.moves[0]).irreversible


async def test_a_voters_disk_may_go_at_once_and_its_zone_stays_open_until_the_vote_is_back():
    replay = Replay("left")
    assert await replay.unprepared() is None
    move = replay.moves[0]
    member_status = replay.observation.members[move.member]
    assert (member_status.health, member_status.needs_replacement) == (Health.DRAINED, True)
    assert "lacks a voter" in replay.observation.status(released(move)).hold.cause
    replay.turn_to("rejoined")
    assert (await replay.read()).status(released(move)).hold is None


@pytest.mark.parametrize(
    ("scene", "transient", "words"),
    [
        ("healthy", {}, None),  # its index on every node just sheds a replica
        ("lone", {}, None),
        ("wide", {}, "2 data nodes could take shards, and wide needs 3"),
        ("healthy", {f"{EXCLUDE}_name": "none_excluded"}, None),
        ("healthy", {f"{EXCLUDE}_name": "*-1"}, f"transient setting {EXCLUDE}_name=*-1 excludes"),
    ],
)
async def test_it_starts_only_if_the_shards_have_somewhere_to_go(scene, transient, words):
    replay = Replay(scene).without_awareness()
    replay.scene["settings"]["transient"] |= transient
    hold = (await replay.read()).check([replay.move("logs-0", EXCLUSION)], [])
    assert (hold.reason, words in hold.cause) == (Reason.NO_CAPACITY, True) if words else not hold
    assert any("may be left over" in each for each in replay.observation.warnings) == (
        "*" in str(words)
    )


async def test_it_starts_only_if_the_other_disks_have_room():
    replay = Replay("healthy").without_awareness()
    for node in replay.scene["stats"]["nodes"].values():
        node["fs"]["total"]["available_in_bytes"] = 1024
    hold = (await replay.read()).check([replay.move("logs-0", EXCLUSION)], [])
    assert (hold.reason, "2.0 KiB free" in hold.cause) == (Reason.NO_CAPACITY, True)


@pytest.mark.parametrize(("role", "has_room"), [("data", True), ("warm", False), ("search", False)])
async def test_a_warm_or_search_node_is_no_home_for_a_data_nodes_shards(role, has_room):
    replay = Replay("healthy").without_awareness()
    replay.scene["stats"]["nodes"][replay.node_id("logs-1")]["roles"] = ["cluster_manager", role]
    hold = (await replay.read()).check([replay.move("logs-0", EXCLUSION)], [])
    assert (hold and hold.reason) is (None if has_room else Reason.NO_CAPACITY)


@pytest.mark.parametrize(("zone", "may_go"), [("a", True), ("b", False)])
async def test_a_zones_nodes_are_emptied_together_only_if_a_like_node_remains(zone, may_go):
    replay = Replay("healthy")
    like, state = replay.node_id("logs-0"), replay.scene["state"]
    for extra in ("x", "y"):
        attributes = state["nodes"][like]["attributes"] | {"zone": zone}
        state["nodes"][extra] = {"name": extra, "attributes": attributes}
        replay.scene["stats"]["nodes"][extra] = replay.scene["stats"]["nodes"][like]
    votes = replay.scene["votes"]["metadata"]["cluster_coordination"]
    votes["last_committed_config"] = votes["last_accepted_config"] = list(state["nodes"])
    observation = await replay.read()
    in_zone_a = [name for name, pod in replay.scene["pods"].items() if "-a-" in pod["node"]]
    first, second = (replay.move(member, EXCLUSION) for member in in_zone_a)
    assert observation.check([first], []) is None
    assert (observation.check([second], [first]) is None) == may_go


async def test_an_entry_of_ours_with_no_move_is_named():
    replay = Replay("emptied")
    replay.moves = []
    assert f"is left in {EXCLUDE_ID}: remove it" in (await replay.read()).warnings[0]


async def test_a_note_that_someone_has_spoilt_is_never_guessed_at():
    with pytest.raises(DriverError, match=f"{NOTE} is not as we wrote it"):
        await healthy(**{NOTE: "oops"})
