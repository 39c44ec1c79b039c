"""The lab: a real control plane, with stand-ins for the machines under it."""

import contextlib
import functools
import itertools
import shutil
import ssl
import sys
import tempfile
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from nodeevictor.api import crds
from nodeevictor.kube import certificates, resources
from nodeevictor.kube.client import Json, connect
from nodeevictor.lab import waiting
from nodeevictor.lab.accounts import Accounts, impersonate
from nodeevictor.lab.control_plane import ControlPlane
from nodeevictor.lab.daemon import NAMESPACE, Daemon
from nodeevictor.lab.daemon.launcher import Launcher
from nodeevictor.lab.errors import LabError
from nodeevictor.lab.host import programs
from nodeevictor.lab.host.addresses import LOOPBACK, Addresses
from nodeevictor.lab.host.processes import pod_user
from nodeevictor.lab.kubectl import Kubectl
from nodeevictor.lab.machines.cleaner import Cleaner
from nodeevictor.lab.machines.container_runner import timestamp
from nodeevictor.lab.machines.kubelet import Kubelet
from nodeevictor.lab.machines.kubelet_server import serve_kubelet
from nodeevictor.lab.machines.sandbox import Sandboxes, request_token
from nodeevictor.lab.machines.service_proxy import ServiceProxy
from nodeevictor.lab.machines.volumes import Volumes, storage_classes
from nodeevictor.lab.objects import (
    HOSTNAME_LABEL,
    SERVICE_ACCOUNTS,
    ZONE_LABEL,
    Object,
    View,
    manifest,
    path_of,
)
from nodeevictor.lab.tasks import Background

_NODE_CAPACITY = {"cpu": "64", "memory": "256Gi", "ephemeral-storage": "1Ti", "pods": "250"}


