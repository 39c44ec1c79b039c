"""When the webhook keeps a connection open. Its clock is the test's."""

from types import SimpleNamespace

from aiohttp.test_utils import TestClient, TestServer

from nodeevictor.daemon.admission.endpoint import FLOOD, Webhook
from nodeevictor.daemon.admission.gate import Answer, Outcome
from nodeevictor.daemon.runtime.credential import Credential
from nodeevictor.telemetry.metrics import Metrics

REVIEW = {"request": {"uid": "1", "name": "db-0", "namespace": "db"}}


class HoldingGate:
    async def answer(self, eviction):
        return Answer(Outcome.HOLD, "held")


async def test_only_a_flood_keeps_connections_open_and_never_to_a_replica_that_stops():
    now = 0.0
    keys = SimpleNamespace(knows_path="secret".__eq__, knows_token=lambda token: False)
    webhook = Webhook(
        HoldingGate(), keys, Credential("", ""), Metrics(), lambda: now, url=None, review_write=None
    )

    async def closes(count, pause, path="/secret", body=REVIEW):
        nonlocal now
        closed = []
        for _ in range(count):
            now += pause
            async with client.post(path, json=body) as response:
                closed.append(response.headers.get("Connection") == "close")
        return closed

    async with TestClient(TestServer(webhook.application)) as client:
        assert all(await closes(FLOOD + 10, 1.1 / FLOOD))
        now += 1
        assert all(await closes(FLOOD, 0.001, path="/wrong"))
        assert await closes(FLOOD + 1, 0.001) == [True] * (FLOOD - 1) + [False] * 2
        assert await closes(1, 0.001, body={}) == [True]
        assert await closes(1, 1) == [True]
        assert not (await closes(FLOOD, 0.001))[-1]
        webhook.is_stopping = True
        assert await closes(1, 0.001) == [True]
