"""The traps that only the whole daemon can avoid. The others are in ../driver/."""

from nodeevictor.kube.client import Json
from nodeevictor.kube.resources import BUDGETS
from nodeevictor.lab.foundationdb import ExecFault, Layout
from nodeevictor.lab.machines import volumes
from nodeevictor.lab.objects import manifest
from nodeevictor.model.holds import Reason
from tests.scenarios.foundationdb.site import guarded


async def budgets(env):
    return await env.kube.list_all(BUDGETS.path(env.namespace), Json)


async def test_trap_01_a_budget_of_all_but_one_stays_shut_when_the_replacement_is_ready(
    lab, env, nodes, add_nodes
):
    async with guarded(env) as site:
        fdb = site.fdb
        await add_nodes("b")
        spec = {"minAvailable": 6, "selector": {"matchLabels": fdb.labels}}
        await lab.apply(
            manifest("policy/v1", "PodDisruptionBudget", "fdb", env.namespace, spec=spec)
        )
        fdb.hold_copying()
        drain = await lab.drain(nodes[1])
        await site.wait_excluded("storage-2")

        async def counts_the_surge():
            (budget,) = await budgets(env)
            return budget["status"]["currentHealthy"] > 7 and budget

        budget = await lab.until(counts_the_surge, "the replacement counts as healthy")
        assert budget["status"]["disruptionsAllowed"] == 0
        assert (await env.evict("orders-storage-2"))[0] == 429
        fdb.resume_copying()
        await site.finish(drain)
        await site.assert_whole()

        async def is_restored():
            return [each["spec"] for each in await budgets(env)] == [spec]

        await lab.until(is_restored, "the budget is restored")


async def test_trap_02_our_budget_is_an_integer_minimum_on_the_clusters_own_labels(lab, env, nodes):
    layout = Layout(extra_spec={"labels": {"matchLabels": {"app": "fdb"}}})
    async with guarded(env, layout):
        await lab.kubectl("cordon", nodes[1])

        async def counts_every_pod():
            found = await budgets(env)
            return found and found[0]["status"]["currentHealthy"] == 7 and found[0]

        budget = await lab.until(counts_every_pod, "a budget counts the pods")
        assert isinstance(budget["spec"]["minAvailable"], int)
        assert budget["spec"]["selector"]["matchLabels"] == {"app": "fdb"}
        assert budget["status"]["disruptionsAllowed"] == 0


async def test_trap_23_a_delete_is_allowed_and_holds_the_other_zones(lab, env, nodes, add_nodes):
    async with guarded(env, Layout(storage_class=volumes.ZONAL)) as site:
        await add_nodes("b")
        async with site.fdb.operator.turn:
            await env.delete_pod(site.fdb.pod_of("log-3"))
            await lab.drain(nodes[1])
            report = await site.wait_reason(nodes[1], Reason.MEMBER_DOWN)
        assert "log-3" in report["message"]


async def test_trap_24_two_clusters_of_one_database_share_one_open_zone(lab, env):
    nodes = {}
    for name in ("east", "west"):
        for zone in "abc":
            nodes[name, zone] = f"{env.namespace}-{name}-{zone}"
            await lab.add_node(nodes[name, zone], zone, labels={"pool": name})
    layouts = [Layout(name, prefix=name, node_selector={"pool": name}) for name in ("east", "west")]
    async with guarded(env, *layouts) as site:
        fdb = site.fdb
        await lab.add_node(f"{env.namespace}-east-new", "b", labels={"pool": "east"})
        await lab.add_node(f"{env.namespace}-west-new", "c", labels={"pool": "west"})
        fdb.hold_copying()
        first = await lab.drain(nodes["east", "b"])
        await site.wait_excluded("east-storage-2")
        second = await lab.drain(nodes["west", "c"])
        await site.wait_reason(nodes["west", "c"], Reason.OTHER_ZONE_OPEN)
        assert not any(group.startswith("west") for group in site.marked())
        fdb.resume_copying()
        await site.finish(first)
        await site.finish(second)
        await site.assert_whole()


async def test_trap_25_the_webhook_answers_while_fdbcli_hangs(lab, env, nodes):
    async with guarded(env) as site:
        for group in site.fdb.groups():
            site.fdb.break_exec(group, ExecFault.HANGS)
        site.fdb.commands.clear()
        await lab.drain(nodes[1])
        await lab.until(lambda: site.fdb.commands, "a reading hangs")
        # A webhook that waited for fdbcli would time out, and the API server would answer 500.
        assert (await env.evict("orders-storage-2"))[0] == 429
