"""Real drains of real Patroni clusters."""

import json

import pytest

from nodeevictor.kube import resources
from nodeevictor.lab import workloads
from tests.support.user import User


@pytest.fixture
async def start(env, lab, nodes, add_nodes):
    from nodeevictor.lab.patroni.cluster import PatroniCluster

    async def start(**options):
        cluster = PatroniCluster(lab, "db", env.namespace, **options)
        await cluster.start()
        await add_nodes("a", "b", "c")
        return cluster

    return start


async def roles(cluster):
    leader = await cluster.leader()
    members = cluster.members()
    return members.pop(leader), *members.values()


async def test_the_leader_moves_to_an_unmarked_node_before_its_pod_goes(env, lab, start):
    cluster = await start(style="zalando", security="basic-auth")
    leader, cordoned, spare = await roles(cluster)
    spec = {"cluster": "db", "secret": cluster.rest.secret_name}
    # Zalando's own PDB, which selects the primary alone and allows nothing.
    labels = cluster.labels | {"spilo-role": "master"}
    await lab.apply(workloads.budget("primary", env.namespace, labels, minAvailable=1))
    before = await env.budgets()
    await env.guard(patroni=spec, settle="1s")
    found = await User(lab.kubeconfig).data("doctor", "-n", env.namespace, code=None)
    assert "fail" not in [e["result"] for e in found["findings"] if e["check"] == "budgets"]
    await User(lab.kubeconfig).run("plan", leader.node_name, "--reboot")
    await env.cordon(cordoned.node_name)
    async with cluster.writer() as writer:
        with lab.kubelet.hold_terminating(leader.name):
            drain = await lab.drain(leader.node_name)
            await env.wait_reason(leader.node_name, "Terminating")
            assert await cluster.leader() == spare.name  # and the old leader has had no signal
        assert await drain.wait(60) == 0
        await lab.destroy_node(leader.node_name)
        await env.wait_event("ZoneClosed", "DrainPolicy", "db")
        loss = await writer.read_back()
    assert (loss.rows, bool(writer.acknowledged)) == (0, True)
    await env.cordon(cordoned.node_name, False)
    await env.wait_clean(before)
    assert cluster.rest.password not in env.daemon.log


async def test_in_synchronous_mode_the_synchronous_standby_takes_over(env, lab, start):
    cluster = await start(style="crunchy", synchronous=True, storage_class="zonal")
    leader, *replicas = await roles(cluster)
    listed = json.loads((await cluster.call(leader.name, "GET", "/cluster"))[1])["members"]
    standby = next(member["name"] for member in listed if member["role"] == "sync_standby")
    await env.guard(patroni={"cluster": "db"}, settle="1s")
    # Every node is marked, as in a managed upgrade, and the drain must finish all the same.
    for replica in replicas:
        await env.cordon(replica.node_name)
    with lab.kubelet.hold_terminating(leader.name):
        await env.request(leader)
        await env.wait_reason(leader.node_name, "Terminating")
        assert await cluster.leader() == standby
    assert await env.is_untouched(*replicas)


async def test_a_replica_counts_only_on_its_own_word_and_the_leaders(env, lab, start):
    cluster = await start()
    leader, leaving, other = await roles(cluster)
    await cluster.suspend_replay(other.name)
    await env.start_daemon()
    await env.apply_policy(patroni={"cluster": "db"})
    await env.wait_condition("Guarded", "True")
    await env.request(leaving)
    await env.wait_answer(leaving.name, 429, "behind in replay")

    with lab.kubelet.hold_ready(other.name):
        async with env.unobserved():
            cluster.resume_replay(other.name)
            await cluster.wait_healthy()
            await lab.kubelet.kill(env.namespace, other.name)
        await env.wait_answer(leaving.name, 429, f"{other.name} in zone")
        listed = json.loads((await cluster.call(leader.name, "GET", "/cluster"))[1])["members"]
        assert {m["name"]: m["state"] for m in listed}[other.name] == "streaming"  # the trap
        assert (await env.pod(other.name)).is_ready

        # A member with no role label is still a member.
        path = resources.PODS.path(env.namespace, other.name)
        await env.kube.patch(path, {"metadata": {"labels": {"role": None}}})
        await env.annotate_node(other.node_name, "paused", "true")
        await env.wait_answer(other.name, 429, "Paused")
        assert (await env.policy())["status"]["members"] == 3
        assert await env.is_untouched(leaving)
        await lab.kubelet.start(env.namespace, other.name)
    await env.wait_gone(leaving, 120)


