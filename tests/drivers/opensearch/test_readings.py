"""What the driver makes of a real server's answers, and of those answers with one thing changed."""

import asyncio
import json
from unittest import mock

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from nodeevictor.drivers.common.access import Credentials, read_access
from nodeevictor.drivers.common.contract import DriverError
from nodeevictor.drivers.common.transport import (
    NetworkTransport,
)
from nodeevictor.drivers.opensearch import rest
from nodeevictor.drivers.opensearch.statuses import DEAD_AFTER
from nodeevictor.model.drain_state import Strategy
from nodeevictor.model.holds import Reason
from nodeevictor.model.observation import Health
from tests.drivers.opensearch.recording import Replay
from tests.support.observations import cluster_state_of


def health(observation):
    return {name: each.health for name, each in observation.members.items()}


async def test_a_healthy_cluster_has_its_members_sizes_and_its_manager():
    replay = Replay("healthy")
    observation = await replay.read()
    assert (observation.blocker, observation.degraded, observation.warnings) == (None, None, ())
    assert list(health(observation).values()) == [Health.UP] * 3
    leaders = [each.driver_data for each in observation.members.values() if each.leader]
    assert leaders == [replay.scene["state"]["cluster_manager_node"]]
    assert sum(each.data_bytes for each in observation.members.values()) > 4_000_000
    assert observation.database == f"opensearch/{replay.scene['state']['cluster_uuid']}"


async def test_elasticsearchs_names_read_the_same():
    replay = Replay("healthy")
    text = json.dumps(replay.scene).replace('"cluster_manager_node"', '"unknown"')
    replay.scene = json.loads(
        text.replace('"cluster_manager"', '"master"').replace('"data"', '"data_hot"')
    )
    observation = await replay.read()
    assert sum(each.leader for each in observation.members.values()) == 1
    assert all(
        node.takes_shards and node.may_lead for node in cluster_state_of(observation).nodes.values()
    )


@pytest.mark.parametrize(
    ("scene", "words"),
    [
        ("frozen", "the cluster still counts logs-"),
        ("leaderless", "the cluster has no manager"),
        ("refounded, at first sight", "a new cluster has formed without logs-0"),
    ],
)
async def test_a_cluster_that_proves_nothing_holds_everything(scene, words):
    assert words in (await Replay(scene).read()).blocker.cause


async def test_a_cluster_that_empty_nodes_founded_is_known_after_a_restart_of_the_daemon():
    replay = Replay("healthy")
    old = cluster_state_of(await replay.read()).cluster
    replay.restart()
    replay.turn_to("refounded")
    for _ in range(2):
        assert f"may hold the data of the cluster {old}" in (await replay.read()).blocker.cause


async def test_a_new_cluster_counts_once_every_pod_has_joined_it():
    replay = Replay("healthy")
    replay.driver_state = {"/cluster": "an older one"}
    assert (await replay.read()).blocker is None
    assert "an older one" not in replay.driver_state.values()


def unrecovered(replay):
    replay.scene["state"]["blocks"] = {"global": {"1": {"description": "state not recovered"}}}


def without_routing(replay):
    del replay.scene["state"]["routing_table"]


def partitioned(replay):
    del replay.scene["stats"]["nodes"][replay.node_id("logs-0")]


def unreachable(replay):
    del replay.scene["pods"]["logs-0"]["itself"]


def reused_address(replay):
    replay.scene["pods"]["logs-0"]["itself"] = replay.scene["pods"]["logs-1"]["itself"]


def deposed(replay):
    replay.scene["pods"]["logs-0"]["allegiance"]["cluster_manager_node"] = "another"


def restarted(replay):
    replay.scene["pods"]["logs-0"]["allegiance"] = {"cluster_uuid": "_na_"}


def wrong_password(replay):
    for pod in replay.scene["pods"].values():
        pod["itself"] = 401, b"Unauthorized"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (unrecovered, "blocked: state not recovered"),
        (without_routing, "the routing table does not agree"),
        (partitioned, "counts logs-0, which does not answer its manager"),
        (unreachable, "counts logs-0, which does not answer"),
        (reused_address, "reach the same node"),
        (deposed, "follow different managers"),
        (restarted, "lists logs-0, but that node reports another"),
        (wrong_password, "HTTP 401: check the credentials in opensearch.secret"),
    ],
)
async def test_an_answer_that_looks_whole_and_is_not_holds_everything(change, words):
    replay = Replay("healthy")
    change(replay)
    assert words in (await replay.read()).blocker.cause


async def test_a_pod_that_cannot_be_reached_may_be_a_node_of_another_name():
    replay = Replay("healthy")
    replay.scene["state"]["nodes"][replay.node_id("logs-0")]["name"] = "custom"
    unreachable(replay)
    await replay.read()
    replay.now += 10 * DEAD_AFTER
    observation = await replay.read()
    assert observation.members["logs-0"].health is Health.DOWN
    for strategy in (None, *Strategy):
        assert "may be custom" in observation.check([replay.move("logs-0", strategy)], []).cause


async def test_a_yellow_cluster_holds_and_gives_the_allocation_apis_reason():
    replay = Replay("yellow")
    observation = await replay.read()
    assert observation.degraded.cause.endswith(
        "every data node has a copy of shard 0 of yellow already"
    )
    [primary] = [copy["node"] for copy in replay.copies("yellow")["0"] if copy["primary"]]
    other = next(name for name, each in observation.members.items() if each.driver_data != primary)
    hold = observation.check([replay.move(other, Strategy.MAINTENANCE)], [])
    assert (hold.reason, hold.cause) == (Reason.TOO_FEW_COPIES, observation.degraded.cause)


