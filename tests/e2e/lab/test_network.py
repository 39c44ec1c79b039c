"""A program in a network namespace of its own."""

import asyncio
import contextlib
import sys

from nodeevictor.lab.host.addresses import Addresses
from nodeevictor.lab.machines.network import OwnNetwork
from nodeevictor.lab.waiting import until

# Answers each connection with its own name, and what its way out says.
_SERVER = """
import socket, sys
with socket.create_server(("", int(sys.argv[1]))) as server:
    print("listening", flush=True)
    while True:
        with server.accept()[0] as client, socket.create_connection(("::1", 7000)) as out:
            client.sendall(sys.argv[2].encode() + out.recv(100))
"""


async def test_two_programs_take_one_port_on_every_address(tmp_path):
    async def greet(_, writer):
        writer.write(b" was outside")
        await writer.drain()

    async with contextlib.AsyncExitStack() as stack:
        addresses = stack.enter_context(contextlib.closing(Addresses()))
        port, places = addresses.database_port, {n: addresses.next_pod_ip() for n in "ab"}
        for name, address in places.items():
            network, log = OwnNetwork(), tmp_path / name
            stack.push_async_callback(network.close)
            argv = [sys.executable, "-c", _SERVER, str(port), name]
            await network.create(argv, env={}, log=log, user=None)
            await network.let_in((address, port))
            await network.let_out(("::1", 7000), greet)
            network.start()
            await until(log.read_text, f"{name} listens")
        for name, address in places.items():
            reader, writer = await asyncio.open_connection(address, port)
            with contextlib.closing(writer):
                assert await reader.read() == f"{name} was outside".encode()
