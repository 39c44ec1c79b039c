"""Two replicas of the daemon, as the chart runs them, each on a link that can be cut."""

import contextlib
import itertools
from dataclasses import dataclass
from typing import Self

import aiohttp

from nodeevictor.lab.cluster import Lab
from nodeevictor.lab.daemon import Daemon
from nodeevictor.lab.host.addresses import LOOPBACK
from nodeevictor.lab.rehearsal.chaos.relay import Address, Relay


@dataclass(frozen=True, slots=True)
class Replica:
    daemon: Daemon
    address: str
    link: Relay
    """To the API server."""


class Replicas:
    """Restarts the running daemon as the first. A stand-in Service takes over its webhook's URL."""

    def __init__(self, lab: Lab, first: Daemon):
        self.all: list[Replica] = []
        self._lab = lab
        self._first = first
        self._kubeconfig = first.kubeconfig
        self._turns = itertools.count()
        self._exit = contextlib.AsyncExitStack()

    async def __aenter__(self) -> Self:
        try:
            await self._first.stop()
            await self._exit.enter_async_context(Relay(self._first.webhook_port, self._next))
            second = self._lab.daemon(self._first.settings, env=self._first.env)
            for daemon in (self._first, second):
                await self._start(daemon)
            for replica in self.all:
                await replica.daemon.wait_ready()
        except BaseException:
            await self._exit.aclose()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        for replica in self.all:
            await replica.daemon.kill()
        await self._exit.aclose()

    async def leader(self) -> Replica | None:
        for replica in self.all:
            with contextlib.suppress(aiohttp.ClientError, OSError):
                if (await replica.daemon.metrics()).get("nodeevictor_leader"):
                    return replica
        return None

    async def _start(self, daemon: Daemon) -> None:
        lab, plane = self._lab, self._lab.control_plane
        link = Relay(lab.addresses.take_port(), lambda: (LOOPBACK, plane.port))
        await self._exit.enter_async_context(link)
        direct, address = self._kubeconfig.read_text(), lab.addresses.next_pod_ip()
        daemon.kubeconfig = lab.kubeconfig.with_name(f"kubeconfig-{link.port}")
        daemon.kubeconfig.write_text(direct.replace(plane.url, f"https://{LOOPBACK}:{link.port}"))
        daemon.webhook_url = self._first.webhook_url
        daemon.settings["webhookAddress"] = address
        await daemon.start(wait=False)
        self.all.append(Replica(daemon, address, link))

    def _next(self) -> Address | None:
        """One that is frozen or still starting gets its turn, as before a probe has noticed."""
        alive = [each for each in self.all if each.daemon.returncode is None]
        if not alive:
            return None
        return alive[next(self._turns) % len(alive)].address, self._first.webhook_port
