"""Counts the work that an event costs the real daemon, against the benchmark's stand-in."""

import asyncio
import contextlib
import math
import time
from collections import Counter

import pytest

from benchmarks.scale import objects
from benchmarks.scale.api_server import serving
from benchmarks.scale.store import MEMBERS_OF_A_POLICY, Store
from nodeevictor.daemon.app import build_daemon
from nodeevictor.daemon.controllers.drain import publication
from nodeevictor.daemon.policy.tracker import PolicyTracker
from nodeevictor.daemon.runtime.credential import Credential
from nodeevictor.daemon.settings import Settings
from nodeevictor.drivers.common.transport import NetworkTransport
from nodeevictor.drivers.workload import driver as workload
from nodeevictor.kube.client import connect
from nodeevictor.kube.objects import NodeTerm
from nodeevictor.model import names
from nodeevictor.model.observation import Traits
from nodeevictor.model.snapshot import Storage

POLICIES = 4
NODE = objects.node_name(0)
ON_THAT_NODE = {"store-0", "store-2"}
ZONE = "topology.kubernetes.io/zone"


async def until(condition):
    async with asyncio.timeout(120):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.01)


class Site:
    def __init__(self, store, server, daemon, placed):
        self.store, self.server, self.placed = store, server, placed
        self.policies, self.cluster, self.clock = daemon.policies, daemon.cluster, daemon.clock

    def member(self):
        return self.policies.view("team-0/store-0").members["store-0-0"]

    def status(self):
        return self.store.get("drainpolicies", "team-0", "store-0").get("status", {})

    async def settle(self):
        """Until each policy has taken a reading that nothing asked for, and has been planned."""
        views = self.policies.views
        await until(lambda: len(views()) == POLICIES)
        await until(lambda: all(len(v.state.disks) == MEMBERS_OF_A_POLICY for v in views()))
        await self.readings(3)
        await until(lambda: not any(view.changed for view in views()))
        self.placed.clear()

    async def readings(self, count):
        views = self.policies.views
        for _ in range(count):
            now = self.clock()
            await until(lambda t=now: all((view.last_read_at or 0) > t for view in views()))


@contextlib.asynccontextmanager
async def leading(kube):
    without = ("certificates", "permissions", "webhook_config", "webhook_probe")
    credential = Credential("the-daemon", "its-token")
    daemon = build_daemon(
        kube,
        Settings(),
        time.time,
        transport=NetworkTransport(),
        credential=credential,
        without=without,
    )
    daemon.leadership.lead(1, until=math.inf)
    running = asyncio.create_task(daemon.run())
    try:
        yield daemon
    finally:
        running.cancel()
        await asyncio.wait([running])


@contextlib.asynccontextmanager
async def settled_site(folder):
    store, placed, place = Store(POLICIES), Counter(), PolicyTracker._place_members

    def counted(tracker):
        placed[tracker.store.name] += 1
        return place(tracker)

    kubeconfig = folder / "kubeconfig"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(workload, "Traits", lambda **its: Traits(**its | {"rest_interval": 0.2}))
        patch.setattr(PolicyTracker, "_place_members", counted)
        async with serving(store, kubeconfig) as server, connect(kubeconfig) as kube:
            async with leading(kube) as daemon:
                await Site(store, server, daemon, placed).settle()
            async with leading(kube) as daemon:  # a restart, which finds the stored disks
                found = Site(store, server, daemon, placed)
                await found.settle()
                yield found


@pytest.fixture(scope="module")
async def site(tmp_path_factory):
    """Its tests may come in any order, so one that leaves a pod or a disk astray takes its own."""
    async with settled_site(tmp_path_factory.mktemp("scale")) as found:
        yield found


@pytest.fixture
async def own_site(tmp_path):
    async with settled_site(tmp_path) as found:
        yield found


async def edit_node(site, change, name=NODE):
    """Waits for the cache to show it."""
    site.placed.clear()
    content = site.store.get("nodes", "", name)
    change(content)
    site.store.put("nodes", content)
    version = content["metadata"]["resourceVersion"]
    await until(lambda: site.cluster.nodes.get(name).metadata.resource_version == version)
    site.policies.views()
    return set(site.placed)


async def test_a_start_and_restart_make_each_anchor_once_and_are_sent_no_unguarded_pod(site):
    nodes = {node for view in site.policies.views() for node in view.placement.nodes}
    assert site.server.calls["POST pods"] == len(nodes) > 0
    assert site.server.unguarded_served == 0
    assert sum(len(view.pods) for view in site.policies.views()) == POLICIES * MEMBERS_OF_A_POLICY


