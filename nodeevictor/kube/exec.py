"""Runs a fixed argv in a container, through `pods/exec`."""

import asyncio
import io
from collections.abc import Sequence
from dataclasses import dataclass

import aiohttp
import msgspec

from nodeevictor.kube.client import Kube
from nodeevictor.kube.errors import KubeError
from nodeevictor.kube.resources import PODS

_STDOUT, _STDERR, _STATUS = 1, 2, 3


class ExecError(KubeError):
    """A command in a pod gave no exit code. It may have had its effect all the same."""


@dataclass(frozen=True, slots=True)
class Completed:
    """The exit code and output of a command that ran in a pod."""

    exit_code: int
    stdout: bytes
    stderr: bytes


class _Cause(msgspec.Struct):
    reason: str = ""
    message: str = ""


class _Details(msgspec.Struct):
    causes: tuple[_Cause, ...] = ()


class _Outcome(msgspec.Struct):
    status: str = ""
    message: str = ""
    details: _Details | None = None


async def run_in_pod(
    kube: Kube,
    namespace: str,
    pod: str,
    container: str,
    argv: Sequence[str],
    *,
    timeout: float,
    max_bytes: int,
) -> Completed:
    """Run a command in a container, and return its exit code and output.

    The output stays bytes, since a character can be split between frames.
    """
    params = [("container", container), ("stdout", "true"), ("stderr", "true")]
    params += [("command", word) for word in argv]
    streams = {_STDOUT: io.BytesIO(), _STDERR: io.BytesIO(), _STATUS: io.BytesIO()}
    received = 0
    try:
        async with (
            asyncio.timeout(timeout),
            kube.websocket(
                PODS.path(namespace, pod, "exec"), params=params, protocol="v4.channel.k8s.io"
            ) as socket,
        ):
            async for frame in socket:
                if frame.type is not aiohttp.WSMsgType.BINARY or not frame.data:
                    continue
                received += len(frame.data) - 1 if frame.data[0] != _STATUS else 0
                if received > max_bytes:
                    raise ExecError(f"{argv[0]} in {pod} printed more than {max_bytes} bytes")
                if frame.data[0] in streams:
                    streams[frame.data[0]].write(memoryview(frame.data)[1:])
    except TimeoutError:
        raise ExecError(f"{argv[0]} in {pod} did not finish within {timeout:g} s") from None
    code = _exit_code(streams[_STATUS].getvalue(), f"{argv[0]} in {pod}")
    # Unlike a bytearray, these give up their megabytes without a copy.
    return Completed(code, streams[_STDOUT].getvalue(), streams[_STDERR].getvalue())


def _exit_code(status: bytes, command: str) -> int:
    try:
        outcome = msgspec.json.decode(status, type=_Outcome)
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise ExecError(f"{command} ended with no exit status") from None
    if outcome.status == "Success":
        return 0
    for cause in outcome.details.causes if outcome.details else ():
        if cause.reason == "ExitCode" and cause.message.isdecimal():
            return int(cause.message)
    raise ExecError(f"{command} could not run: {outcome.message}")
