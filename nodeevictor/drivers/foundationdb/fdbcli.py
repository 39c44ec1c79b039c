"""Runs fdbcli in one of the database's pods, whose environment has the cluster file and TLS."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from nodeevictor.drivers.common.contract import DriverError
from nodeevictor.drivers.foundationdb.resource import CONTAINER
from nodeevictor.kube.client import Kube
from nodeevictor.kube.errors import KubeError
from nodeevictor.kube.exec import run_in_pod

T = TypeVar("T")

STATUS_SECONDS = 30
COMMAND_SECONDS = 10
PODS_TRIED = 3
_EXEC_MARGIN = 5
_MAX_BYTES = 64 * 1024 * 1024  # a status takes about 8 KiB for each process
_PARSED_IN_A_THREAD = 1024 * 1024  # bytes, which take a millisecond or two


class Fdbcli:
    """Remembers which pods failed, and tries those last among their equals."""

    def __init__(self, kube: Kube, namespace: str):
        self._kube = kube
        self._namespace = namespace
        self._failures: dict[str, int] = {}  # pod: how recent its last failure is

    def among(self, ranks: Mapping[str, int]) -> "Session":
        """A session over these pods, those of the lowest rank first."""
        self._failures = {pod: n for pod, n in self._failures.items() if pod in ranks}
        order = sorted(ranks, key=lambda pod: (ranks[pod], self._failures.get(pod, 0), pod))
        return Session(self, order[:PODS_TRIED])

    def distrust(self, pod: str) -> None:
        self._failures[pod] = max(self._failures.values(), default=0) + 1

    async def run(self, pod: str, command: str, seconds: int, parse: Callable[[bytes], T]) -> T:
        argv = ("fdbcli", "--timeout", str(seconds), "--exec", command)
        # Set beforehand, so that a pod that hangs until the caller gives up is not tried first.
        self.distrust(pod)
        try:
            done = await run_in_pod(
                self._kube,
                self._namespace,
                pod,
                CONTAINER,
                argv,
                timeout=seconds + _EXEC_MARGIN,
                max_bytes=_MAX_BYTES,
            )
        except KubeError as error:
            raise DriverError(f"fdbcli failed in {pod}: {error}") from None
        if done.exit_code:
            lines = (done.stderr.strip() or done.stdout.strip()).splitlines()
            said = lines[-1][:200].decode(errors="replace").rstrip(".") if lines else "no message"
            raise DriverError(f"fdbcli exited with {done.exit_code} in {pod}: {said}")
        try:
            is_large = len(done.stdout) > _PARSED_IN_A_THREAD
            answer = await asyncio.to_thread(parse, done.stdout) if is_large else parse(done.stdout)
        except DriverError as error:
            raise DriverError(f"in {pod}, {error}") from None
        self._failures.pop(pod, None)
        return answer


class Session:
    """A run of commands, which stays with the pod that last answered."""

    def __init__(self, fdbcli: Fdbcli, pods: Sequence[str]):
        self._fdbcli = fdbcli
        self._pods = list(pods)

    async def ask(
        self, command: str, parse: Callable[[bytes], T], seconds: int = COMMAND_SECONDS
    ) -> T:
        """Runs a command that changes nothing, in the next pod if one fails."""
        while True:
            try:
                return await self._fdbcli.run(self._pod(), command, seconds, parse)
            except DriverError:
                if len(self._pods) <= 1:
                    raise
                del self._pods[0]

    async def write(self, command: str) -> None:
        """Never repeated: a write that failed may have committed, so the caller reads first."""
        await self._fdbcli.run(self._pod(), command, COMMAND_SECONDS, bytes)

    def distrust(self) -> None:
        """Has the next session start elsewhere, since it may be this pod that is cut off."""
        self._fdbcli.distrust(self._pod())

    def _pod(self) -> str:
        if not self._pods:
            raise DriverError("no pod of the database is running, so fdbcli cannot be run")
        return self._pods[0]
