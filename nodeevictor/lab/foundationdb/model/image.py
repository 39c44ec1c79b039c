"""Joins the model to the kubelet: a container is its pod's processes, and a volume is a disk."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from nodeevictor.lab.foundationdb.backend import Output
from nodeevictor.lab.foundationdb.model import fdbcli
from nodeevictor.lab.foundationdb.model.database import Database
from nodeevictor.lab.foundationdb.model.parts import Disk, Process, new_id
from nodeevictor.lab.foundationdb.model.session import LONG_DELAY_WARNING, CommandError
from nodeevictor.lab.foundationdb.servers import DATA_PATH, Server, servers_of
from nodeevictor.lab.machines.images import Container, IdleContainer, Launch, Sink
from nodeevictor.lab.objects import View

HAS_JOINED = "has-joined"
"""A command for an honest readiness probe: it passes once the pod's processes are serving."""
_FRAME_BYTES = 4096
_LABEL_FILE = "disk-id"
_TRACE_VARIABLE = "FDB_NETWORK_OPTION_TRACE_ENABLE"  # set in every container of the unified image


class ExecFault(enum.Enum):
    FAILS = enum.auto()
    HANGS = enum.auto()
    NOISY = enum.auto()
    """It answers, after the warning and the prose of a long delay."""


@dataclass(frozen=True, slots=True)
class Command:
    pod: str
    text: str


class ModelImage:
    def __init__(self, database: Database, view: View, disk_capacity: int):
        self.database = database
        self.containers: dict[str, ModelContainer] = {}
        """The latest of each group."""
        self.stopped: set[str] = set()
        self.exec_faults: dict[str, ExecFault] = {}
        self.commands: list[Command] = []
        self.trace_files = 0
        self.disk_capacity = disk_capacity
        self._view = view
        self._disks: dict[str, Disk] = {}

    def publish(self, connection_string: str) -> None:
        self.database.connection_string = self.database.connection_string or connection_string

    async def fdbcli(self, commands: str, timeout: float) -> Output:
        return await fdbcli.run(self.database, commands, timeout)

    async def start(self, launch: Launch) -> Container:
        servers = servers_of(launch.pod, launch.ip, self._view)
        label = (launch.root / DATA_PATH).resolve() / _LABEL_FILE
        container = ModelContainer(self, launch.pod.name, servers, label)
        self.containers[container.group] = container
        container.start_servers()
        return container

    def mount(self, label: Path) -> Disk:
        """The disk is known by a file in its volume, and so goes when the volume does."""
        if disk := self._disks.get(_read(label)):
            return disk
        name = new_id()
        label.write_text(name)
        self._disks[name] = Disk(self.disk_capacity, exists=lambda: _read(label) == name)
        return self._disks[name]


class ModelContainer(IdleContainer):
    def __init__(self, image: ModelImage, pod: str, servers: list[Server], label: Path):
        super().__init__()
        self.group = servers[0].group
        self.zone = servers[0].zone
        self.disk = image.mount(label)
        self.processes: list[Process] = []
        self._image = image
        self._pod = pod
        self._servers = servers
        self._label = label
        self._is_alive = True

    def start_servers(self) -> None:
        if self._is_alive and not self.processes and self.group not in self._image.stopped:
            database = self._image.database
            self.processes = [database.start_process(s, self.disk) for s in self._servers]

    def stop_servers(self) -> None:
        while self.processes:
            self._image.database.stop_process(self.processes.pop())

    def wipe(self) -> None:
        self.stop_servers()
        if self.disk.exists():
            self._label.unlink()
            self.disk = self._image.mount(self._label)
        self.start_servers()

    async def kill(self) -> None:
        self._is_alive = False
        self.stop_servers()
        await super().kill()

    async def exec(self, argv: Sequence[str], stdout: Sink, stderr: Sink) -> int:
        if argv[0] == HAS_JOINED:
            database = self._image.database
            database.catch_up()
            return int(not self.processes or any(p.joins_at > database.now for p in self.processes))
        unset = []
        if list(argv[:2]) == ["env", "-u"]:
            unset, argv = [argv[2]], argv[3:]
        if Path(argv[0]).name != "fdbcli":
            return await super().exec(argv, stdout, stderr)
        self._image.trace_files += _TRACE_VARIABLE not in unset
        output = await self._fdbcli(argv[1:])
        for sink, data in ((stderr, output.stderr.encode()), (stdout, output.stdout.encode())):
            for start in range(0, len(data), _FRAME_BYTES):
                await sink(data[start : start + _FRAME_BYTES])
        return output.exit_code

    async def _fdbcli(self, arguments: Sequence[str]) -> Output:
        try:
            call = fdbcli.Invocation.parse(arguments)
        except CommandError as error:
            return Output(1, "", f"{error}\n")
        self._image.commands.append(Command(self._pod, call.commands))
        fault = self._image.exec_faults.get(self.group)
        if fault is ExecFault.HANGS:
            return Output(await self.wait() or 1, "", "")
        if fault is ExecFault.FAILS:
            return Output(1, "", "ERROR: Unable to read the cluster file\n")
        output = await self._image.fdbcli(call.commands, call.timeout)
        if fault is ExecFault.NOISY:
            prose = "\nThe database is available, but has issues (type 'status' for more).\n"
            return Output(
                output.exit_code, prose + output.stdout, LONG_DELAY_WARNING + output.stderr
            )
        return output


def _read(label: Path) -> str:
    try:
        return label.read_text()
    except FileNotFoundError:
        return ""
