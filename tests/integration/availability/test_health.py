"""/healthz, on the real parts in this process, with a clock that the test moves."""

import asyncio
import dataclasses

import aiohttp
from aiohttp.test_utils import TestClient, TestServer

from nodeevictor.daemon.admission.endpoint import Webhook
from nodeevictor.daemon.engine import Engine, build_services
from nodeevictor.daemon.runtime.election import Election
from nodeevictor.daemon.runtime.health import LONGEST_ANSWER, LOOP_SILENCE, Health
from nodeevictor.daemon.runtime.listener import listening
from nodeevictor.daemon.runtime.monitoring import build_monitoring
from nodeevictor.daemon.settings import Settings
from nodeevictor.daemon.webhook import keys
from nodeevictor.daemon.webhook.registration import WebhookConfigController
from nodeevictor.kube.object_watch import Document, Metadata


class HungGate:
    async def answer(self, eviction):
        await asyncio.Event().wait()


async def test_a_hung_loop_or_webhook_is_unhealthy(lab, namespace):
    services = await build_services(lab.kube, Settings(namespace=namespace))
    now = services.clock()
    engine = Engine(dataclasses.replace(services, clock=lambda: now))
    services, installation = engine.services, engine.installation
    generation = keys.generate(now, 3600)
    await installation.secret.store(
        Document(Metadata("nodeevictor", namespace), data=keys.encode([generation]))
    )
    webhook = Webhook(services, HungGate(), engine.certificates)
    election = Election(services, installation.lease, "me", epochs=engine.epochs)
    webhook_config = WebhookConfigController(
        services, engine.loop, installation, engine.certificates
    )

    async with listening(webhook.application, "127.0.0.1", 0, engine.certificates.tls) as listener:
        health = Health(engine, election, webhook_config, webhook, listener)
        async with TestClient(TestServer(build_monitoring(services, engine.loop, health))) as probe:
            assert (await probe.get("/healthz")).status == 200
            now += LOOP_SILENCE + 1
            answer = await probe.get("/healthz")
            assert (answer.status, await answer.text()) == (503, "the loop has stopped\n")
        engine.loop.last_pass_at = now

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
