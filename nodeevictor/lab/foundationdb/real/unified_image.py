"""The image that the real operator's pods ask for, made of the programs on this machine."""

from pathlib import Path

from nodeevictor.lab.cluster import Lab
from nodeevictor.lab.foundationdb.backend import Output
from nodeevictor.lab.foundationdb.real.fdbcli import run_fdbcli, write_cluster_file
from nodeevictor.lab.foundationdb.real.programs import OperatorPrograms
from nodeevictor.lab.foundationdb.servers import CONTAINER
from nodeevictor.lab.host.addresses import LOOPBACK
from nodeevictor.lab.host.processes import FRUGAL_GO, SYSTEM_PATH
from nodeevictor.lab.machines.images import Container, IdleContainer, Launch
from nodeevictor.lab.machines.isolation import Isolation

_VERSION_FILE = "fdb-version"
_MONITOR_PORT = 8081


class UnifiedImage:
    """Runs the real monitor, which starts fdbserver as the operator's ConfigMap tells it to."""

    def __init__(self, lab: Lab, programs: OperatorPrograms, isolation: Isolation, folder: Path):
        self._lab = lab
        self._programs = programs
        self._isolation = isolation
        self._folder = folder
        folder.mkdir(exist_ok=True)
        version = isolation.etc / _VERSION_FILE
        version.write_text(programs.version)
        version.chmod(0o644)

    def publish(self, connection_string: str) -> None:
        """For `fdbcli`. The pods get theirs from the operator."""
        write_cluster_file(self._folder / "fdb.cluster", connection_string)

    async def start(self, launch: Launch) -> Container:
        if launch.spec["name"] != CONTAINER:
            return IdleContainer()  # the sidecar has work only in an upgrade of FoundationDB
        programs = self._programs
        env = {
            **FRUGAL_GO,
            "PATH": f"{programs.database.cli.parent}:{SYSTEM_PATH}",
            "KUBERNETES_SERVICE_HOST": LOOPBACK,
            "KUBERNETES_SERVICE_PORT": str(self._lab.control_plane.port),
            # The monitor takes any of its flags from a variable.
            "FDBSERVER_PATH": str(programs.database.server),
            "VERSION_FILE": f"/etc/{_VERSION_FILE}",
            "LISTEN_ADDRESS": f"{launch.ip}:{_MONITOR_PORT}",
        }
        return await self._isolation.start(launch, [str(programs.monitor), *launch.argv], env)

    async def fdbcli(self, commands: str, timeout: float) -> Output:
        isolated = self._isolation.command({"/var/client": self._folder})
        program = [*isolated, str(self._programs.database.cli), "-C", "/var/client/fdb.cluster"]
        return await run_fdbcli(program, self._folder, commands, timeout)
