"""Puts the daemon together, and runs it until a signal stops it."""

import asyncio
import contextlib
import signal
from pathlib import Path

import structlog
from yarl import URL

from nodeevictor import __version__
from nodeevictor.cluster import lease
from nodeevictor.daemon.admission.endpoint import Webhook
from nodeevictor.daemon.admission.gate import Gate
from nodeevictor.daemon.engine import Engine, build_services, keep_running
from nodeevictor.daemon.policy.permissions import PermissionController
from nodeevictor.daemon.runtime import pauses
from nodeevictor.daemon.runtime.election import Election
from nodeevictor.daemon.runtime.health import Health
from nodeevictor.daemon.runtime.listener import StartError, listening
from nodeevictor.daemon.runtime.monitoring import build_monitoring
from nodeevictor.daemon.runtime.naming import own_identity
from nodeevictor.daemon.services import Bell
from nodeevictor.daemon.settings import Settings, published_marks
from nodeevictor.daemon.webhook.probe import Prober
from nodeevictor.daemon.webhook.registration import WebhookConfigController
from nodeevictor.kube.client import connect
from nodeevictor.kube.credentials import in_pod
from nodeevictor.kube.errors import KubeError
from nodeevictor.model import names
from nodeevictor.model.units import format_instant

log = structlog.get_logger()
_SHUTDOWN_DELAY_IN_A_POD = 10.0
_ACTIONS_END_WITHIN = 3.0


async def run_daemon(settings: Settings) -> None:
    """The webhook stays registered on the way out: with no daemon, guarded pods stay held."""
    pauses.shorten()
    stop = Bell()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.ring)
    async with connect(Path(settings.kubeconfig) if settings.kubeconfig else None) as kube:
        starting = asyncio.create_task(build_services(kube, settings))
        stopping = asyncio.create_task(stop.wait())
        await asyncio.wait((starting, stopping), return_when=asyncio.FIRST_COMPLETED)
        if starting.done():
            try:
                services = starting.result()
            except KubeError as error:
                raise StartError(f"cannot use the API server: {error}") from None
            await _serve(Engine(services), stopping, stop)
        starting.cancel()
    log.info("stopped")


async def _serve(engine: Engine, stopping: asyncio.Task[bool], stop: Bell) -> None:
    services, loop, certificates = engine.services, engine.loop, engine.certificates
    settings, installation = services.settings, engine.installation
    url = URL(settings.webhook_url) if settings.webhook_url else None
    everywhere = None if in_pod() else "127.0.0.1"
    address = settings.webhook_address or (url.host if url else everywhere)
    port = (url and url.port) or settings.webhook_port
    webhook = Webhook(services, Gate(services, engine.requests, loop), certificates)
    webhook_config = WebhookConfigController(services, loop, installation, certificates)
    prober = Prober(services, loop, installation, certificates, webhook_config)

    async with contextlib.AsyncExitStack() as listeners:
        listener = await listeners.enter_async_context(
            listening(webhook.application, address, port, certificates.tls)
        )
        election = Election(
            services,
            installation.lease,
            own_identity(listener.addresses),
            epochs=engine.epochs,
            notes=lambda: _notes(engine),
        )
        health = Health(engine, election, webhook_config, webhook, listener)
        monitoring = build_monitoring(services, loop, health)
        await listeners.enter_async_context(
            listening(monitoring, settings.metrics_address or everywhere, settings.metrics_port)
        )
        user, replica = services.credential.username, election.identity
        log.info("started", version=__version__, user=user, replica=replica)
        async with asyncio.TaskGroup() as tasks:
            running = (
                tasks.create_task(
                    engine.run(
                        (prober, health, PermissionController(services, loop)),
                        (certificates, webhook_config),
                    )
                ),
                tasks.create_task(keep_running(election.run, services.metrics)),
            )
            await stopping
            health.is_stopping = webhook.is_stopping = True
            await _hand_over(engine, election)
            # The API server calls until the Service has dropped us. A second signal ends the wait.
            delay = settings.shutdown_delay
            await stop.wait(in_pod() * _SHUTDOWN_DELAY_IN_A_POD if delay is None else delay)
            await listeners.aclose()
            for task in running:
                task.cancel()


async def _hand_over(engine: Engine, election: Election) -> None:
    """A command that is under way in a database cannot be fenced, so it gets a moment to end."""
    election.withdraw()
    limit = engine.services.clock() + _ACTIONS_END_WITHIN
    while any(guard.acting for guard in engine.loop.guards()):
        if engine.services.clock() > limit:
            return  # the Lease then has to expire
        await asyncio.sleep(0.05)
    await election.give_up()


def _notes(engine: Engine) -> dict[str, str]:
    """What commands can learn about the leader from its Lease."""
    services, expires_at = engine.services, engine.certificates.expires_at
    return {
        f"{names.GROUP}/version": __version__,
        f"{names.GROUP}/user": services.credential.username,
        lease.STANDING_DOWN: services.leadership.standing_down,
        f"{names.GROUP}/certificate-expiry": format_instant(expires_at) if expires_at else "",
        lease.MARKS: published_marks(services.settings),
    }
