"""Runs a program in a network namespace of its own, from which it reaches one port of ours.

This is for a program that listens on every address, and cannot be told otherwise.
"""

import asyncio
import contextlib
import functools
import socket
import subprocess
import sys

from nodeevictor.lab.host.addresses import LOOPBACK
from nodeevictor.lab.host.processes import Process
from nodeevictor.lab.machines.service_proxy import forward, join

_UNSHARE = ("unshare", "--user", "--map-root-user", "--net")
_INWARD = 100  # the most connections that can be made to the program
# Brings up the namespace's loopback, and sends out a listener on the port and some unused
# sockets. A socket stays in the namespace that it was made in, whoever holds it.
_ENTER = f"""
import fcntl, os, socket, struct, sys

SIOCSIFFLAGS, IFF_UP = 0x8914, 1
host, port, *program = sys.argv[1:]
with socket.socket(socket.AF_UNIX) as lab:
    fcntl.ioctl(lab, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    lab.connect("handover")
    made = [socket.create_server((host, int(port))), *(socket.socket() for _ in range({_INWARD}))]
    socket.send_fds(lab, [b"."], [each.fileno() for each in made])
os.execv(program[0], program)
"""


def is_available():
    try:
        return subprocess.run([*_UNSHARE, "true"], capture_output=True, check=False).returncode == 0
    except FileNotFoundError:
        return False


@contextlib.asynccontextmanager
async def run(argv, *, port, env, log, folder, serves=None):
    """Yields the process, whose connections to `port` on loopback come out at our own.

    Our connections to the port `serves` go the other way.
    """
    path = folder / "handover"
    async with contextlib.AsyncExitStack() as stack:
        handover = stack.enter_context(socket.create_server(str(path), family=socket.AF_UNIX))
        stack.callback(path.unlink)
        handover.settimeout(60)
        enter = [*_UNSHARE, sys.executable, "-I", "-S", "-c", _ENTER, LOOPBACK, str(port)]
        process = await Process.start_logged([*enter, *argv], env=env, log=log, cwd=folder)
        stack.push_async_callback(process.kill)
        listener, *unused = map(stack.enter_context, await asyncio.to_thread(_receive, handover))
        outward = functools.partial(forward, backend=(LOOPBACK, port))
        stack.callback((await asyncio.start_server(outward, sock=listener)).close)

        async def inward(reader, writer):
            inside = unused.pop()
            inside.connect((LOOPBACK, serves))
            await join(reader, writer, *await asyncio.open_connection(sock=inside))

        if serves:
            stack.callback((await asyncio.start_server(inward, LOOPBACK, serves)).close)
        yield process


def _receive(handover):
    connection, _ = handover.accept()
    with connection:
        _, descriptors, *_ = socket.recv_fds(connection, 1, 1 + _INWARD)
    return [socket.socket(fileno=each) for each in descriptors]
