"""Stands in for the lab's kubelet, with the same holds. It runs models, and never a process."""

import itertools
from dataclasses import dataclass
from pathlib import Path

from nodeevictor.lab.foundationdb.servers import DATA_PATH
from nodeevictor.lab.machines.holds import Held, Hold
from nodeevictor.lab.machines.images import Container, IdleContainer, Launch
from nodeevictor.lab.objects import Object
from nodeevictor.model.units import format_instant
from tests.support.simulated.api import claims_of

_STARTS_IN = _STOPS_IN = 0.3


@dataclass
class _Running:
    pod: Object
    address: str
    container: Container | None  # None once it has been killed
    ready_at: float
    ends_at: float | None = None


class Kubelet:
    def __init__(self, store, loop, view, volumes, folder):
        self.images, self.nodes, self.holds = {}, set(), []
        self._store, self._loop, self._view = store, loop, view
        self._volumes, self._folder = volumes, folder
        self._pods, self._nodes_down = {}, set()
        self._numbers = itertools.count(1)

    def hold_unready(self, match, *, only_new=False):
        return self._hold(Held.UNREADY, match, only_new)

    def hold_ready(self, match, *, only_new=False):
        return self._hold(Held.READY, match, only_new)

    def hold_terminating(self, match, *, only_new=False):
        return self._hold(Held.TERMINATING, match, only_new)

    async def kill(self, namespace, name):
        """Kills the pod's processes, which stay down."""
        await self._stop(self._pods[self._view.pods.get(name, namespace).uid])

    async def exec(self, target, argv):
        pod = self._view.pods.get(target.name, target.namespace)
        running = self._pods.get(pod.uid) if pod else None
        if not (running and running.container):
            raise ConnectionResetError("the container is not running")
        stdout, stderr = [], []
        code = await running.container.exec(argv, _sink(stdout), _sink(stderr))
        return code, b"".join(stdout), b"".join(stderr)

    async def power_off(self, node):
        self.nodes.discard(node)
        await self.reconcile()

    async def shut_down(self, node):
        self._nodes_down.add(node)
        await self.reconcile()

    async def boot(self, node):
        self._nodes_down.discard(node)

    async def reconcile(self):
        up = self.nodes - self._nodes_down
        pods = {pod.uid: pod for pod in self._view.pods.items.values() if pod.node_name in up}
        for uid in [uid for uid in self._pods if uid not in pods]:
            await self._stop(self._pods.pop(uid))
        for uid, pod in pods.items():
            if pod.is_terminating:
                await self._end(pod)
            elif uid not in self._pods:
                await self._start(pod)
            elif pod.status["phase"] != "Failed":
                self._report(pod)

    def _hold(self, state, match, only_new):
        spared = frozenset(pod.uid for pod in self._view.pods.items.values() if only_new)
        self.holds.append(hold := Hold(state, match, spared, self._release))
        self._report_all()
        return hold

    def _release(self, hold):
        if hold in self.holds:
            self.holds.remove(hold)
            self._report_all()

    def _is_held(self, pod, state):
        return any(hold.state is state and hold.covers(pod) for hold in self.holds)

    async def _start(self, pod):
        claims = [self._view.claims.get(name, pod.namespace) for name in _claims_of(pod)]
        if not all(c and self._view.volumes.get(c.spec.get("volumeName", "")) for c in claims):
            return
        number, spec = next(self._numbers), pod.spec["containers"][0]
        address, container = f"10.0.{number // 256}.{number % 256}", IdleContainer()
        if image := self.images.get(spec["image"]):
            root = self._mount(pod)
            launch = Launch(
                pod=pod, spec=spec, ip=address, argv=(), env={}, root=root, log=Path(), user=None
            )
            container = await image.start(launch)
        self._pods[pod.uid] = _Running(pod, address, container, self._loop.now + _STARTS_IN)
        self._report(pod)

    def _mount(self, pod):
        """FoundationDB's model knows a disk by a file on it, which goes when the volume does."""
        root = self._folder / pod.uid
        claims = [self._volumes.folder_of_claim(pod.namespace, name) for name in _claims_of(pod)]
        volume = claims[0] if claims else root / "empty"
        volume.mkdir(parents=True, exist_ok=True)
        (root / DATA_PATH).parent.mkdir(parents=True, exist_ok=True)
        (root / DATA_PATH).unlink(missing_ok=True)
        (root / DATA_PATH).symlink_to(volume)
        return root

    async def _stop(self, running):
        container, running.container = running.container, None
        if container:
            await container.kill()

    async def _end(self, pod):
        if self._is_held(pod, Held.TERMINATING):
            return
        if running := self._pods.get(pod.uid):
            await self._stop(running)
            running.ends_at = running.ends_at or self._loop.now + _STOPS_IN
            if self._loop.now < running.ends_at:
                return
        if (stored := self._stored(pod)) and not stored["metadata"].get("finalizers"):
            self._store.remove("pods", pod.namespace, pod.name)

    def _report_all(self):
        for running in self._pods.values():
            self._report(running.pod)

    def _report(self, pod):
        running, stored = self._pods[pod.uid], self._stored(pod)
        if not stored or stored["status"]["phase"] == "Failed":
            return
        runs = running.container is not None and self._loop.now >= running.ready_at
        is_ready = (runs or self._is_held(pod, Held.READY)) and not self._is_held(pod, Held.UNREADY)
        conditions = {each["type"]: each for each in stored["status"].get("conditions", ())}
        if conditions.get("Ready", {}).get("status") != str(is_ready):
            since = format_instant(self._loop.wall())
            ready = {"type": "Ready", "status": str(is_ready), "lastTransitionTime": since}
            status = {"phase": "Running", "podIP": running.address}
            status["conditions"] = list((conditions | {"Ready": ready}).values())
            self._store.patch("pods", pod.namespace, pod.name, {"status": status})

    def _stored(self, pod):
        stored = self._store.get("pods", pod.namespace, pod.name)
        return stored if stored and stored["metadata"]["uid"] == pod.uid else None


def _claims_of(pod):
    return claims_of({"spec": pod.spec})


def _sink(chunks):
    async def write(data):
        chunks.append(data)

    return write
