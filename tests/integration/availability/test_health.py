"""/healthz, on the real parts in this process, with a clock that the test moves."""

import asyncio
import time

import aiohttp
from aiohttp.test_utils import TestClient, TestServer

from nodeevictor.daemon.app import build_daemon
from nodeevictor.daemon.health import LONGEST_ANSWER, LOOP_SILENCE, build_monitoring
from nodeevictor.daemon.runtime.credential import Credential
from nodeevictor.daemon.runtime.listener import listening
from nodeevictor.daemon.settings import Settings
from nodeevictor.daemon.webhook import keys
from nodeevictor.drivers.common.transport import NetworkTransport
from nodeevictor.kube.object_watch import Document, Metadata


async def hang(eviction):
    await asyncio.Event().wait()


async def test_a_hung_loop_or_webhook_is_unhealthy(lab, namespace, monkeypatch):
    now, credential = time.time(), Credential("me", "a token")
    daemon = build_daemon(
        lab.kube,
        Settings(namespace=namespace),
        lambda: now,
        transport=NetworkTransport(),
        credential=credential,
    )
    monkeypatch.setattr(daemon.gate, "answer", hang)
    installation, webhook = daemon.installation, daemon.webhook
    generation = keys.generate(now, 3600)
    await installation.secret.store(
        Document(Metadata("nodeevictor", namespace), data=keys.encode([generation]))
    )

    async with listening(webhook.application, "127.0.0.1", 0, daemon.key_store.tls) as listener:
        health = daemon.health(daemon.election("me"), listener)
        async with TestClient(TestServer(build_monitoring(health, daemon.metrics))) as probe:
            assert (await probe.get("/healthz")).status == 200
            now += LOOP_SILENCE + 1
            answer = await probe.get("/healthz")
            assert (answer.status, await answer.text()) == (503, "the loop has stopped\n")
        daemon.policies.last_pass_at = now

        async def ask():
            url = "https://{}:{}/{}".format(*listener.addresses[0], generation.path)
            review = {"request": {"uid": "1", "name": "db-0", "namespace": namespace}}
            async with aiohttp.request("POST", url, json=review, ssl=False) as response:
                return (await response.json())["response"]["status"]["code"]

        asking = asyncio.create_task(ask())
        await lab.until(lambda: webhook.oldest_request_at, "the request has arrived")
        now += LONGEST_ANSWER + 1
        assert await health.why_unhealthy() == "the webhook is stuck on a request"
    # Stopping waited for that request, which its own deadline turned into a hold.
    assert await asking == 429
    assert await health.why_unhealthy() == "the webhook does not answer"
