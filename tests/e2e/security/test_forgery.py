"""Marks, state and webhook calls that do not come from whom they seem to."""

import asyncio
import base64
import json
import ssl
import time

import aiohttp
import pytest
from yarl import URL

from nodeevictor.kube.client import Json
from nodeevictor.kube.resources import PODS, POLICIES, WEBHOOKS
from tests.integration.security.attempts import assert_refused, refusal
from tests.support.drain_env import SYSTEM

RELEASED, ANCHOR = "nodeevictor.io/released", "nodeevictor.io/anchor"
REQUESTED, EVICTOR = "nodeevictor.io/requested", "nodeevictor.io/evictor"


@pytest.fixture
async def pods(env, nodes):
    """Guarded and healthy, with room to restart: a request that counted would be carried out."""
    members = await env.stateful_set(storage=None)
    await env.guard()
    return members


async def webhook_of(env):
    configuration = await env.kube.get(WEBHOOKS.path(name="nodeevictor"), Json)
    client = configuration["webhooks"][0]["clientConfig"]
    tls = ssl.create_default_context(cadata=base64.b64decode(client["caBundle"]).decode())
    return client["url"], tls


async def assert_only_an_honest_request_is_served(env, pods):
    """An earlier request would have gone first, so by then a forged one would show."""
    await env.evict(pods[2].name)
    await env.wait_successor(pods[2])
    await env.wait_ready(3)
    assert await env.is_untouched(*pods[:2])


async def test_a_namespaces_owner_can_set_no_mark_and_no_status(env, lab, nodes, tenant):
    (member,) = await env.stateful_set(replicas=1, storage=None)
    await env.apply_policy()
    path = PODS.path(env.namespace, member.name)
    for metadata in (
        {"labels": {RELEASED: "1"}},
        {"labels": {ANCHOR: "db"}},
        {"annotations": {REQUESTED: "{}"}},
    ):
        for door in (path, f"{path}/status"):
            await assert_refused(lab, "marks", tenant, "PATCH", door, {"metadata": metadata})
    born_free = {
        "metadata": {"name": "new", "labels": {RELEASED: "1"}},
        "spec": {"containers": [{"name": "main", "image": "any"}]},
    }
    await assert_refused(lab, "marks", tenant, "POST", PODS.path(env.namespace), born_free)

    # An operator that rewrites its pods' metadata must not be stopped by marks that we left.
    ours = {"labels": {RELEASED: "1"}, "annotations": {REQUESTED: "{}"}}
    await env.kube.patch(path, {"metadata": ours})
    for metadata in (
        {"labels": {"role": "leader"}},
        {"labels": {RELEASED: None}, "annotations": None},
    ):
        assert await refusal(tenant, "PATCH", path, {"metadata": metadata}) == ""

    state = {"status": {"state": {"version": 1}}}
    status = POLICIES.path(env.namespace, "db", "status")
    await assert_refused(lab, "status", tenant, "PATCH", status, state)
    assert "status" not in await tenant.patch(POLICIES.path(env.namespace, "db"), state)


async def test_marks_set_by_hand_release_nothing_even_where_they_are_admitted(env, pods):
    now, victim = time.time(), pods[0]
    for pod, marked in zip(pods[:2], (False, True), strict=True):
        note = {"node": pod.node_name, "podUid": pod.uid, "marked": marked}
        note |= {"firstAt": now + 3600 * marked - 60, "lastAt": now - 1}
        annotations = {
            REQUESTED: json.dumps(note),
            EVICTOR: "",
            "nodeevictor.io/force-release": "only a node's counts",
            "nodeevictor.io/evacuate": "true",
        }
        metadata = {"labels": {RELEASED: "1", ANCHOR: "db"}, "annotations": annotations}
        await env.kube.patch(PODS.path(env.namespace, pod.name), {"metadata": metadata})

    async def is_back_under_its_budget():
        return RELEASED not in (await env.pod(victim.name)).metadata.labels

    await env.until(is_back_under_its_budget, "the label is taken off")
    await assert_only_an_honest_request_is_served(env, pods)
    assert (await env.policy())["status"]["members"] == 3

    await env.annotate(POLICIES.path(env.namespace, "db"), "paused", "true")
    await env.wait_answer(pods[2].name, 429)
    for token in ("", "guess"):
        metadata = {"name": victim.name, "annotations": {EVICTOR: token}}
        assert (await env.evict(victim.name, metadata=metadata))[0] == 429


async def test_a_forged_call_to_the_webhook_releases_nothing(env, lab, pods):
    secret_url, tls = await webhook_of(env)

    async def forge(url, pod):
        request = {
            "uid": "1",
            "name": pod.name,
            "namespace": env.namespace,
            "userInfo": {"username": f"system:serviceaccount:{SYSTEM}:nodeevictor"},
            "object": {"metadata": {"annotations": {EVICTOR: "guess"}}},
        }
        async with aiohttp.request("POST", url, ssl=tls, json={"request": request}) as response:
            return (await response.json())["response"] if response.ok else response.status

    for url in (env.daemon.webhook_url, secret_url[:-1], secret_url + "/x"):
        assert await forge(url, pods[0]) == 404
    await assert_only_an_honest_request_is_served(env, pods)

    # With the path, a call is as good as an eviction attempt: it still waits for evidence.
    with lab.kubelet.hold_unready(pods[1].name):
        await env.wait_condition("Healthy", "False")

        async def is_held_for_the_other():
            answer = await forge(secret_url, pods[0])
            assert not answer["allowed"]
            return pods[1].name in answer["status"]["message"]

        await env.until(is_held_for_the_other, "the forged request is held")
        assert await env.is_untouched(pods[0])


async def test_a_bad_body_is_refused_and_the_webhook_stays_up(env, nodes):
    (member,) = await env.stateful_set(replicas=1, storage=None)
    await env.guard()
    url, tls = await webhook_of(env)
    for body in (b"", b"\xff{", b'{"request": null}', b'{"x":' + b"[" * 200_000):
        async with aiohttp.request("POST", url, ssl=tls, data=body) as response:
            assert response.status == 400

    # The refusal comes while nearly all of the promised body is still unsent.
    target = URL(url)
    reader, writer = await asyncio.open_connection(target.host, target.port, ssl=tls)
    head = f"POST {target.raw_path} HTTP/1.1\r\nHost: x\r\nContent-Length: {2**40}\r\n\r\n"
    writer.write(head.encode() + b" " * (2**20 + 1))
    assert b" 413 " in await reader.readline()
    writer.transport.abort()
    assert (await env.evict(member.name))[0] == 429