class Lab:
    """`async with Lab() as lab:` starts it. Leaving ends its processes and removes its files.

    Logs are removed too, unless `logs` names a folder for them. With `forks_daemons`, which suits
    a lab that starts many, each daemon is forked from a process that has done the imports.
    """

    def __init__(self, *, logs: Path | None = None, forks_daemons: bool = False):
        self.daemons: list[Daemon] = []
        self.kubectl_runs: list[Kubectl] = []
        self._kept_logs = logs
        self._forks_daemons = forks_daemons
        self._serial = itertools.count(1)
        self._exit = contextlib.AsyncExitStack()
        self._has_crds = False

    async def __aenter__(self) -> Self:
        if sys.platform != "linux":
            raise LabError("the lab runs on Linux only")
        try:
            await self._start_control_plane()
            await self._start_stand_ins()
        except BaseException:
            await self._exit.aclose()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._exit.aclose()

    async def until(
        self, condition: waiting.Condition, description: str, timeout: float = 60
    ) -> Any:
        """As `waiting.until`, but fails at once if a part of the lab has."""

        def checked() -> object:
            self.check()
            return condition()

        return await waiting.until(checked, description, timeout)

    def check(self) -> None:
        self.control_plane.check()
        self.background.check()

    async def apply(self, *manifests: Json) -> None:
        for body in manifests:
            await self.kube.apply(path_of(body), body, manager="lab")

    async def create_namespace(self, name: str) -> None:
        await self.apply(manifest("v1", "Namespace", name))
        account = SERVICE_ACCOUNTS.path(name, "default")
        await self.until(lambda: self.kube.find(account, Object), f"{name} can take pods")

    async def add_node(
        self,
        name: str,
        zone: str | None,
        *,
        labels: Mapping[str, str] | None = None,
        allocatable: Mapping[str, str] | None = None,
    ) -> None:
        """`allocatable`, such as `{"cpu": "2"}`, overrides amounts that are otherwise ample."""
        place = {HOSTNAME_LABEL: name} | ({ZONE_LABEL: zone} if zone else {})
        status = {
            "capacity": _NODE_CAPACITY,
            "allocatable": {**_NODE_CAPACITY, **(allocatable or {})},
            **self._running_machine(),
        }
        metadata = {"name": name, "labels": {**place, **(labels or {})}}
        await self.kube.create(resources.NODES.path(), {"metadata": metadata, "status": status})
        self.kubelet.nodes.add(name)
        await self.until(lambda: self.view.nodes.get(name), f"the node {name} is seen")

    async def adopt_node(self, name: str) -> None:
        """Puts a machine under a Node that another program has created."""
        await self._set_node_status(name, self._running_machine())
        self.kubelet.nodes.add(name)

    async def set_allocatable(self, node: str, **amounts: str) -> None:
        await self._set_node_status(node, {"allocatable": amounts})

    async def shut_down_node(self, name: str) -> None:
        """Its processes die and it turns NotReady. Its Node, its Pods and its disks stay."""
        await self.kubelet.shut_down(name)
        await self._set_node_status(name, _readiness("False", "KubeletNotReady"))

    async def boot_node(self, name: str) -> None:
        """Ready again, with a new boot ID. The pods that are still bound to it start again."""
        await self._set_node_status(name, _booted())
        await self.kubelet.boot(name)

    async def reboot_node(self, name: str) -> None:
        await self.shut_down_node(name)
        await self.boot_node(name)

    async def destroy_node(self, name: str) -> None:
        """Ends the machine: its processes die, its local disks are wiped, and the Node goes."""
        await self.kubelet.power_off(name)
        self.volumes.wipe(name)
        cloud = await self.accounts.service_account("kube-system", "node-controller")
        await cloud.delete(resources.NODES.path(name=name))

    async def pods(self, namespace: str, selector: str = "") -> list[Object]:
        """A live read, in the order of their names."""
        return await self.kube.list_all(resources.PODS.path(namespace), Object, selector=selector)

    async def pod(self, namespace: str, name: str) -> Object | None:
        return await self.kube.find(resources.PODS.path(namespace, name), Object)

    async def wait_ready(self, namespace: str, count: int, selector: str = "") -> list[Object]:
        """Waits until exactly `count` pods are Ready and not terminating, and returns them."""
        ready: list[Object] = []

        async def are_ready() -> bool:
            pods = await self.pods(namespace, selector)
            ready[:] = [pod for pod in pods if pod.is_ready and not pod.is_terminating]
            return len(ready) == count

        await self.until(are_ready, f"{count} pods are Ready in {namespace}")
        return ready

    async def kubectl(self, *args: str, check: bool = True, timeout: float = 120) -> Kubectl:
        """Runs kubectl to its end. With `check`, a failure raises."""
        run = await self.start_kubectl(*args)
        try:
            code = await run.wait(timeout)
        finally:
            await run.kill()
        if code and check:
            raise LabError(f"kubectl {' '.join(args)}: {' '.join(run.stderr.split())}")
        return run

    async def start_kubectl(self, *args: str) -> Kubectl:
        return await self.start_client(self._programs / "kubectl", *args)

    async def start_client(self, program: Path, *args: str) -> Kubectl:
        """Starts a program that finds the lab by $KUBECONFIG."""
        log = self.logs / f"{program.name}-{next(self._serial)}"
        run = await Kubectl.start(program, self.kubeconfig, args, log)
        self.kubectl_runs.append(run)
        return run

    async def drain(self, node: str, *extra_args: str) -> Kubectl:
        """Starts `kubectl drain`, and returns while it runs."""
        flags = ("--ignore-daemonsets", "--delete-emptydir-data")
        return await self.start_kubectl("drain", node, *flags, *extra_args)

    async def restart_api_server(self, *extra_flags: str) -> None:
        """Kills it if it runs, and starts it on the same port. The flags last for this run."""
        await self.control_plane.restart_api_server(*extra_flags)

    async def set_feature_gates(self, **gates: bool) -> None:
        """For the API server and the controllers. A gate that is not named has its default."""
        await self.control_plane.set_feature_gates(gates)

    async def compact_etcd(self) -> None:
        await self.control_plane.compact_etcd()

    async def kubeconfig_of(self, namespace: str, service_account: str) -> Path:
        """A kubeconfig with a new token of the account. Each call rewrites the same file."""
        token = await request_token(self.kube, namespace, service_account)
        path = self.kubeconfig.with_name(f"kubeconfig-{namespace}-{service_account}")
        path.write_text(self.control_plane.kubeconfig_for({"token": token}))
        return path

    def kubeconfig_of_user(self, name: str, groups: Sequence[str] = ("system:masters",)) -> Path:
        """A kubeconfig for any user name. With `groups=()` it has only the rights bound to it."""
        identity = certificates.issue(self.control_plane.authority, name, groups=groups)
        path = self.kubeconfig.with_name(f"kubeconfig-user-{next(self._serial)}")
        path.write_text(self.control_plane.kubeconfig_with(identity))
        return path

    def daemon(
        self,
        settings: Mapping[str, object] | None = None,
        *,
        env: Mapping[str, str] | None = None,
        kubeconfig: Path | None = None,
    ) -> Daemon:
        """A daemon that is not started yet. By default it has every right, under its own name."""
        daemon = Daemon(
            kubeconfig=kubeconfig or self.kubeconfig_of_user("lab-daemon"),
            settings=settings or {},
            env=env or {},
            log_file=self.logs / f"daemon-{next(self._serial)}.log",
            addresses=self.addresses,
            launcher=self.launcher,
            prepare_cluster=self.install_crds,
        )
        self.daemons.append(daemon)
        return daemon

    async def install_crds(self, *, again: bool = False) -> None:
        """Installs the daemon's CRDs and creates its namespace, once."""
        if self._has_crds and not again:
            return
        await self.install_definitions(*crds.definitions())
        await self.create_namespace(NAMESPACE)
        self._has_crds = True

    async def install_definitions(self, *definitions: Json) -> None:
        """Applies CustomResourceDefinitions, and waits until they are served."""
        await self.apply(*definitions)

        async def are_served() -> bool:
            served = [await self.kube.get(path_of(body), Object) for body in definitions]
            return all(crd.has_condition("Established") for crd in served)

        plurals = ", ".join(body["spec"]["names"]["plural"] for body in definitions)
        await self.until(are_served, f"{plurals} are served")

    def _running_machine(self) -> Json:
        return {
            **_booted(),
            "addresses": [{"type": "InternalIP", "address": LOOPBACK}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self._kubelet_port}},
        }

    async def _set_node_status(self, name: str, status: Json) -> None:
        await self.kube.patch(resources.NODES.path(None, name, "status"), {"status": status})

    async def _start_control_plane(self) -> None:
        self._programs = await programs.install(programs.KUBERNETES)
        self.folder = _make_folder()
        self._exit.callback(shutil.rmtree, self.folder, ignore_errors=True)
        self.logs = (self._kept_logs or self.folder / "logs").absolute()
        self.logs.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.addresses = Addresses()
        self._exit.callback(self.addresses.close)
        self.control_plane = ControlPlane(
            self._programs, self.folder / "control-plane", self.logs, self.addresses
        )
        self._exit.push_async_callback(self.control_plane.stop)
        await self.control_plane.start()
        self.kubeconfig = self.control_plane.kubeconfig
        self.kube = await self._exit.enter_async_context(connect(self.kubeconfig))
        self.accounts = Accounts(functools.partial(impersonate, self.kubeconfig))
        self._exit.push_async_callback(self.accounts.close)

    async def _start_stand_ins(self) -> None:
        self.launcher = Launcher(self.logs, forks=self._forks_daemons)
        self._exit.push_async_callback(self.launcher.close)
        self.background = Background()
        self._exit.push_async_callback(self.background.close)
        self._exit.push_async_callback(self._end_clients)
        self.view = View(self.kube)
        self.volumes = Volumes(self.kube, self.view, self.folder / "disks")
        self.cleaner = Cleaner(self.kube, self.view, self.accounts)
        sandboxes = Sandboxes(
            self.kube,
            self.volumes,
            self.folder / "pods",
            self.logs,
            pod_user(),
            self.control_plane.kubeconfig_for,
            self.control_plane.authority.certificate,
        )
        self.kubelet = Kubelet(
            self.kube,
            self.view,
            accounts=self.accounts,
            sandboxes=sandboxes,
            addresses=self.addresses,
            background=self.background,
        )
        self._kubelet_port = self.addresses.take_port()
        tls = self.control_plane.tls(ssl.Purpose.CLIENT_AUTH)
        await self._exit.enter_async_context(serve_kubelet(self.kubelet, self._kubelet_port, tls))
        for watch in self.view.watches:
            self.background.spawn(watch.run(), f"watch of {watch.path}")
        services = ServiceProxy(self.view, self.background)
        self._exit.callback(services.close)
        for stand_in in (self.kubelet, self.volumes, self.cleaner, services):
            self.background.spawn(self.view.keep(stand_in.reconcile), type(stand_in).__name__)
        await self.apply(*storage_classes())
        await self.create_namespace("default")
        await self.until(lambda: self.view.synced, "the stand-ins have read the cluster")

    async def _end_clients(self) -> None:
        for run in self.kubectl_runs:
            await run.kill()
        for daemon in self.daemons:
            await daemon.close()


def _booted() -> Json:
    return {**_readiness("True", "KubeletReady"), "nodeInfo": {"bootID": str(uuid.uuid4())}}


def _readiness(status: str, reason: str) -> Json:
    times = dict.fromkeys(("lastHeartbeatTime", "lastTransitionTime"), timestamp())
    return {"conditions": [{"type": "Ready", "status": status, "reason": reason, **times}]}


def _make_folder() -> Path:
    parent, user = Path(tempfile.gettempdir()).resolve(), pod_user()
    if user and not user.can_enter(parent):
        parent = Path("/tmp")  # root's TMPDIR is often private
    folder = Path(tempfile.mkdtemp(prefix="nodeevictor-lab-", dir=parent))
    if user:
        folder.chmod(0o711)
    return folder
