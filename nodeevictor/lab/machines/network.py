"""A network namespace for a program that listens on every address, and cannot be told otherwise.

The namespace has only its own loopback. The lab relays each connection into it and out of it.
"""

import asyncio
import contextlib
import os
import socket
import struct
import sys
import uuid
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path

from nodeevictor.lab.errors import LabError
from nodeevictor.lab.host.addresses import LOOPBACK
from nodeevictor.lab.host.processes import Process, User, last_line
from nodeevictor.lab.machines.service_proxy import Address, join

Relay = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]
_ENTER = Path(__file__).with_name("enter_network.py")
_START_SECONDS = 120


class OwnNetwork:
    """One process in a namespace of its own. `close` ends it, with its relays."""

    process: Process

    def __init__(self) -> None:
        self._exit = contextlib.AsyncExitStack()
        self._relays: set[asyncio.Future[None]] = set()
        self._asking = asyncio.Lock()

    async def create(
        self, argv: Sequence[str], *, env: Mapping[str, str], log: Path, user: User | None
    ) -> None:
        """Makes the namespace. The command waits for `start`, so that its relays can come first."""
        name, ids = f"nodeevictor-{uuid.uuid4()}", f"{user.uid}:{user.gid}" if user else "-"
        self._log = log
        with socket.create_server(f"\0{name}", family=socket.AF_UNIX) as server:
            server.setblocking(False)
            enter: list[str | Path] = [sys.executable, "-I", "-S", _ENTER, ids, name]
            self.process = await Process.start_logged(
                [*enter, *argv], env=env, log=log, cwd=Path("/")
            )
            self._exit.push_async_callback(self.process.kill)
            async with asyncio.timeout(_START_SECONDS):
                self._handover, _ = await asyncio.get_running_loop().sock_accept(server)
        self._exit.enter_context(self._handover)
        self._handover.settimeout(_START_SECONDS)
        peer = self._handover.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        if struct.unpack("3i", peer)[1] != os.geteuid():
            raise LabError("another user's process has answered for a network namespace")

    def start(self) -> None:
        self._handover.send(bytes(1))

    async def let_in(self, address: Address) -> None:
        """Connections to this address of the machine reach the same port in the namespace."""

        async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            with await self._socket(socket.AF_INET) as inside:
                await asyncio.get_running_loop().sock_connect(inside, (LOOPBACK, address[1]))
                await join(reader, writer, *await asyncio.open_connection(sock=inside.dup()))

        await self._serve(relay, socket.create_server(address))

    async def let_out(self, address: Address, relay: Relay) -> None:
        """Connections to this address in the namespace are given to `relay`."""
        listener = await self._socket(socket.AF_INET6 if ":" in address[0] else socket.AF_INET)
        self._exit.enter_context(listener).bind(address)
        await self._serve(relay, listener)

    async def close(self) -> None:
        await self._exit.aclose()
        for relay in self._relays:
            relay.cancel()

    async def _serve(self, relay: Relay, listener: socket.socket) -> None:
        async def attend(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            with contextlib.closing(writer), contextlib.suppress(OSError, LabError):
                await relay(reader, writer)

        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            task = asyncio.create_task(attend(reader, writer))
            self._relays.add(task)
            task.add_done_callback(self._relays.discard)

        self._exit.callback((await asyncio.start_server(accept, sock=listener)).close)

    async def _socket(self, family: socket.AddressFamily) -> socket.socket:
        async with self._asking:
            made = await asyncio.to_thread(self._ask, family)
        made.setblocking(False)
        return made

    def _ask(self, family: socket.AddressFamily) -> socket.socket:
        with contextlib.suppress(OSError):
            self._handover.send(bytes([family]))
            for descriptor in socket.recv_fds(self._handover, 1, 1)[1]:
                return socket.socket(fileno=descriptor)
        raise LabError(f"a network namespace has ended: {last_line(self._log)}")