async def test_the_benchmarks_cluster_lacks_nothing_but_the_probe(site):
    """The benchmark waits until every condition is True, and this daemon has no webhook."""
    await site.settle()
    conditions = site.status()["conditions"]
    assert [each["reason"] for each in conditions if each["status"] != "True"] == ["Probing"]


async def test_readings_with_no_news_cost_no_list_of_pods_no_placing_and_no_write(site):
    await site.settle()
    before = site.server.calls.copy()
    await site.readings(4)
    calls = site.server.calls - before
    assert (calls["GET statefulsets"] >= 4 * POLICIES, calls["GET pods"]) == (True, 0)
    assert not site.placed
    assert not [call for call in calls if not call.startswith(("GET", "WATCH"))]


async def test_an_old_outline_is_written_again_with_no_news(site, monkeypatch):
    written_at = site.status()["outline"]["writtenAt"]
    monkeypatch.setattr(publication, "REFRESH_AT_REST", 1.0)
    await until(lambda: site.clock() > written_at + 1)
    site.policies.replan()  # as the idle tick would
    await until(lambda: site.status()["outline"]["writtenAt"] > written_at)


async def test_news_that_only_a_reading_brings_is_planned_and_reported(site):
    for replicas in (MEMBERS_OF_A_POLICY + 1, MEMBERS_OF_A_POLICY):
        workload = site.store.get("statefulsets", "team-0", "store-0")
        workload["spec"]["replicas"] = replicas
        site.store.put("statefulsets", workload)
        await until(lambda n=replicas: site.status()["members"] == n)


async def test_a_node_places_only_the_members_that_it_can_bear_on(site):
    await site.settle()

    def label(key, value):
        return lambda node: node["metadata"]["labels"].update({key: value})

    def taint(*taints):
        return lambda node: node["spec"].update(taints=taints)

    assert await edit_node(site, lambda node: node["status"].update(images=[])) == set()
    assert await edit_node(site, label("example.com/audited", "yes")) == set()
    assert await edit_node(site, label(ZONE, "elsewhere")) == ON_THAT_NODE
    assert site.member().zone == "elsewhere"
    assert await edit_node(site, taint({"key": "x", "effect": "NoExecute"})) >= ON_THAT_NODE
    assert "NoExecute" in site.member().node_failure
    await edit_node(site, taint())
    assert not site.member().node_failure


async def test_every_policy_answers_the_token_of_an_evacuated_node(site):
    spare = objects.node(1000)
    spare["metadata"]["annotations"] |= {names.EVACUATE: "true"}
    site.store.put("nodes", spare)
    await until(lambda: site.cluster.tainted_by_us)
    await site.settle()
    token = {names.CONFIRM: "abc"}
    name = spare["metadata"]["name"]
    await edit_node(site, lambda node: node["metadata"]["annotations"].update(token), name)
    await until(lambda: site.status()["outline"].get("confirms") == ["abc"])


async def test_a_volume_places_only_the_members_of_its_own_policy(site):
    await site.settle()
    volume = objects.claim_and_volume("team-0", "store-0", 0, 0)[1]
    site.store.put("persistentvolumes", volume | {"spec": {"csi": {"driver": "ebs.csi.aws.com"}}})
    await until(lambda: site.member().storage is Storage.NETWORK)
    site.policies.views()
    assert set(site.placed) == {"store-0"}
    site.store.put("persistentvolumes", volume)
    await until(lambda: site.member().storage is Storage.LOCAL)


async def test_a_disk_with_no_pod_is_found_by_one_look_and_follows_the_labels(
    own_site, monkeypatch
):
    site = own_site
    pod = site.store.get("pods", "team-0", "store-0-0")
    site.store.put("pods", pod | {"spec": pod["spec"] | {"nodeName": ""}})
    await until(lambda: not site.member().scheduled)
    asked, matches = [], NodeTerm.matches
    monkeypatch.setattr(NodeTerm, "matches", lambda t, node: asked.append(node) or matches(t, node))
    site.policies.trackers["team-0/store-0"].invalidate()
    assert (site.member().node, len(asked)) == (NODE, 1)

    def host(name):
        return lambda node: node["metadata"]["labels"].update({"kubernetes.io/hostname": name})

    other = objects.node_name(70)  # on which this policy has no member
    await edit_node(site, host("renamed"))
    await edit_node(site, host(NODE), other)
    assert site.member().node == other
