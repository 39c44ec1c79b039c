"""Real Patroni and PostgreSQL under the stand-in kubelet."""

import json
import ssl

import aiohttp
import pytest

from nodeevictor.lab.ledger import Loss
from nodeevictor.lab.patroni import PatroniCluster, RestSecurity, Style


async def anonymous(cluster, member, method, path):
    """The status of a call that trusts the cluster's authority and has no credentials."""
    async with aiohttp.request(
        method,
        f"https://{cluster.members()[member].status['podIP']}:8008{path}",
        ssl=ssl.create_default_context(cadata=cluster.rest.ca.decode()),
        server_hostname=cluster.rest.server_name,
    ) as response:
        return response.status


async def test_rows_survive_lag_a_switchover_and_a_rebuild(lab, namespace, nodes, add_nodes):
    cluster = PatroniCluster(
        lab, "orders", namespace, rebuild_rate="5M", security=RestSecurity.CLIENT_CERTIFICATE
    )
    await cluster.start()
    first = await cluster.leader()
    replica, other = sorted(cluster.members().keys() - {first})
    assert cluster.members()[first].metadata.labels["role"] == "primary"
    with pytest.raises(aiohttp.ClientError):
        await anonymous(cluster, first, "GET", "/patroni")

    async with cluster.writer() as writer:
        await cluster.suspend_replay(replica)
        xlog = json.loads((await cluster.call(replica, "GET", "/patroni"))[1])["xlog"]
        assert xlog["received_location"] - xlog["replayed_location"] > 1 << 20
        assert not await cluster.is_healthy()
        cluster.resume_replay(replica)
        await cluster.wait_healthy()

        await cluster.switch_over(replica)
        assert await cluster.leader() == replica

        node = cluster.members()[other].node_name
        await add_nodes("abc"[nodes.index(node)])
        await lab.destroy_node(node)

        async def is_rebuilding():
            return "creating replica" in (await cluster.call(other, "GET", "/patroni"))[1]

        await lab.until(is_rebuilding, f"{other} rebuilds")
        assert cluster.members()[other].is_ready
        await cluster.wait_healthy()

    assert await writer.read_back() == Loss(0, is_readable=True)
    assert writer.longest_pause > 0.2
    async with cluster.connect() as connection:
        table = await connection.fetchval("select relname from pg_stat_user_tables")
        await connection.execute(f"delete from {table} where id < 3")
    assert await writer.read_back() == Loss(3, is_readable=True)
    for member in cluster.members():
        await lab.kubelet.kill(namespace, member)
    assert await writer.read_back(1) == Loss(len(writer.acknowledged), is_readable=False)


@pytest.mark.parametrize(
    ("style", "security", "role_label", "refusal"),
    [
        (Style.ZALANDO, RestSecurity.BASIC_AUTH, "spilo-role", 401),
        (
            Style.CRUNCHY,
            RestSecurity.CLIENT_CERTIFICATE,
            "postgres-operator.crunchydata.com/role",
            403,
        ),
    ],
)
async def test_an_operators_labels_with_a_synchronous_standby(
    lab, namespace, nodes, style, security, role_label, refusal
):
    cluster = PatroniCluster(
        lab,
        "orders",
        namespace,
        replicas=2,
        storage_class="zonal",
        synchronous=True,
        style=style,
        security=security,
    )
    await cluster.start()
    leader = await cluster.leader()
    assert [pod.name for pod in await lab.pods(namespace, f"{role_label}=master")] == [leader]
    async with cluster.connect() as connection:
        assert await connection.fetchval("select sync_state from pg_stat_replication") == "sync"
    assert await anonymous(cluster, leader, "POST", "/reload") == refusal
    assert (await cluster.call(leader, "POST", "/reload"))[0] == 202
