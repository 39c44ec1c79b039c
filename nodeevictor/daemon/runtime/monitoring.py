"""Serves /metrics, /healthz and /readyz."""

import asyncio

from aiohttp import web
from prometheus_client import Gauge
from prometheus_client.aiohttp import make_aiohttp_handler

from nodeevictor.daemon.loop import Loop
from nodeevictor.daemon.reporting.metric_values import export_figures
from nodeevictor.daemon.runtime.health import Health
from nodeevictor.daemon.services import Services


def build_monitoring(services: Services, loop: Loop, health: Health) -> web.Application:
    def verdict(problem: str) -> web.Response:
        return web.Response(status=503 if problem else 200, text=f"{problem or 'ok'}\n")

    async def healthz(_: web.Request) -> web.Response:
        return verdict(await health.why_unhealthy())

    async def readyz(_: web.Request) -> web.Response:
        return verdict(health.why_unready())

    export_figures(services, loop)
    tasks = Gauge(
        "nodeevictor_process_tasks", "Tasks of asyncio.", registry=services.metrics.registry
    )
    tasks.set_function(lambda: len(asyncio.all_tasks()))
    application = web.Application()
    application.router.add_get("/metrics", make_aiohttp_handler(services.metrics.registry))
    application.router.add_get("/healthz", healthz)
    application.router.add_get("/readyz", readyz)
    return application
