"""Stands in for kube-proxy: listens on each ClusterIP, and forwards to Ready pods."""

import asyncio
import contextlib
import functools
import itertools
import time

import structlog

from nodeevictor.lab.objects import Object, View, port_number
from nodeevictor.lab.tasks import Background

log = structlog.get_logger()
Address = tuple[str, int]
# A real proxy hears late that a pod is going. A server that stops on SIGTERM must fail here too.
_LAG = 1.0


class ServiceProxy:
    """A connection goes to one pod, in turn, and is not retried on another."""

    def __init__(self, view: View, background: Background):
        self._view = view
        self._background = background
        self._servers: dict[Address, asyncio.Server | None] = {}
        self._backends: dict[Address, set[Address]] = {}
        self._dropped_at: dict[tuple[Address, Address], float] = {}
        self._turn = itertools.count()

    async def reconcile(self) -> None:
        before, now = self._backends, time.monotonic()
        self._backends = {
            (service.spec["clusterIP"], port["port"]): self._ready(service, port["targetPort"])
            for service in self._view.services.items.values()
            if service.spec.get("selector") and service.spec.get("clusterIP", "None") != "None"
            for port in service.spec["ports"]
            if port["protocol"] == "TCP"
        }
        self._dropped_at = {key: at for key, at in self._dropped_at.items() if now - at < _LAG}
        for front, backends in before.items():
            for backend in backends - self._backends.get(front, set()):
                self._dropped_at[front, backend] = now
        for front in self._servers.keys() - self._backends.keys():
            if server := self._servers.pop(front):
                server.close()
        for front in self._backends.keys() - self._servers.keys():
            self._servers[front] = await self._listen(front)

    def close(self) -> None:
        for server in filter(None, self._servers.values()):
            server.close()

    def _ready(self, service: Object, target: int | str) -> set[Address]:
        return {
            (pod.status["podIP"], port)
            for pod in self._view.pods.items.values()
            if pod.namespace == service.namespace
            and service.spec["selector"].items() <= pod.metadata.labels.items()
            and pod.is_ready
            and not pod.is_terminating
            and (port := port_number(target, pod.spec["containers"]))
        }

    async def _listen(self, front: Address) -> asyncio.Server | None:
        try:
            return await asyncio.start_server(functools.partial(self._accept, front), *front)
        except OSError as error:  # such as a port below 1024
            log.warning("the lab cannot serve a Service", address=front, error=error.strerror)
            return None

    def _accept(
        self, front: Address, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        recently = time.monotonic() - _LAG
        stale = {
            to for (at, to), when in self._dropped_at.items() if at == front and when > recently
        }
        if backends := sorted(self._backends.get(front, set()) | stale):
            backend = backends[next(self._turn) % len(backends)]
            self._background.spawn(forward(reader, writer, backend), "Service proxy")
        else:
            writer.close()


async def forward(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, backend: Address
) -> None:
    """Relays one connection to `backend`, until either side closes it."""
    with contextlib.closing(writer), contextlib.suppress(OSError):
        await join(reader, writer, *await asyncio.open_connection(*backend))


async def join(
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
    answers: asyncio.StreamReader,
    requests: asyncio.StreamWriter,
) -> None:
    """Relays between two connections, until either side closes its own."""
    with contextlib.closing(writer), contextlib.closing(requests):
        await asyncio.gather(_copy(reader, requests), _copy(answers, writer))


async def _copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    try:
        while chunk := await source.read(65536):
            sink.write(chunk)
            await sink.drain()
        sink.write_eof()
    except OSError:
        sink.close()
