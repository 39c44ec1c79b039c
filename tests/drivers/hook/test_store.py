"""The daemon and the real control plane, guarding the tests' sharded store."""

import pytest

from nodeevictor.kube import resources
from tests.drivers.hook.etcd_cluster import credentials
from tests.drivers.hook.faults import FAULTS
from tests.drivers.hook.store import IMAGE, PASSWORD, SHARDS, Store


@pytest.fixture
async def start(env, lab, nodes):
    async def start(storage="local", **options):
        store = Store(["db-0", "db-1", "db-2"], lab.addresses.database_port)
        lab.kubelet.images[IMAGE] = store
        await lab.apply(credentials("hook", env.namespace))
        pods = await env.stateful_set(storage=storage, container={"image": IMAGE}, **options)
        store.fill()
        login = {"secret": "hook", "allowPlaintextPassword": True}
        return store, pods, {"matchLabels": {"app": "db"}, "port": store.port, **login}

    return start


async def test_an_exclusion_is_undone_if_it_can_be_and_otherwise_finished(
    env, lab, start, add_nodes, validate
):
    store, (first, second, _), spec = await start()
    await env.guard(hook=spec)
    await add_nodes("a", "b", "c")

    store.may_copy = 0
    await env.request(first)
    await env.wait_answer(first.name, 429, "db-0 is being excluded: 4.0 KiB left to copy")
    assert store.leader != first.name
    store.may_copy = 1
    await env.wait_answer(first.name, 429, "3.0 KiB left to copy at ")
    await env.cordon(first.node_name, False)
    await env.wait_clean({})
    assert (store.moves, await env.is_untouched(first)) == ({}, True)

    # This one outlives both its drain and the daemon that began it.
    store.irreversible, store.calls = True, []
    await env.request(second)
    await env.wait_reason(second.node_name, "Replicating")
    await lab.until(lambda: store.moves, "the exclusion is set")
    await env.daemon.kill()
    await env.cordon(second.node_name, False)
    await env.daemon.start()
    await env.wait_reason(second.node_name, "Irreversible")
    assert store.orders("finish") == []
    store.may_copy = float("inf")
    await env.wait_clean({})
    assert len({order["id"] for order in store.orders("prepare") + store.orders("finish")}) == 1
    assert (store.moves, await env.is_untouched(second)) == ({}, True)

    # A whole drain. The pod stays Pending on its claim until the node has gone.
    with lab.kubelet.hold_terminating(first.name):
        drain = await lab.drain(first.node_name)
        await env.wait_reason(first.node_name, "Terminating")
        assert store.on_disk(first.name) == {}
    assert await drain.wait(60) == 0
    await env.request(second)
    await env.wait_answer(second.name, 429, "1 would be up, and the data needs 2")
    await lab.destroy_node(first.node_name)
    await env.wait_gone(second)
    await env.wait_answer(second.name, 404)
    await lab.destroy_node(second.node_name)
    await env.wait_ready(3)
    await env.wait_clean({})
    assert (store.read_back(), store.moves) == (SHARDS, {})
    assert all(len(holders) == 2 for holders in store.holders.values())
    for kind in ("Prepare", "Finish"):
        validate(store.orders(kind.lower())[0], kind)


async def test_bad_answers_and_other_peoples_maintenance_hold_and_are_named(
    env, lab, start, add_nodes
):
    store, (_, leaving, other), spec = await start("zonal")

    async def is_held(words):
        await env.wait_answer(leaving.name, 429, words)
        assert await env.is_untouched(leaving)

    # Even the leaving member's own bad answer holds, though the others could do without it.
    store.tampering[leaving.name] = FAULTS["malformed"][0]
    await env.start_daemon()
    await env.apply_policy(hook=spec)
    await env.wait_condition("Guarded", "True")
    await env.request(leaving)
    for fault in ("malformed", "oversized", "another pod's", "slow"):
        store.tampering[leaving.name], words = FAULTS[fault]
        await is_held(words)
    assert (await env.wait_reason(leaving.node_name, "Unreadable"))["phase"] == "Blocked"

    theirs = {"id": "by-hand", "member": other.name, "strategy": "Maintenance"}
    store.moves["by-hand"] = theirs
    store.tampering.clear()
    await is_held("someone else has set the Maintenance of db-2 (by-hand)")

    secret = resources.SECRETS.path(env.namespace, "hook")
    await env.kube.patch(secret, {"metadata": {"labels": None}})
    await is_held("Secret hook is not labelled nodeevictor.io/credentials")
    assert store.moves.pop("by-hand") == theirs
    assert {(call, password) for _, call, _, password in store.calls} == {("state", None)}

    # With no other node in its zone, the member stays away.
    await lab.apply(credentials("hook", env.namespace))
    await env.wait_gone(leaving)
    await env.wait_answer(leaving.name, 404)
    await env.request(other)
    await env.wait_answer(other.name, 429, "OtherZoneOpen")
    await env.cordon(other.node_name, False)
    assert [move["strategy"] for move in store.moves.values()] == ["Maintenance"]
    assert store.copied == 0

    # A maintenance that vanishes is not set again, and the store heals.
    store.moves.clear()
    prepared = len(store.orders("prepare"))
    await lab.until(lambda: store.orders("finish"), "the daemon gives the maintenance up")
    assert (len(store.orders("prepare")), store.moves, store.copied) == (prepared, {}, 4)
    await env.cordon(leaving.node_name, False)
    await env.wait_ready(3)
    await env.wait_clean({})
    assert store.read_back() == SHARDS
    assert PASSWORD not in env.daemon.log


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["Exclusion", "Rebuild"])
async def test_an_evacuation_moves_a_member_off_a_node_that_stays(env, start, add_nodes, strategy):
    store, (leaving, *others), spec = await start()
    await add_nodes("a", "b", "c")
    await env.guard(hook=spec, strategy=strategy, deleteClaims=True)
    await env.annotate_node(leaving.node_name, "evacuate", "true")
    assert (await env.wait_successor(leaving)).node_name != leaving.node_name
    await env.wait_ready(3)
    await env.wait_clean({})
    assert {order["strategy"] for order in store.orders("prepare")} == {strategy}
    assert (store.read_back(), store.moves) == (SHARDS, {})
    assert await env.is_untouched(*others)


async def test_a_pod_on_its_nodes_network_is_never_called(env, start):
    store, (leaving, *_), spec = await start("zonal", pod_spec={"hostNetwork": True})
    await env.start_daemon()
    await env.apply_policy(hook=spec)
    await env.wait_condition("Guarded", "True")
    await env.request(leaving)
    await env.wait_answer(leaving.name, 429, "is on its node's network")
    assert store.calls == []
