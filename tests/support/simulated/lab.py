"""The lab and its `DrainEnv` on simulated time, with no process or socket."""

import asyncio
import contextlib
import itertools
import random
from types import SimpleNamespace
from unittest import mock

from nodeevictor.kube.resources import NODES
from nodeevictor.lab.accounts import Accounts
from nodeevictor.lab.cluster import Lab
from nodeevictor.lab.drainers import drainer
from nodeevictor.lab.machines.cleaner import Cleaner
from nodeevictor.lab.machines.volumes import Volumes, storage_classes
from nodeevictor.lab.objects import View, manifest
from nodeevictor.lab.tasks import Background
from tests.simulation.journal import Journal
from tests.simulation.loop import VirtualLoop
from tests.simulation.network import Link
from tests.simulation.store import Store
from tests.support.drain_env import SYSTEM, DrainEnv
from tests.support.simulated.api import ApiServer
from tests.support.simulated.controllers import Controllers
from tests.support.simulated.kubectl import Drain
from tests.support.simulated.kubelet import Kubelet
from tests.support.story import SimulatedDaemon

_LONGEST_STEP = 3600
_TIME_TO_GO_WRONG = 20  # a release that nothing holds takes less than a second


class _Loop(VirtualLoop):
    """One that can run again, so that fixtures and then their test take turns on it."""

    def run_until_complete(self, coroutine):
        task = self.spawn(coroutine)
        task.add_done_callback(lambda _: self.stop())
        self.is_stopped = False
        asyncio._set_running_loop(self)
        try:
            with mock.patch("time.time", self.wall), mock.patch("time.monotonic", self.time):
                self._run()
        finally:
            asyncio._set_running_loop(None)
        return task


class SimulatedLab(Lab):
    """A `Lab` whose control plane, kubelet and kubectl are models. The daemon is the real one.

    The lab's other stand-ins, such as its drainers and its FoundationDB, run on it unchanged.
    """

    def __init__(self, folder):
        super().__init__()
        self.journal, self.rng, self.logs = Journal(), random.Random(0), folder
        self.loop = self.journal.loop = _Loop(self.journal.crash)
        self.store = Store(self.loop.wall)
        self.api = ApiServer(self.store, self.loop.wall)
        self.api.admit, self.api.admit_deletion = self._admit, self._admit_deletion
        Controllers(self.api, self.loop)
        self.kubeconfig = "lab-admin"  # a user's name stands for the file
        self.kube = self._client(self.kubeconfig)
        self.background, self.view = Background(), View(self.kube)
        self.volumes = Volumes(self.kube, self.view, folder / "disks")
        self.accounts = Accounts(lambda user, _groups: self.connect(user))
        self.cleaner = Cleaner(self.kube, self.view, self.accounts)
        self.kubelet = Kubelet(self.store, self.loop, self.view, self.volumes, folder / "pods")
        numbers = itertools.count(1)
        self.addresses = SimpleNamespace(next_pod_ip=lambda: f"10.9.0.{next(numbers)}")
        self._kubelet_port = 0

    @contextlib.contextmanager
    def running(self):
        with mock.patch.object(drainer, "connect", self.connect), SimulatedDaemon.wired(self):
            try:
                self.run(self._start())
                yield self
            finally:
                self.loop._discard_tasks()

    def run(self, coroutine):
        """Returns its result. An error that any other task leaves unhandled fails it too."""
        task = self.loop.run_until_complete(asyncio.wait_for(coroutine, _LONGEST_STEP))
        assert not self.journal.violation, self.journal.violation.detail
        return task.result()

    def check(self):
        self.background.check()

    def connect(self, user):
        return contextlib.nullcontext(self._client(user))

    def kubeconfig_of_user(self, name):
        return name

    def daemon(self, settings, proxy=None):
        self.daemons.append(SimulatedDaemon(self, settings, proxy))
        return self.daemons[-1]

    async def create_namespace(self, name):
        namespace = manifest("v1", "Namespace", name)
        namespace["metadata"]["labels"] = {"kubernetes.io/metadata.name": name}
        await self.apply(namespace)

    async def install_definitions(self, *definitions):
        """Every kind is served."""

    async def kubectl(self, verb, *nodes):
        is_on = {"cordon": True, "uncordon": False}[verb]
        for node in nodes:
            await self.kube.patch(NODES.path(name=node), {"spec": {"unschedulable": is_on}})

    async def drain(self, node):
        self.kubectl_runs.append(Drain(self.kube, node))
        return self.kubectl_runs[-1]

    async def _start(self):
        for watch in self.view.watches:
            self.background.spawn(watch.run(), f"watch of {watch.path}")
        for stand_in in (self.kubelet, self.volumes, self.cleaner):
            self.background.spawn(self.view.keep(stand_in.reconcile), type(stand_in).__name__)
        await self.apply(*storage_classes())
        await self.create_namespace(SYSTEM)

    async def _admit(self, caller, target, eviction):
        """The webhook is called for every pod of a namespace in which a policy uses it."""
        policies = self.store.all("drainpolicies", target.namespace.removeprefix(SYSTEM))
        if self.daemons and any(each["spec"].get("gate") != "Budget" for each in policies):
            return await self.daemons[-1].admit(caller, target, eviction)
        return None

    async def _admit_deletion(self, *request):
        return await self.daemons[-1].admit_deletion(*request) if self.daemons else None

    async def _exec(self, target, argv):
        return await self.kubelet.exec(target, argv)

    def _client(self, user):
        link = Link(self.api, self.journal, self.rng, user, run_in_pod=self._exec)
        link.usual_lag = 0.001
        return link.client()


class SimulatedEnv(DrainEnv):
    async def start_daemon(self, **settings):
        return await self.start_daemon_behind(None, **settings)

    async def start_daemon_behind(self, proxy, **settings):
        self.daemon = self.lab.daemon(settings, proxy)
        await self.daemon.start()
        return self.daemon

    def connect_as(self, user):
        return self.lab.connect(user)

    async def is_untouched(self, *pods):
        """Waiting costs nothing here, so a wrong release first gets the time to happen."""
        await asyncio.sleep(_TIME_TO_GO_WRONG)
        return await super().is_untouched(*pods)

    async def _prepare(self):
        """Every call is permitted."""
