"""What the commands that run a lab share. The lab is an extra, so it is imported late."""

import importlib.util
import sys
from collections.abc import Coroutine
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import typer

from nodeevictor.cli.exits import Exit, fail

T = TypeVar("T")
Logs = Annotated[Path | None, typer.Option(metavar="FOLDER", help="Keep every program's log here.")]
Volumes = Annotated[
    Literal["local", "network"],
    typer.Option(
        case_sensitive=False, help="Disks that die with their node, or volumes that outlive it."
    ),
]
_LAB_MODULES = ("asyncpg", "botocore", "rattler")


def require_lab(command: str) -> None:
    """End the command unless the lab extra is installed."""
    if not all(importlib.util.find_spec(module) for module in _LAB_MODULES):
        fail(f"{command} needs the lab extra: run pip install '.[lab]' in a clone", Exit.USAGE)


def make_log_folder(logs: Path | None) -> None:
    """Create the folder that --logs names, or end the command."""
    if logs:
        try:
            logs.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            fail(f"cannot keep logs in {logs}: {error.strerror}", Exit.USAGE)


def run_lab(work: Coroutine[Any, Any, T], *, log_level: str = "warning") -> T:
    """Run `work` and return its result, or end the command if it fails.

    The first signal cancels `work`. Later ones are ignored, so that its clean-up finishes.
    """
    import asyncio
    import signal

    import structlog

    from nodeevictor.kube.errors import KubeError
    from nodeevictor.lab.errors import LabError

    # By default structlog prints to stdout, which belongs to the result.
    structlog.configure(
        logger_factory=structlog.PrintLoggerFactory(sys.stderr),
        wrapper_class=structlog.make_filtering_bound_logger(log_level),
    )
    caught: list[int] = []

    async def run() -> T:
        task = asyncio.create_task(work)

        def interrupt(number: int) -> None:
            if not caught:
                task.cancel()
            caught.append(number)

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number == signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                asyncio.get_running_loop().add_signal_handler(number, interrupt, number)
        return await task

    try:
        return asyncio.run(run())
    except asyncio.CancelledError:
        fail("interrupted; the lab is stopped and removed", 128 + caught[0])
    except (LabError, KubeError, OSError) as error:
        fail(str(error), Exit.NO)
