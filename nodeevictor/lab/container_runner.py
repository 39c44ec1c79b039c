"""Keeps one container running, probes it, and describes it for the pod's status."""

import asyncio
import contextlib
import datetime
from collections.abc import Awaitable, Callable

import aiohttp

from nodeevictor.kube.client import Json
from nodeevictor.kube.errors import KubeError
from nodeevictor.lab.errors import LabError
from nodeevictor.lab.images import Container, Image, Launch, discard
from nodeevictor.lab.objects import wait_for_event
from nodeevictor.lab.tasks import cancel

_RESTART_DELAY = 1.0
_PREPARE_DELAY = 0.2


def timestamp() -> str:
    return datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class ContainerRunner:
    def __init__(
        self,
        spec: Json,
        image: Image,
        *,
        restart_policy: str,
        prepare: Callable[[], Awaitable[Launch]],
        on_change: Callable[[], None],
    ):
        self.name: str = spec["name"]
        self.container: Container | None = None
        self.is_ready = False
        self.exit_code: int | None = None
        self.is_finished = False
        self.starts = 0
        self._spec = spec
        self._image = image
        self._restart_policy = restart_policy
        self._prepare = prepare
        self._on_change = on_change
        self._state: Json = {"waiting": {"reason": "ContainerCreating"}}
        self._wanted = asyncio.Event()
        self._wanted.set()
        self._down = asyncio.Event()
        self._down.set()
        self._starting = asyncio.Lock()

    def status(self, *, is_ready: bool) -> Json:
        return {
            "name": self.name,
            "image": self._spec["image"],
            "imageID": "",
            "ready": is_ready,
            "started": self.container is not None,
            "restartCount": max(0, self.starts - 1),
            "state": self._state,
        }

    async def run(self) -> None:
        """Returns once the restart policy gives up. Cancelling it kills the container."""
        while not self.is_finished:
            await self._wanted.wait()
            try:
                launch = await self._prepare()
            except (LabError, KubeError) as error:
                if not self.starts:
                    self._enter({"waiting": {"reason": "ContainerCreating", "message": str(error)}})
                await asyncio.sleep(_PREPARE_DELAY)
                continue
            async with self._starting:
                if not self._wanted.is_set():
                    continue
                self.container = await self._image.start(launch)
                self._down.clear()
            await self._attend(self.container, launch)
            if self._wanted.is_set() and not self.is_finished:
                await asyncio.sleep(_RESTART_DELAY)

    async def stop(self, grace: float) -> None:
        """SIGTERM, then SIGKILL after `grace` seconds. It stays down until `resume()`."""
        self._wanted.clear()
        async with self._starting:
            container = self.container
        if container and grace:
            container.terminate()
            await wait_for_event(self._down, grace)
        if container:
            await container.kill()
            await self._down.wait()

    def resume(self) -> None:
        self._wanted.set()

    async def _attend(self, container: Container, launch: Launch) -> None:
        probe = self._spec.get("readinessProbe")
        self.starts += 1
        self.is_ready, self.exit_code = not probe, None
        started = timestamp()
        self._enter({"running": {"startedAt": started}})
        probing = [asyncio.create_task(self._probe(container, launch, probe))] if probe else []
        try:
            code = await container.wait()
            self.exit_code = code if code >= 0 else 128 - code
        finally:
            try:
                await container.kill()
                await cancel(*probing)
            finally:
                self.container, self.is_ready = None, False
                self._down.set()
        self.is_finished = self._restart_policy == "Never" or (
            self._restart_policy == "OnFailure" and code == 0
        )
        outcome = {"exitCode": self.exit_code, "reason": "Error" if code else "Completed"}
        self._enter({"terminated": {**outcome, "startedAt": started, "finishedAt": timestamp()}})

    async def _probe(self, container: Container, launch: Launch, probe: Json) -> None:
        await asyncio.sleep(probe.get("initialDelaySeconds", 0))
        failures = 0
        while True:
            failures = 0 if await _passes(container, launch, probe) else failures + 1
            if failures == 0 or failures >= probe["failureThreshold"]:
                self.is_ready = failures == 0
                self._on_change()
            await asyncio.sleep(probe["periodSeconds"])

    def _enter(self, state: Json) -> None:
        self._state = state
        self._on_change()


async def _passes(container: Container, launch: Launch, probe: Json) -> bool:
    with contextlib.suppress(aiohttp.ClientError, OSError):
        async with asyncio.timeout(probe["timeoutSeconds"]):
            if "exec" in probe:
                return await container.exec(probe["exec"]["command"], discard, discard) == 0
            if request := probe.get("httpGet"):
                named = {p.get("name"): p["containerPort"] for p in launch.spec.get("ports", ())}
                port = named.get(request["port"], request["port"])
                url = f"{request['scheme'].lower()}://{launch.ip}:{port}{request['path']}"
                # A kubelet does not verify a pod's certificate either.
                async with (
                    aiohttp.ClientSession() as session,
                    session.get(url, ssl=False, allow_redirects=False) as response,
                ):
                    return response.status < 400
    return False
