"""One pod's life on its node: start, report, and finish its deletion."""

import asyncio
import contextlib
import functools
from collections.abc import Callable

from nodeevictor.kube.client import Json, Kube
from nodeevictor.kube.errors import ConflictError, KubeError
from nodeevictor.kube.resources import PODS
from nodeevictor.lab.accounts import Accounts
from nodeevictor.lab.errors import LabError
from nodeevictor.lab.host.addresses import LOOPBACK
from nodeevictor.lab.machines.container_runner import ContainerRunner, timestamp
from nodeevictor.lab.machines.holds import Held
from nodeevictor.lab.machines.images import Image
from nodeevictor.lab.machines.sandbox import Sandboxes
from nodeevictor.lab.objects import Object, wait_for_event

_RETRY_DELAY = 0.3
_VOLUME_SYNC = 60


class PodRunner:
    def __init__(
        self,
        kube: Kube,
        pod: Object,
        ip: str,
        *,
        accounts: Accounts,
        sandboxes: Sandboxes,
        find_image: Callable[[str], Image],
        is_held: Callable[[Object, Held], bool],
    ):
        self.pod = pod
        self.ip = ip
        self.changed = asyncio.Event()
        self.containers = [
            ContainerRunner(
                spec,
                find_image(spec["image"]),
                restart_policy=pod.spec["restartPolicy"],
                prepare=functools.partial(sandboxes.prepare, pod, spec, ip),
                on_change=self.changed.set,
            )
            for spec in pod.spec["containers"]
        ]
        self._updated = asyncio.Event()
        self._kube = kube
        self._accounts = accounts
        self._sandboxes = sandboxes
        self._is_held = is_held
        self._started = timestamp()
        self._reported: Json = {}
        self._ready_since = (False, self._started)
        self._is_shut_down = False
        self._has_power = True
        self._has_rebooted = False

    async def run(self) -> None:
        """Runs until cancelled, which kills the pod's processes."""
        try:
            async with asyncio.TaskGroup() as tasks:
                for container in self.containers:
                    tasks.create_task(container.run())
                if any("configMap" in volume for volume in self.pod.spec.get("volumes", ())):
                    tasks.create_task(self._sync_volumes())
                await self._follow()
        finally:
            self._sandboxes.remove(self.pod)

    def update(self, pod: Object) -> None:
        self.pod = pod
        self.changed.set()
        self._updated.set()

    async def stop(self, grace: float) -> None:
        await asyncio.gather(*(container.stop(grace) for container in self.containers))

    async def lose_power(self) -> None:
        self._has_power = False
        await self.stop(0)
        self.changed.set()

    def regain_power(self) -> None:
        self._has_power = self._has_rebooted = True
        if not self.pod.is_terminating:
            for container in self.containers:
                container.resume()
        self.changed.set()

    async def _follow(self) -> None:
        while True:
            self.changed.clear()
            # A held pod behaves as one with a slow preStop hook: it goes on running.
            lingers = not self._has_power or self._is_held(self.pod, Held.TERMINATING)
            if self.pod.is_terminating and not lingers:
                await self.stop(self.pod.metadata.deletion_grace_period_seconds or 0)
                self._is_shut_down = True
            try:
                await self._report()
                if self._is_shut_down:
                    await self._delete()
            except KubeError:
                await wait_for_event(self.changed, _RETRY_DELAY)
            else:
                await self.changed.wait()

    async def _sync_volumes(self) -> None:
        """As a kubelet does: every minute, and whenever the Pod changes."""
        while True:
            await wait_for_event(self._updated, _VOLUME_SYNC)
            self._updated.clear()
            with contextlib.suppress(KubeError, LabError):
                await self._sandboxes.refresh(self.pod)

    async def _delete(self) -> None:
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": self.pod.uid}}
        kubelet = await self._accounts.kubelet(self.pod.node_name)
        with contextlib.suppress(ConflictError):
            await kubelet.delete(PODS.path(self.pod.namespace, self.pod.name), options)

    async def _report(self) -> None:
        status = self._status()
        # The node controller marks a NotReady node's pods unready, and may do so late.
        is_overwritten = self._has_rebooted and self.pod.is_ready != self._ready_since[0]
        if status != self._reported or is_overwritten:
            await self._kube.call(
                "PATCH",
                PODS.path(self.pod.namespace, self.pod.name, "status"),
                # The UID keeps this off a successor of the same name.
                body={"metadata": {"uid": self.pod.uid}, "status": status},
                content_type="application/strategic-merge-patch+json",
                attempts=1,
            )
            self._reported = status

    def _status(self) -> Json:
        readiness = [self._is_ready(container) for container in self.containers]
        if all(readiness) != self._ready_since[0]:
            self._ready_since = (all(readiness), timestamp())
        ready = {"status": str(all(readiness)), "lastTransitionTime": self._ready_since[1]}
        return {
            "phase": self._phase(),
            "hostIP": LOOPBACK,
            "podIP": self.ip,
            "podIPs": [{"ip": self.ip}],
            "startTime": self._started,
            "conditions": [
                {"type": "Initialized", "status": "True", "lastTransitionTime": self._started},
                {"type": "ContainersReady", **ready},
                {"type": "Ready", **ready},
            ],
            "containerStatuses": [
                container.status(is_ready=is_ready)
                for container, is_ready in zip(self.containers, readiness, strict=True)
            ],
        }

    def _is_ready(self, container: ContainerRunner) -> bool:
        if self._is_shut_down or self._is_held(self.pod, Held.UNREADY):
            return False
        return container.is_ready or (container.starts > 0 and self._is_held(self.pod, Held.READY))

    def _phase(self) -> str:
        if self._is_shut_down or all(container.is_finished for container in self.containers):
            succeeded = all(container.exit_code == 0 for container in self.containers)
            return "Succeeded" if succeeded else "Failed"
        return "Running" if all(container.starts for container in self.containers) else "Pending"
