"""A real Prometheus scrapes two replicas through an upgrade of the FoundationDB model."""

import json
import re
import time

from nodeevictor.kube.resources import POLICIES
from nodeevictor.lab.drainers import Eks, Timing
from nodeevictor.lab.foundationdb import Data, Layout, ModelFoundationDB
from nodeevictor.lab.node_group import NodeGroup
from nodeevictor.lab.rehearsal.guarding import settings_for
from tests.e2e.monitoring.replicas import report, start_replicas
from tests.support.prometheus import BOARD, filled_in, promtool, scraping

SPEED, MIB = 50, 2**20
DATA = Data(shards=48, shard_bytes=256 * MIB, copy_rate=50 * MIB)


async def test_every_panel_has_data_and_the_report_tells_the_upgrade(lab, env, tmp_path):
    group = NodeGroup(lab, env.namespace, ["a", "b", "c"])
    await group.create()
    zones, policy = dict(group.nodes), f"{env.namespace}/orders"
    async with (
        ModelFoundationDB(lab, env.namespace, Layout(), speed=SPEED, data=DATA) as fdb,
        Eks(group, Timing(speed=SPEED, deadline=240), seed=0) as drainer,
    ):
        daemons = await start_replicas(env, **settings_for(drainer))
        await env.guard("orders", **fdb.policy("orders"))
        async with scraping(lab, daemons, tmp_path) as prometheus:
            began, path = time.time(), POLICIES.path(env.namespace, "orders")

            async def wait_for(query):
                return await lab.until(lambda: prometheus.now(query), query, 120)

            await env.annotate(path, "paused", "true")
            upgrade = drainer.start()
            await wait_for('count(nodeevictor_hold_age_seconds{reason="Paused"}) == 3')
            await wait_for(f'nodeevictor_paused{{scope="policy", name="{policy}"}}')
            fdb.set_copy_rate(DATA.copy_rate / 4)  # until a scrape has caught the copy
            await env.annotate(path, "paused", None)
            await wait_for(
                "nodeevictor_estimate_timestamp_seconds > time()"
                " and nodeevictor_deadline_timestamp_seconds"
                " and on (node) 0 < nodeevictor_copy_left_bytes < nodeevictor_copy_size_bytes"
            )
            for daemon in daemons:
                promtool("check", "metrics", stdin=(await daemon.get("/metrics"))[1])
            fdb.resume_copying()
            assert (await upgrade).failure is None

            await wait_for('absent({__name__=~"nodeevictor_.+", node!=""})')
            empty = [
                panel["title"]
                for panel in BOARD["panels"]
                for target in panel.get("targets", ())
                if not await prometheus.between(filled_in(target["expr"]), began, time.time())
            ]
            # An exclusion takes no zone down, and test_node_upgrade.py has the NodeUpgrade.
            assert set(empty) == {"Zone timeline", "Phase", "Nodes done", "Upgrade ends in"}
            choices = {}
            for each in BOARD["templating"]["list"]:
                if asked := re.fullmatch(r"label_values\((.*), (\w+)\)", each["query"]):
                    found = await wait_for(f"{filled_in(asked[1])} and on () min(up) == 1")
                    choices[each["name"]] = {labels[asked[2]] for labels, _ in found}
            assert choices == {"cluster": {"lab"}, "policy": {policy}}

            async def most(query):
                [(_, values)] = await prometheus.between(query, began, time.time())
                return max(values)

            assert await most("count(nodeevictor_leader)") == 2
            assert await most("sum(nodeevictor_nodes)") == 3
            assert await most("sum(nodeevictor_bypasses_total)") == 0
            assert await prometheus.between('ALERTS{alertstate="firing"}', began, time.time()) == []

        async def finished_report():
            told = json.loads(
                await report(lab, tmp_path, "-o", "json", "--html", tmp_path / "r.html")
            )
            return told if told["endedAt"] else None

        told = await lab.until(finished_report, "the report has ended")
    assert [(zone["name"], [node["name"] for node in zone["nodes"]]) for zone in told["zones"]] == [
        (zones[node], [node]) for node in drainer.done
    ]
    assert {zone["nodes"][0]["outcome"] for zone in told["zones"]} == {"Released"}
    assert "Replicating" in {hold["reason"] for hold in told["holds"]}
    assert (told["bypasses"], told["forcedReleases"]) == ([], [])
    # Every node held a share of two copies, and none more than one whole copy.
    whole = DATA.shards * DATA.shard_bytes
    assert whole < told["bytesMoved"] <= 3 * whole
    assert "3 of 3 nodes released." in (tmp_path / "r.html").read_text()
