"""Runs fdbserver in each pod, and fdbcli in the pods and beside them."""

import contextlib
import dataclasses
import shlex
from pathlib import Path

from nodeevictor.lab.cluster import Lab
from nodeevictor.lab.foundationdb.backend import Output
from nodeevictor.lab.foundationdb.real.fdbcli import run_fdbcli, write_cluster_file
from nodeevictor.lab.foundationdb.real.programs import Programs
from nodeevictor.lab.foundationdb.servers import CLUSTER_FILE, DATA_PATH, Server, servers_of
from nodeevictor.lab.machines.images import Container, Launch, ProcessImage

SERVER_OPTIONS = (
    "cache_memory=64MiB",
    # Small shards spread a few megabytes over every server.
    "knob_min_shard_bytes=200000",
    # Not every file system under a temporary directory offers direct I/O.
    "knob_disable_posix_kernel_aio=1",
)


class RealImage:
    def __init__(self, lab: Lab, programs: Programs, folder: Path):
        self._lab = lab
        self._programs = programs
        self._folder = folder
        self._connection_string = ""
        self._cluster_files = {folder / "fdb.cluster"}
        folder.mkdir(exist_ok=True)

    def publish(self, connection_string: str) -> None:
        self._connection_string = connection_string
        for path in self._cluster_files:
            with contextlib.suppress(FileNotFoundError):  # its pod is gone
                write_cluster_file(path, self._connection_string)

    async def start(self, launch: Launch) -> Container:
        cluster_file = launch.root / CLUSTER_FILE
        self._cluster_files.add(cluster_file)
        if self._connection_string:
            write_cluster_file(cluster_file, self._connection_string)
        # What the monitor does: wait for a cluster file, then keep each server running.
        script = [f"until [ -s {CLUSTER_FILE} ]; do sleep 0.2; done"]
        for server in servers_of(launch.pod, launch.ip, self._lab.view):
            script.append(f"mkdir -p {DATA_PATH}/{server.number}")
            script.append(f"while :; do {self._command_line(server)}; sleep 1; done &")
        monitor = dataclasses.replace(
            launch,
            argv=["sh", "-c", "\n".join([*script, "wait"])],
            env={**launch.env, "FDB_CLUSTER_FILE": str(cluster_file)},
        )
        return await ProcessImage(self._programs.cli.parent).start(monitor)

    async def fdbcli(self, commands: str, timeout: float) -> Output:
        program: list[str | Path] = [self._programs.cli, "-C", self._folder / "fdb.cluster"]
        return await run_fdbcli(program, self._folder, commands, timeout)

    def _command_line(self, server: Server) -> str:
        folder = f"{DATA_PATH}/{server.number}"
        return shlex.join(
            [
                str(self._programs.server),
                f"--cluster_file={folder}/fdb.cluster",
                f"--seed_cluster_file={CLUSTER_FILE}",
                f"--public_address={server.address}",
                f"--datadir={folder}",
                f"--logdir={folder}",
                f"--class={server.process_class}",
                *(f"--locality_{key}={value}" for key, value in server.locality.items()),
                *(f"--{option}" for option in SERVER_OPTIONS),
            ]
        )