async def test_a_dead_member_blocks_nothing_once_its_shards_and_its_vote_are_elsewhere():
    replay = Replay("left")
    member, replay.moves = replay.moves[0].member, []
    assert health(await replay.read())[member] is Health.DOWN  # it is still a voter

    votes = replay.scene["votes"]["metadata"]["cluster_coordination"]
    votes["last_committed_config"] = votes["last_accepted_config"] = [
        *cluster_state_of(replay.observation).nodes
    ]
    assert health(await replay.read())[member] is Health.DRAINED

    replay.scene["pods"][member] |= {"node": "n1", "phase": "Running", "uid": "starting"}
    assert health(await replay.read())[member] is Health.DOWN  # it may join and be given a shard
    replay.now += DEAD_AFTER
    assert health(await replay.read())[member] is Health.DRAINED

    replay.copies("rows")["0"][0] |= {"state": "INITIALIZING"}
    assert health(await replay.read())[member] is Health.DOWN


@pytest.mark.parametrize(("cluster", "ends"), [("_na_", Health.DRAINED), ("other", Health.DOWN)])
async def test_a_node_that_answers_and_cannot_join_is_dead_too_unless_its_data_is_foreign(
    cluster, ends
):
    replay = Replay("left")
    member = replay.moves.pop().member
    votes = replay.scene["votes"]["metadata"]["cluster_coordination"]
    votes["last_committed_config"] = votes["last_accepted_config"] = [
        *replay.scene["state"]["nodes"]
    ]
    own = {"itself": {"nodes": {"new": {}}}, "allegiance": {"cluster_uuid": cluster}}
    replay.scene["pods"][member] |= {"node": "n1", "phase": "Running", **own}
    assert health(await replay.read())[member] is Health.DOWN
    replay.now += DEAD_AFTER
    assert health(await replay.read())[member] is ends


async def test_a_password_is_not_sent_in_clear_to_a_port_that_expects_tls():
    heard = []

    async def hang_up(reader, writer):
        heard.append(await reader.readuntil(b"\r\n\r\n"))
        writer.close()

    async with await asyncio.start_server(hang_up, "127.0.0.1", 0) as server:
        credentials = read_access({"username": b"admin", "password": b"sesame"}, "a Secret")
        endpoint = rest.endpoint(
            NetworkTransport(), "127.0.0.1", server.sockets[0].getsockname()[1], credentials
        )
        with pytest.raises(DriverError, match="it may need TLS"):
            await rest.Api("logs-0", endpoint).local_node_info()
    assert heard
    assert not any(b"authorization" in request.lower() for request in heard)


async def test_two_operators_clusters_of_one_name_are_not_taken_for_one():
    eck = {
        f"elasticsearch.k8s.elastic.co/{key}": "logs"
        for key in ("cluster-name", "statefulset-name")
    }
    replay = Replay("healthy")
    replay.sets["logs-es"] = eck
    with pytest.raises(DriverError, match="another operator's cluster of the same name"):
        await replay.read()


async def test_managers_with_no_data_node_and_no_index_do_not_prove_a_disk_spare():
    replay = Replay("left")
    member, state = replay.moves.pop().member, replay.scene["state"]
    del state["routing_table"]
    for node in replay.scene["stats"]["nodes"].values():
        node |= {"roles": ["cluster_manager"], "indices": {"store": {"size_in_bytes": 0}}}
    votes = replay.scene["votes"]["metadata"]["cluster_coordination"]
    votes["last_committed_config"] = votes["last_accepted_config"] = [*state["nodes"]]
    # A restarted node that the cluster turns away does not say whose data it has.
    own = {"itself": {"nodes": {"old": {}}}, "allegiance": {"cluster_uuid": "_na_"}}
    replay.scene["pods"][member] |= {"node": "n1", "phase": "Running", **own}
    await replay.read()
    replay.now += DEAD_AFTER
    observation = await replay.read()
    assert Health.DRAINED not in health(observation).values()
    assert f"{member} may hold an older one's data" in observation.blocker.cause

    replay.driver_state = {"/cluster": state["cluster_uuid"]}  # it is known to be the same cluster
    assert (await replay.read()).blocker is None


async def test_a_read_only_cluster_is_not_blamed_on_the_credentials():
    reason = "blocked by: [FORBIDDEN/6/cluster read-only (api)];"
    error = {"error": {"type": "cluster_block_exception", "reason": reason}, "status": 403}
    call = mock.AsyncMock(return_value=(403, json.dumps(error).encode()))
    api = rest.Api("logs-0", mock.Mock(call=call))
    with pytest.raises(DriverError, match="cluster read-only"):
        await api.change_settings({"persistent": {"any": None}})


@pytest.mark.parametrize(
    ("version", "query"),
    [("3.5.0", "local=true"), ("9.1.4", "local=true"), ("9.2.0", ""), ("10.0.0-SNAPSHOT", "")],
)
async def test_the_parameter_local_is_left_out_where_it_is_deprecated(version, query):
    asked = []

    async def answer(request):
        asked.append(request.query_string)
        return web.json_response({"nodes": {"id": {"version": version}}, "cluster_uuid": "c"})

    async with RawTestServer(answer) as server:
        api = rest.Api(
            "logs-0", rest.endpoint(NetworkTransport(), server.host, server.port, Credentials())
        )
        await api.cluster_identity(await api.local_node_info())
    assert asked[1:] == [query]
