"""Serves /metrics, /healthz and /readyz."""

from aiohttp import web
from prometheus_client.aiohttp import make_aiohttp_handler

from nodeevictor.daemon.conditions import guarded
from nodeevictor.daemon.guard import Guard
from nodeevictor.daemon.loop import Loop
from nodeevictor.daemon.registration import Registrar
from nodeevictor.daemon.services import Services
from nodeevictor.telemetry.metrics import Figures, PolicyFigures

_LOOP_SILENCE = 60.0


def build_monitoring(services: Services, loop: Loop, registrar: Registrar) -> web.Application:
    def verdict(problem: str) -> web.Response:
        return web.Response(status=503 if problem else 200, text=f"{problem or 'ok'}\n")

    async def healthz(_: web.Request) -> web.Response:
        stuck = services.clock() - loop.last_pass_at > _LOOP_SILENCE
        return verdict("the loop has stopped" if stuck else "")

    async def readyz(_: web.Request) -> web.Response:
        return verdict(services.cluster.unsynced or registrar.problem)

    def figures_of(guard: Guard) -> PolicyFigures:
        coverage = guard.coverage()
        read_at = guard.observer.last_read_at if guard.observer else None
        return PolicyFigures(
            policy=guard.key,
            guarded=bool(guarded(guard, coverage)[0]),
            open_zones=guard.progress.open_zones,
            reading_age=None if read_at is None else services.clock() - read_at,
            tight_budgets=len(coverage.changed),
        )

    services.metrics.observe(
        lambda: Figures([figures_of(guard) for guard in loop.guards()], loop.verdicts_by_node)
    )
    application = web.Application()
    application.router.add_get("/metrics", make_aiohttp_handler(services.metrics.registry))
    application.router.add_get("/healthz", healthz)
    application.router.add_get("/readyz", readyz)
    return application
