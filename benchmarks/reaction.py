"""From the moment that a database can spare its next member until the daemon has evicted it."""

import asyncio
import itertools
import random
import time

from aiohttp import web

from benchmarks import stage
from benchmarks.figures import Figure, Findings, percentile
from benchmarks.stage import NAME, POOL, BenchmarkError
from nodeevictor.drivers.hook import messages
from nodeevictor.lab import workloads
from nodeevictor.lab.cluster import Lab
from nodeevictor.lab.machines import volumes
from nodeevictor.lab.machines.images import IdleContainer, Launch
from nodeevictor.lab.objects import Object

_RECOVERY = (0.3, 1.3)  # seconds. As wide as any driver's polling, so that no phase is favoured
_KINDS = {"workload": "A pod turns Ready (`workload`)", "hook": "A member has settled (`hook`)"}
_SETTLE = 10.0  # the hook's default
_serial = itertools.count(1)


async def measure(smoke: bool = False) -> Findings:
    # Each member of a hook's database must settle first, so there are fewer.
    sizes = (
        {"workload": (6, 1), "hook": (3, 1)} if smoke else {"workload": (21, 3), "hook": (11, 1)}
    )
    async with stage.new_lab() as lab:
        await lab.daemon().start()

        async def repeat(kind: str) -> list[list[float]]:
            members, repeats = sizes[kind]
            database = _Database(lab, kind, members)
            await database.start()
            return [await database.move() for _ in range(repeats)]

        runs = dict(zip(_KINDS, await asyncio.gather(*map(repeat, _KINDS)), strict=True))
    figures = []
    for kind, what in _KINDS.items():
        figures += [
            Figure(f"{what}: p99", "s", [percentile(run, 0.99) for run in runs[kind]], at_most=1),
            Figure(f"{what}: median", "s", [percentile(run, 0.5) for run in runs[kind]]),
        ]
    return Findings(figures)


class _Database:
    """Can spare one member at a time. It is its own image, and knows when each has recovered."""

    def __init__(self, lab: Lab, kind: str, members: int):
        self._lab = lab
        self._is_hook = kind == "hook"
        self._number = next(_serial)
        self._namespace = f"{kind}-{self._number}"
        self._names = [f"{NAME}-{number}" for number in range(members)]
        self._nodes = itertools.count(1)
        self._random = random.Random(self._number)
        self._down: set[str] = set()
        self._moves: dict[str, dict[str, object]] = {}
        self._safe_at: float | None = None
        self._delays: list[float] = []
        self._unready: dict[str, object] = {}

    async def start(self) -> None:
        lab, namespace, size = self._lab, self._namespace, len(self._names)
        await lab.create_namespace(namespace)
        self._node = await self._add_node()
        lab.kubelet.images[f"lab/{namespace}"] = _Image(self)
        await lab.apply(
            workloads.stateful_set(
                NAME,
                namespace,
                size,
                storage_class=volumes.ZONAL,
                container={"image": f"lab/{namespace}"},
                pod_spec={"nodeSelector": {POOL: namespace}},
            )
        )
        await lab.wait_ready(namespace, size)
        hook = {"hook": {"matchLabels": {"app": NAME}, "port": lab.addresses.database_port}}
        hook["hook"]["strategies"] = ["Maintenance"]
        workload = {"workload": {"kind": "StatefulSet", "name": NAME}}
        await stage.guard(lab, namespace, hook if self._is_hook else workload)

    async def move(self) -> list[float]:
        """Drains its node. Each eviction but the first is a sample."""
        old, self._node = self._node, await self._add_node()
        self._safe_at, self._delays = None, []
        async with stage.on_eviction(self._lab, self._namespace, self._evicted):
            await stage.drain(self._lab, old, retry=stage.KUBECTL)
        await self._lab.until(lambda: not self._down, "the last member has recovered")
        if len(self._delays) != len(self._names) - 1:
            raise BenchmarkError(f"{self._namespace} did not lose its members one at a time")
        return self._delays

    async def _add_node(self) -> str:
        name = f"{self._namespace}-{next(self._nodes)}"
        await self._lab.add_node(name, "a", labels={POOL: self._namespace})
        return name

    def _evicted(self, pod: Object, at: float) -> None:
        if self._safe_at is not None and not self._down:
            self._delays.append(at - self._safe_at - _SETTLE * self._is_hook)
        self._down.add(pod.name)
        if not self._is_hook:
            self._unready[pod.name] = self._lab.kubelet.hold_unready(
                lambda new: (new.namespace, new.name) == (pod.namespace, pod.name)
            )

    def restarted(self, name: str) -> None:
        def recover() -> None:
            self._down.discard(name)
            self._safe_at = time.monotonic()
            if hold := self._unready.pop(name, None):
                hold.release()

        if name in self._down:
            asyncio.get_running_loop().call_later(self._random.uniform(*_RECOVERY), recover)

    async def serve(self, launch: Launch) -> web.AppRunner | None:
        """The hook protocol, as one member's sidecar."""

        async def state(request: web.Request) -> web.Response:
            members = [
                {"name": n, "state": "Down" if n in self._down else "Up"} for n in self._names
            ]
            answer = {"version": 1, "nonce": request.query["nonce"], "ageSeconds": 0}
            answer |= {"pod": launch.pod.name, "podUid": launch.pod.uid, "database": NAME}
            answer |= {"strategies": ["Maintenance"], "maxDown": 1, "members": members}
            return web.json_response(answer | {"moves": list(self._moves.values())})

        async def order(request: web.Request) -> web.Response:
            given = await request.json()
            self._moves.pop(given["id"], None)
            if request.path == messages.PREPARE_PATH:
                move = {key: given[key] for key in ("id", "member", "strategy")}
                self._moves[given["id"]] = move | {"ready": True}
            return web.json_response({})

        if not self._is_hook:
            return None
        application = web.Application()
        application.router.add_get(messages.STATE_PATH, state)
        for path in (messages.PREPARE_PATH, messages.FINISH_PATH):
            application.router.add_post(path, order)
        runner = web.AppRunner(application, access_log=None)
        await runner.setup()
        await web.TCPSite(runner, launch.ip, self._lab.addresses.database_port).start()
        return runner


class _Image:
    def __init__(self, database: _Database):
        self._database = database

    async def start(self, launch: Launch) -> "_Member":
        member = _Member(await self._database.serve(launch))
        self._database.restarted(launch.pod.name)
        return member


class _Member(IdleContainer):
    def __init__(self, sidecar: web.AppRunner | None):
        super().__init__()
        self._sidecar = sidecar

    async def kill(self) -> None:
        sidecar, self._sidecar = self._sidecar, None
        if sidecar:
            await sidecar.cleanup()
        await super().kill()
