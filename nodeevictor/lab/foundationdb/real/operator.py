"""Runs the real operator, and follows what it does from outside."""

import asyncio
from pathlib import Path

from nodeevictor.kube.client import Json
from nodeevictor.kube.watch import Watch
from nodeevictor.lab.cluster import Lab
from nodeevictor.lab.errors import LabError
from nodeevictor.lab.foundationdb.backend import Backend
from nodeevictor.lab.foundationdb.layout import CLUSTERS
from nodeevictor.lab.foundationdb.operator.admin import Admin, Status
from nodeevictor.lab.foundationdb.operator.resource import Cluster, Group
from nodeevictor.lab.foundationdb.real.manifests import OPERATOR_ACCOUNT
from nodeevictor.lab.foundationdb.real.programs import OperatorPrograms
from nodeevictor.lab.host.processes import FRUGAL_GO, Process, bare_environment, last_line
from nodeevictor.lab.machines.isolation import Isolation
from nodeevictor.lab.objects import Object
from nodeevictor.lab.tasks import cancel

_POLL = 4
_STATUS_TIMEOUT = 10
_HOME = "/var/operator"
# It listens on no port, and has no rival for the Lease.
_FLAGS = ("--metrics-addr=0", "--health-probe-bind-address=0", "--enable-leader-election=false")


class RealOperator:
    """It runs under its own account, beside the nodes, so no drain evicts it.

    `status` is the lab's own reading of the database, and `passes` counts those readings.
    """

    def __init__(
        self,
        lab: Lab,
        namespace: str,
        programs: OperatorPrograms,
        isolation: Isolation,
        backend: Backend,
    ):
        self.clusters: dict[str, Cluster] = {}
        self.status = Status({})
        self.journal: list[str] = []
        self.passes = 0
        self._lab = lab
        self._namespace = namespace
        self._programs = programs
        self._isolation = isolation
        self._backend = backend
        self._connection_string = ""
        self._excluded: set[str] = set()

    async def run(self) -> None:
        """Runs until cancelled. The operator is not restarted, so its end is a failure."""
        lab, log = self._lab, self._lab.logs / f"{self._namespace}_operator.log"
        watch = Watch(lab.kube, CLUSTERS.path(self._namespace), Object, on_change=self._changed)
        process = await self._start(log)
        work = (watch.run(), self._read_status())
        tasks = [lab.background.spawn(each, "reading of FoundationDB") for each in work]
        try:
            code = await process.wait()
            raise LabError(f"the operator exited with {code}: {last_line(log)}")
        finally:
            await cancel(*tasks)
            await process.kill()

    async def _start(self, log: Path) -> Process:
        home = self._lab.folder / f"operator-{self._namespace}"
        home.mkdir(mode=0o700, exist_ok=True)  # it will hold a token
        binaries = home / "bin" / self._programs.version.rpartition(".")[0]
        binaries.mkdir(parents=True, exist_ok=True)
        (home / "lib").mkdir(exist_ok=True)
        (binaries / "fdbcli").unlink(missing_ok=True)
        (binaries / "fdbcli").symlink_to(self._programs.database.cli)
        account = await self._lab.kubeconfig_of(self._namespace, OPERATOR_ACCOUNT)
        (home / "kubeconfig").write_text(account.read_text())
        env = {
            **bare_environment(Path(_HOME)),
            **FRUGAL_GO,
            "KUBECONFIG": f"{_HOME}/kubeconfig",
            "WATCH_NAMESPACE": self._namespace,
            "FDB_BINARY_DIR": f"{_HOME}/bin",
            "FDB_NETWORK_OPTION_EXTERNAL_CLIENT_DIRECTORY": f"{_HOME}/lib",
        }
        argv = [*self._isolation.command({_HOME: home}), str(self._programs.operator), *_FLAGS]
        return await Process.start_logged(argv, env=env, log=log, cwd=home)

    async def _read_status(self) -> None:
        admin = Admin(self._backend, _STATUS_TIMEOUT)
        while True:
            if self._connection_string:
                self.status = await admin.status()
                if self.status.is_available:
                    self._note_exclusions()
            self.passes += 1
            await asyncio.sleep(_POLL)

    def _note_exclusions(self) -> None:
        for cluster in self.clusters.values():
            for group in cluster.groups:
                if group.locality in self.status.exclusions and group.id not in self._excluded:
                    self._excluded.add(group.id)
                    self.journal.append(f"excludes {group.id}")

    def _changed(self, _: Object | None, new: Object | None) -> None:
        if not new:
            return
        names = {"name": new.name, "namespace": new.namespace, "uid": new.uid, "generation": 0}
        body: Json = {"metadata": names, "spec": new.spec, "status": new.status}
        before, cluster = self.clusters.get(new.name), Cluster(body)
        self.clusters[new.name] = cluster
        if before and before.groups:
            self._note_groups({group.id: group for group in before.groups}, cluster)
        if (latest := new.status.get("connectionString", "")) != self._connection_string:
            if self._connection_string:
                self.journal.append("changes the coordinators")
            self._connection_string = latest
            self._backend.publish(latest)

    def _note_groups(self, before: dict[str, Group], cluster: Cluster) -> None:
        listed = cluster.setting("processGroupsToRemove", ())
        for group in cluster.groups:
            if not (old := before.pop(group.id, None)):
                self.journal.append(f"adds {group.id}")
            elif group.is_marked and not old.is_marked:
                why = "listed for removal" if group.id in listed else "its own replacement"
                self.journal.append(f"marks {group.id}: {why}")
            elif group.is_excluded and not old.is_excluded:
                self.journal.append(f"finds {group.id} empty")
        self.journal += [f"includes and forgets {group}" for group in before]
