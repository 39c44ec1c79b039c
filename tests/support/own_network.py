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
from nodeevictor.lab.machines.service_proxy import forward

_UNSHARE = ("unshare", "--user", "--map-root-user", "--net")
# Brings up the namespace's loopback, listens on the port, and sends that socket out to the lab.
_ENTER = """
import fcntl, os, socket, struct, sys

SIOCSIFFLAGS, IFF_UP = 0x8914, 1
host, port, *program = sys.argv[1:]
with socket.socket(socket.AF_UNIX) as lab:
    fcntl.ioctl(lab, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    lab.connect("handover")
    with socket.create_server((host, int(port))) as listener:
        socket.send_fds(lab, [b"."], [listener.fileno()])
os.execv(program[0], program)
"""


def is_available():
    try:
        return subprocess.run([*_UNSHARE, "true"], capture_output=True, check=False).returncode == 0
    except FileNotFoundError:
        return False


@contextlib.asynccontextmanager
async def run(argv, *, port, env, log, folder):
    """Yields the process, whose connections to `port` on loopback come out at our own."""
    path = folder / "handover"
    with socket.create_server(str(path), family=socket.AF_UNIX) as handover:
        handover.settimeout(60)
        enter = [*_UNSHARE, sys.executable, "-I", "-S", "-c", _ENTER, LOOPBACK, str(port)]
        process = await Process.start_logged([*enter, *argv], env=env, log=log, cwd=folder)
        try:
            listener = await asyncio.to_thread(_receive, handover)
            relay = functools.partial(forward, backend=(LOOPBACK, port))
            with contextlib.closing(await asyncio.start_server(relay, sock=listener)):
                yield process
        finally:
            await process.kill()
            path.unlink()


def _receive(handover):
    connection, _ = handover.accept()
    with connection:
        _, [descriptor], *_ = socket.recv_fds(connection, 1, 1)
    return socket.socket(fileno=descriptor)
