"""Runs `ceph` in Rook's toolbox, or else in its operator's pod. No member's pod has the keys."""

import asyncio
from collections.abc import Collection
from typing import TypeVar

from nodeevictor.drivers.ceph.responses import parse
from nodeevictor.drivers.common.command_runner import (
    EXEC_MARGIN,
    CommandRunner,
    LostTouchError,
    exit_error,
)
from nodeevictor.drivers.common.contract import DriverContext, DriverError, why_not_running
from nodeevictor.kube.exec import Completed
from nodeevictor.kube.objects import Pod
from nodeevictor.kube.resources import PODS

T = TypeVar("T")

TOOLBOX, OPERATOR = "rook-ceph-tools", "rook-ceph-operator"  # each is a label and a container
_SECONDS = 15
_TIMED_OUT = 124


class SilenceError(DriverError):
    """A `ceph` command got no answer from the cluster within its time limit."""


class Cli:
    """The `ceph` command of one cluster, and the memory of a write whose outcome is unknown."""

    def __init__(self, context: DriverContext):
        self._kube, self._namespace, self._clock = context.kube, context.namespace, context.clock
        self._runner = CommandRunner(context)
        self._may_write_until = 0.0

    async def session(self) -> "Session":
        """Return a session in the best running pod. The toolbox is preferred to the operator."""
        pods = await self._kube.list_all(
            PODS.path(self._namespace), Pod, selector=f"app in ({OPERATOR},{TOOLBOX})", attempts=1
        )
        running = {pod.metadata.name: pod for pod in pods if not why_not_running(pod)}
        if not running:
            raise DriverError(
                f"no pod of {TOOLBOX} or {OPERATOR} is running in {self._namespace}, "
                "so `ceph` cannot be run: deploy Rook's toolbox"
            )
        ranks = {name: self._rank(pod) for name, pod in running.items()}
        return Session(self, running[self._runner.best_first(ranks)[0]])

    async def run(self, pod: Pod, command: str) -> Completed:
        """Run one `ceph` command in a pod, and return its exit code and JSON output."""
        name, container = pod.metadata.name, pod.metadata.labels["app"]
        # Without a manager some commands wait for ever, and would pile up in the pod.
        argv = ["timeout", str(_SECONDS), "ceph", *command.split(), "--format=json"]
        if container == OPERATOR:
            folder = f"/var/lib/rook/{self._namespace}"
            argv += [f"--conf={folder}/{self._namespace}.config"]
            argv += [f"--keyring={folder}/client.admin.keyring"]
        title = f"`ceph {command}`"
        return await self._runner.run(name, container, argv, seconds=_SECONDS, title=title)

    def lost_a_write(self) -> None:
        """Note that a write gave no answer, and may take effect until its time limit has passed."""
        self._may_write_until = self._clock() + _SECONDS + EXEC_MARGIN

    def require_no_write_in_flight(self) -> None:
        """Raise `DriverError` while a write that gave no answer may still take effect.

        If that write landed after we had undone it, it would stay, with no move to end it.
        """
        if self._clock() < self._may_write_until:
            raise DriverError("an earlier `ceph` command that gave no answer may still take effect")

    def distrust(self, pod: Pod) -> None:
        """Make the next session prefer another pod."""
        self._runner.distrust(pod.metadata.name)

    def _rank(self, pod: Pod) -> tuple[bool, bool, bool]:
        meta = pod.metadata
        has_failed = meta.name == self._runner.last_failed
        return has_failed, not pod.is_ready, meta.labels["app"] != TOOLBOX


class Session:
    """A series of commands in one pod."""

    def __init__(self, cli: Cli, pod: Pod):
        self._cli = cli
        self._pod = pod
        self.bytes_read = 0

    async def ask(self, command: str, kind: type[T]) -> T:
        """Run a command that changes nothing, and return its decoded output."""
        return parse((await self._run(command)).stdout, kind, command)

    async def ask_leave(self, command: str, kind: type[T], refusals: Collection[int]) -> T | None:
        """Return a command's decoded output, or None if its exit code is one of `refusals`."""
        done = await self._run(command, refusals)
        return None if done.exit_code else parse(done.stdout, kind, command)

    async def write(self, command: str) -> None:
        """Run a command that changes the cluster."""
        try:
            await self._run(command)
        except (LostTouchError, SilenceError, asyncio.CancelledError):
            self._cli.lost_a_write()
            raise

    async def _run(self, command: str, refusals: Collection[int] = ()) -> Completed:
        done, pod = await self._cli.run(self._pod, command), self._pod.metadata.name
        self.bytes_read += len(done.stdout)
        if not done.exit_code or done.exit_code in refusals:
            return done
        self._cli.distrust(self._pod)
        if done.exit_code == _TIMED_OUT:
            raise SilenceError(f"`ceph {command}` got no answer within {_SECONDS} s in {pod}")
        raise exit_error(f"`ceph {command}`", pod, done.exit_code, done.stderr)
