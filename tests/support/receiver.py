"""For tests of notifications: a real receiver on loopback, its Secret, and an upgrade to tell."""

import asyncio
import base64
import contextlib
from types import SimpleNamespace

from aiohttp import web

from nodeevictor.lab.host.addresses import LOOPBACK
from nodeevictor.lab.objects import manifest
from nodeevictor.model import names
from tests.support.drain_env import SYSTEM

TOKEN = "T0-B0-s3cret"  # in each URL, and to be found nowhere else
SETTINGS = {"notificationSecret": "webhook", "clusterName": "prod"}


def secret_with(url, key="url"):
    secret = manifest("v1", "Secret", "webhook")
    secret["metadata"]["namespace"] = SYSTEM
    return secret | {"data": {key: base64.b64encode(url.encode()).decode()}}


def upgrade_of(name, nodes, **spec):
    among = {"key": "kubernetes.io/hostname", "operator": "In", "values": nodes}
    spec["nodes"] = {"matchExpressions": [among]}
    return manifest(names.API_VERSION, "NodeUpgrade", name) | {"spec": spec}


@contextlib.asynccontextmanager
async def receiving(*answers):
    """Gives these responses, and then 200. None is no answer at all."""
    left, receiver = list(answers), SimpleNamespace(paths=[], bodies=[])

    async def handle(request):
        receiver.paths.append(request.path)
        receiver.bodies.append(await request.json())
        assert request.content_type == "application/json"
        answer = left.pop(0) if left else web.Response(text="ok")
        return await asyncio.Future() if answer is None else answer

    runner = web.ServerRunner(web.Server(handle, handler_cancellation=True, access_log=None))
    await runner.setup()
    try:
        await web.TCPSite(runner, LOOPBACK, 0).start()
        receiver.origin = f"http://{LOOPBACK}:{runner.addresses[0][1]}"
        receiver.url = f"{receiver.origin}/{TOKEN}"
        yield receiver
    finally:
        await runner.cleanup()
