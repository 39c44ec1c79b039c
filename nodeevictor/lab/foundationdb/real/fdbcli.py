"""Runs the real fdbcli outside the pods."""

import asyncio
import math
from collections.abc import Sequence
from pathlib import Path

from nodeevictor.lab.foundationdb.backend import Output
from nodeevictor.lab.host.processes import Process, bare_environment


async def run_fdbcli(
    program: Sequence[str | Path], folder: Path, commands: str, timeout: float
) -> Output:
    """`program` is the command line up to the cluster file. It is killed at twice `timeout`."""
    process = await Process.start(
        [*program, "--timeout", str(math.ceil(timeout)), "--exec", commands],
        env=bare_environment(folder),
        cwd=folder,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
    )
    assert process.stdout
    assert process.stderr
    observation = asyncio.gather(process.stdout.read(), process.stderr.read(), process.wait())
    try:
        await asyncio.wait([observation], timeout=2 * timeout)
    finally:
        await process.kill()
    stdout, stderr, code = await observation
    return Output(code, stdout.decode(errors="replace"), stderr.decode(errors="replace"))


def write_cluster_file(path: Path, connection_string: str) -> None:
    """Whole or not at all, and never through a link that a pod has left there."""
    draft = path.with_suffix(".draft")
    draft.unlink(missing_ok=True)
    with draft.open("x") as file:
        file.write(f"{connection_string}\n")
    draft.chmod(0o644)
    draft.replace(path)
