"""Policies: what the CRD accepts, and which pods the webhook is registered for."""

from pathlib import Path

import pytest
import yaml

from nodeevictor.kube import resources
from nodeevictor.kube.errors import ApiError
from tests.scenarios.test_policies import WORKLOAD
from tests.support.drain_env import SYSTEM

SAMPLES = sorted((Path(__file__).parents[3] / "config" / "samples").glob("*.yaml"))
SELECTED = {"selector": {"matchLabels": {"app": "db"}}}


def with_labels(labels):
    chosen = {"matchLabels": labels}
    yield from ({"hook": chosen}, {"opensearch": chosen}, {"workload": {"selector": chosen}})
    yield {"patroni": {"cluster": "db"} | chosen}


def expression(key, operator, **more):
    return {
        "workload": {"selector": {"matchExpressions": [{"key": key, "operator": operator, **more}]}}
    }


async def create(env, spec):
    policy = {"apiVersion": "nodeevictor.io/v1alpha1", "kind": "DrainPolicy", "spec": spec}
    policy["metadata"] = {"generateName": "p-"}
    return await env.kube.create(resources.POLICIES.path(env.namespace), policy)


async def test_the_api_server_fills_in_defaults_and_refuses_mistakes(env):
    assert (await create(env, WORKLOAD))["spec"] == {
        "workload": WORKLOAD["workload"] | {"brokenAfter": "2m"},
        "strategy": "Auto",
        "gate": "Webhook",
        "budgets": "Tighten",
    }
    await create(env, WORKLOAD | {"markDelay": "Never", "maxUnavailable": 2, "settle": "1m30s"})
    for spec in (*with_labels({"app.kubernetes.io/name": "db"}), expression("app", "Exists")):
        await create(env, spec)
    await create(env, WORKLOAD | {"markDelay": "never", "maxUnavailable": "2", "settle": 0})
    await create(env, WORKLOAD | {"markDelay": "1 Week", "maxUnavailable": "zone"})
    for spec, complaint in (
        (WORKLOAD | {"settle": 30}, "needs a unit"),
        ({}, "exactly one"),
        (WORKLOAD | {"patroni": {"cluster": "db"}}, "exactly one"),
        (WORKLOAD | {"gate": "Budget", "budgets": "Leave"}, "cannot go with"),
        (WORKLOAD | {"maxUnavailable": 0}, "1 or more"),
        (WORKLOAD | {"maxUnavailable": "50%"}, "must be Zone"),
        (WORKLOAD | {"settle": "5 moments"}, "spec.settle"),
        (WORKLOAD | {"strategy": "auto"}, "spec.strategy"),
        ({"workload": {"kind": "StatefulSet", "name": "../nodes"}}, "spec.workload.name"),
        ({"workload": {"name": "db"}}, "either kind and name, or selector"),
        ({"workload": WORKLOAD["workload"] | SELECTED}, "either kind and name, or selector"),
        ({"workload": WORKLOAD["workload"] | {"members": 3}}, "only with selector"),
        ({"workload": {"selector": {}}}, "must require a label"),
        (expression("app", "NotIn", values=["db"]), "must require a label"),
        (expression("app", "In"), "need values"),
        (expression("app ", "Exists"), r"matchExpressions\[0\].key"),
        *(
            (spec, "every key must be a label's")
            for key in ("app ", "", "a..b/app", "a/b/c", "a" * 64, "a" * 254 + "/app", "app\n")
            for spec in with_labels({key: "etcd"})
        ),
    ):
        with pytest.raises(ApiError, match=complaint):
            await create(env, spec)


async def test_every_sample_is_accepted(env):
    assert SAMPLES
    for sample in SAMPLES:
        policy = yaml.safe_load(sample.read_text())
        policy["metadata"]["namespace"] = env.namespace
        params = {"fieldValidation": "Strict", "dryRun": "All"}
        path = resources.POLICIES.path(env.namespace)
        assert await env.kube.call("POST", path, body=policy, params=params)


async def test_a_policy_may_come_before_its_workload(env, nodes):
    await env.start_daemon()
    await env.apply_policy()
    await env.wait_condition("Valid", "False", reason="NotFound")

    async def reaches_the_gate():
        return "denied the request" in (await env.evict("db-0", params={"dryRun": "All"}))[1]

    await env.until(reaches_the_gate, "the webhook is registered for the pods to come")
    await env.annotate(resources.POLICIES.path(env.namespace, "db"), "paused", "true")
    await env.stateful_set()
    assert (await env.evict("db-0"))[0] == 429
    await env.wait_condition("Healthy", "True")


async def test_the_daemons_own_namespace_is_never_guarded(env):
    await env.start_daemon()
    env.namespace = SYSTEM
    await env.apply_policy()
    await env.wait_condition("Guarded", "False", reason="OwnNamespace")
    assert "webhooks" not in await env.kube.get(resources.WEBHOOKS.path(name="nodeevictor"), dict)
