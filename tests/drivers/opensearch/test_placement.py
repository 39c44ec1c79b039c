"""Tiers, filters and awareness, which decide beforehand that an exclusion would move nothing."""

import pytest

from nodeevictor.model.drain_state import Strategy
from nodeevictor.model.holds import Reason
from tests.drivers.opensearch.recording import Replay

AWARENESS = "cluster.routing.allocation.awareness"


def cluster(*kinds, routing=None):
    """The index rows has two copies, on logs-0 and logs-1. Each kind is a role or a zone."""
    replay = Replay("healthy")
    scene, ids = replay.scene, [*map(replay.node_id, ("logs-0", "logs-1", "logs-2")), "x", "y"]
    scene["settings"]["persistent"] = {}
    for node_id, kind in zip(ids, kinds, strict=False):
        role, zone = (kind, "a") if kind.startswith("data") else ("data", kind)
        scene["state"]["nodes"].setdefault(node_id, {"name": node_id})["attributes"] = {
            "zone": zone
        }
        stats = scene["stats"]["nodes"]
        stats[node_id] = stats[ids[0]] | {"roles": ["master", role]}
    for copies in replay.copies("rows").values():
        for copy, node_id in zip(copies, ids, strict=False):
            copy["node"] = node_id
    settings = {"index": {"routing": {"allocation": routing or {}}}}
    scene["expansion"]["metadata"]["indices"]["rows"] = {"settings": settings}
    return replay


async def refusal(replay):
    hold = (await replay.read()).check([replay.move("logs-0", Strategy.EXCLUSION)], [])
    assert hold is None or hold.reason is Reason.NO_CAPACITY
    return hold and hold.cause


@pytest.mark.parametrize(
    ("tiers", "spare", "words"),
    [
        ("data_hot", "data_warm", "the tier data_hot"),
        ("data_cold,data_hot,data_warm", "data_warm", "the tier data_hot"),
        ("data_hot", "data_hot", None),
        ("data_hot", "data", None),
        ("data_warm,data_hot", "data_warm", None),
    ],
)
async def test_each_tier_is_a_pool_of_its_own(tiers, spare, words):
    routing = {"include": {"_tier_preference": tiers}}
    cause = await refusal(cluster("data_hot", "data_hot", "data_warm", spare, routing=routing))
    assert (words in cause) if words else cause is None


@pytest.mark.parametrize(
    ("routing", "is_held"),
    [
        ({"require": {"zone": "a"}}, True),
        ({"include": {"zone": "a,c"}}, True),
        ({"exclude": {"_name": "*-2"}}, True),
        ({"include": {"zone": "a, b"}}, False),
        ({"require": {"zone": ""}, "include": {"_ip": "10.*"}}, False),
    ],
)
async def test_an_index_is_moved_only_where_its_filters_allow(routing, is_held):
    assert bool(await refusal(cluster(*"aab", routing=routing))) == is_held


@pytest.mark.parametrize("where", ["the cluster's settings", "opensearch.yml"])
@pytest.mark.parametrize(
    ("zones", "forced", "is_held"),
    [("abb", None, True), ("aba", None, False), ("abc", None, False), ("aaa", "a,b", True)],
)
async def test_awareness_keeps_a_copy_in_its_zone(zones, forced, is_held, where):
    replay = cluster(*zones)
    if where == "opensearch.yml":
        awareness = {"attributes": "zone", "force": {"zone": {"values": forced or ""}}}
        settings = {"cluster": {"routing": {"allocation": {"awareness": awareness}}}}
        replay.scene["configuration"] = {"nodes": {"manager": {"settings": settings}}}
    else:
        replay.scene["settings"]["persistent"] = {
            f"{AWARENESS}.attributes": ["zone"],
            f"{AWARENESS}.force.zone.values": forced or "",
        }
    cause = await refusal(replay)
    assert ("awareness of zone" in cause) if is_held else cause is None
