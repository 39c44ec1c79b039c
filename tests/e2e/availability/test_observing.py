"""Observe-only holds nothing and changes nothing, once no drain is at stake."""

from nodeevictor.lab.foundationdb import Layout, ModelFoundationDB
from nodeevictor.lab.machines import volumes
from tests.integration.availability.replicas import entry, hold_drain, logged, traces


async def test_observe_only_holds_nothing_and_writes_no_pdb(env, lab, pods):
    before = await env.add_budget(maxUnavailable=1)
    await env.apply_policy(markDelay="0")
    daemon = await env.start_daemon(observeOnly=True)
    await env.wait_condition("Healthy", "True")
    await env.until(lambda: fails_open(env), "the webhook fails open")
    await env.cordon(pods[0].node_name)
    await env.until(lambda: env.report(pods[0].node_name), "the drain is reported")
    assert await env.is_untouched(*pods)

    async def is_seen():
        await env.evict(pods[0].name, params={"dryRun": "All"})
        return (await daemon.metrics()).get('nodeevictor_webhook_answers_total{answer="probe"}')

    await env.until(is_seen, "the API server calls the webhook")
    await env.wait_answer(pods[0].name, 201)
    await env.wait_event("WouldHold", "DrainPolicy", "db")
    await env.wait_ready(2)
    assert (await daemon.metrics())["nodeevictor_webhook_fails_open"] == 0  # no alert
    assert (await env.budget())["metadata"]["generation"] == before["metadata"]["generation"]
    assert logged(daemon, "Evicted") == []

    await daemon.kill()
    await env.wait_answer(pods[1].name, 201)


async def fails_open(env):
    return (await entry(env.kube)).get("failurePolicy") == "Ignore"


async def test_switching_to_observe_only_waits_for_the_drain(env, pods):
    before = await env.add_budget(maxUnavailable=1)
    await env.guard()
    await hold_drain(env, pods[0])
    await env.daemon.stop()
    env.daemon.settings["observeOnly"] = True
    await env.annotate_node(pods[0].node_name, "paused", None)
    await env.daemon.start()
    await env.wait_answer(pods[0].name, 429, "observe-only")
    assert not await fails_open(env)
    assert (await env.budgets())["db"]["maxUnavailable"] == "00%"

    await env.cordon(pods[0].node_name, False)
    await env.until(lambda: fails_open(env), "the webhook fails open")
    await env.wait_clean({"db": before["spec"]})
    assert await env.is_untouched(*pods)

    await env.daemon.stop()
    env.daemon.settings["observeOnly"] = False
    await env.daemon.start()
    assert not await fails_open(env)


async def test_observe_only_writes_to_no_database_and_uninstalls_with_no_wait(
    env, lab, nodes, add_nodes, uninstall
):
    async with ModelFoundationDB(lab, env.namespace, Layout(storage_class=volumes.LOCAL)) as fdb:
        name, node = fdb.layouts[0].name, fdb.pod_of("storage-2").node_name
        await add_nodes("b")
        before = await fdb.resource(), await env.budgets()
        await env.apply_policy(name, **fdb.policy(name), markDelay="0")
        await env.start_daemon(observeOnly=True)
        await env.cordon(node)
        report = await env.wait_reason(node, "Observing")
        assert "would now leave by Exclusion" in report["message"]
        await env.daemon.stop()

        # The command, which has no settings, leads now. It must not start to guard.
        await (await uninstall("--timeout", "0")).exits(0)
        assert ((await fdb.resource())["spec"], await env.budgets()) == (
            before[0]["spec"],
            before[1],
        )
        assert (fdb.maintenance_zone, list(fdb.database.exclusions)) == (None, [])
        assert await traces(env) == []
