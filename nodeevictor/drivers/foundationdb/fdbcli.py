"""Runs fdbcli in one of the database's pods, whose environment has the cluster file and TLS."""

import asyncio
from collections.abc import Callable, Mapping
from typing import TypeVar

from nodeevictor.drivers.common.command_runner import (
    CommandRunner,
    exit_error,
)
from nodeevictor.drivers.common.contract import DriverError
from nodeevictor.drivers.foundationdb.commands import PROGRAM
from nodeevictor.drivers.foundationdb.resource import CONTAINER

T = TypeVar("T")

STATUS_SECONDS = 30
COMMAND_SECONDS = 10
PODS_TRIED = 3
_PARSED_IN_A_THREAD = 1024 * 1024  # bytes, which take a millisecond or two


class Session:
    """A series of fdbcli commands, which stays with the pod that last answered."""

    def __init__(self, runner: CommandRunner, ranks: Mapping[str, int]):
        self._runner = runner
        self._pods = runner.best_first(ranks)[:PODS_TRIED]

    async def ask(
        self, command: str, parse: Callable[[bytes], T], seconds: int = COMMAND_SECONDS
    ) -> T:
        """Runs a command that changes nothing, in the next pod if one fails."""
        while True:
            try:
                return await self._run(command, seconds, parse)
            except DriverError:
                if len(self._pods) <= 1:
                    raise
                del self._pods[0]

    async def write(self, command: str) -> None:
        """Run a command that changes the database, once.

        A write that failed may have committed, so the caller must read before it tries again.
        """
        await self._run(command, COMMAND_SECONDS, bytes)

    def distrust(self) -> None:
        """Make the next session start in another pod, since this one may be cut off."""
        self._runner.distrust(self._pod())

    async def _run(self, command: str, seconds: int, parse: Callable[[bytes], T]) -> T:
        pod, argv = self._pod(), (*PROGRAM, "--timeout", str(seconds), "--exec", command)
        # Set beforehand, so that a pod that hangs until the caller gives up is not tried first.
        self._runner.distrust(pod)
        done = await self._runner.run(pod, CONTAINER, argv, seconds=seconds, title="fdbcli")
        if done.exit_code:
            raise exit_error("fdbcli", pod, done.exit_code, done.stderr.strip() or done.stdout)
        try:
            is_large = len(done.stdout) > _PARSED_IN_A_THREAD
            answer = await asyncio.to_thread(parse, done.stdout) if is_large else parse(done.stdout)
        except DriverError as error:
            raise DriverError(f"in {pod}, {error}") from None
        self._runner.trust(pod)
        return answer

    def _pod(self) -> str:
        if not self._pods:
            raise DriverError("no pod of the database is running, so fdbcli cannot be run")
        return self._pods[0]