async def test_a_database_that_cannot_be_read_holds_and_says_why(env, lab, start):
    cluster = await start(replicas=2, security="client-certificate")
    _, replica = await roles(cluster)
    secret = resources.SECRETS.path(env.namespace, cluster.rest.secret_name)
    await env.start_daemon()
    await env.apply_policy(patroni={"cluster": "db"})
    await env.wait_condition("Guarded", "True")
    await env.request(replica)
    report = await env.wait_reason(replica.node_name, "Unreadable")
    assert (report["phase"], "it may need TLS" in report["message"]) == ("Blocked", True)

    await env.kube.patch(secret, {"metadata": {"labels": {"nodeevictor.io/credentials": None}}})
    await env.apply_policy(patroni={"cluster": "db", "secret": cluster.rest.secret_name})
    await env.wait_answer(replica.name, 429, "is not labelled nodeevictor.io/credentials")
    assert await env.is_untouched(replica)

    await env.kube.patch(secret, {"metadata": {"labels": {"nodeevictor.io/credentials": "true"}}})
    await env.wait_gone(replica)  # a database of two keeps one copy


async def test_a_cluster_of_one_restarts_only_where_its_data_returns(env, lab, start):
    cluster = await start(replicas=1)
    (only,) = await roles(cluster)
    await env.guard(patroni={"cluster": "db"})
    await env.request(only)
    assert (await env.wait_reason(only.node_name, "LastCopy"))["phase"] == "Blocked"
    assert await env.is_untouched(only)

    await env.annotate_node(only.node_name, "intent", "reboot")
    assert await (await lab.drain(only.node_name)).wait(60) == 0
    await env.cordon(only.node_name, False)
    await cluster.wait_healthy()


async def test_a_cluster_of_one_on_a_network_volume_is_restarted(env, lab, start):
    cluster = await start(replicas=1, storage_class="zonal")
    (only,) = await roles(cluster)
    await env.guard(patroni={"cluster": "db"})
    assert await (await lab.drain(only.node_name)).wait(60) == 0
    await cluster.wait_healthy()
    assert cluster.members()[only.name].node_name != only.node_name


def replica_with(cluster, name, tags, **postgresql):
    """A StatefulSet of one more member, whose own configuration differs."""
    made = cluster.layout.manifests()[-1]
    made["metadata"]["name"], made["spec"]["replicas"] = name, 1
    template = made["spec"]["template"]["spec"]
    del template["topologySpreadConstraints"]
    (setting,) = (e for e in template["containers"][0]["env"] if e["name"].startswith("PATRONI_"))
    configuration = json.loads(setting["value"]) | {"tags": tags}
    configuration["postgresql"] |= postgresql
    setting["value"] = json.dumps(configuration)
    return made


@pytest.mark.slow
async def test_replicas_that_are_no_current_copies_and_a_pooler_block_nothing(env, lab, start):
    cluster = await start(replicas=2, storage_class="zonal")
    _, upstream = await roles(cluster)
    delay = {"recovery_min_apply_delay": "1h"}
    await lab.apply(
        replica_with(cluster, "cascade", {"replicatefrom": upstream.name}),
        replica_with(cluster, "delayed", {"nofailover": True}, recovery_conf=delay),
        replica_with(cluster, "archive", {"nostream": True}),
        workloads.deployment("pooler", env.namespace, 1, labels={"cluster-name": "db"}),
    )

    async def all_run():
        names = ("cascade-0", "delayed-0", "archive-0")
        return {(await cluster.call(name, "GET", "/health"))[0] for name in names} == {200}

    await lab.until(all_run, "the three replicas run", 180)
    async with cluster.connect() as connection:
        await connection.execute("create table first ()")  # replay waits at this commit
        await connection.execute("create table big as select generate_series(1, 100000)")
    await env.guard(patroni={"cluster": "db"})
    status = (await env.policy())["status"]
    assert status["members"] == 5
    (pooler,) = await lab.wait_ready(env.namespace, 1, "cluster-name=db,!application")
    assert (await env.evict(pooler.name))[0] == 201

    await env.request(upstream)
    await env.wait_gone(upstream)
    driver_state = (await env.state())["memo"]
    assert "archive-0" in driver_state["/uncounted"].split()
