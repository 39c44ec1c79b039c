"""The only ways in which a driver reaches a database: HTTP, exec, and a client of its protocol.

A driver is given its transport, so that the simulation can pass one that uses no network.
"""

import ssl
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import aiohttp
from yarl import URL

from nodeevictor.kube.client import Json, Kube
from nodeevictor.kube.exec import Completed, run_in_pod


@dataclass(frozen=True, slots=True, kw_only=True)
class HttpRequest:
    """One HTTP request to a member."""

    address: str
    port: int
    tls: ssl.SSLContext | None
    method: str
    path: str
    query: Mapping[str, str] | None
    headers: Mapping[str, str] = field(repr=False)  # may hold a password
    body: object  # sent as JSON, unless it is None
    is_write: bool  # the request changes something in the database
    seconds: float  # the time limit for the whole exchange
    max_bytes: int  # of the answer


@dataclass(frozen=True, slots=True, kw_only=True)
class ExecRequest:
    """One command to run in a container."""

    namespace: str
    pod: str
    container: str
    argv: Sequence[str]
    seconds: float  # the time limit
    max_bytes: int  # of the output


Call = tuple[str, Json]  # the name of a request in a database's own protocol, and its fields


@dataclass(frozen=True, slots=True, kw_only=True)
class ClientRequest:
    """One exchange with a member, in its database's own protocol."""

    address: str
    port: int
    seconds: float  # the time limit that `send` keeps
    send: Callable[[], Awaitable[Json]]  # dials that address alone, and raises `DriverError`
    calls: Sequence[Call] = ()  # what `send` asks, unless that is always the same
    is_write: bool = False  # a call changes something in the database


class AnswerTooLargeError(Exception):
    """An HTTP answer is larger than its request allows."""


class Transport(Protocol):
    """A connection to members. Drivers use it through `Endpoint` and `CommandRunner`."""

    async def http(self, request: HttpRequest) -> tuple[int, bytes]:
        """Send the request, and return the answer's status code and body."""

    async def exec(self, kube: Kube, request: ExecRequest) -> Completed:
        """Run the command through the API server, and return its exit code and output."""

    async def call(self, request: ClientRequest) -> Json:
        """Carry out the exchange, and return the answer as JSON values."""


class NetworkTransport:
    """The real transport."""

    async def http(self, request: HttpRequest) -> tuple[int, bytes]:
        """Send the request to its address and nowhere else: through no proxy and no redirect.

        Raises `AnswerTooLargeError`, `TimeoutError`, `OSError` or one of aiohttp's errors.
        """
        url = URL.build(
            scheme="https" if request.tls else "http",
            host=request.address,
            port=request.port,
            path=request.path,
            query=request.query,
        )
        async with (
            aiohttp.ClientSession(
                timeout=aiohttp.ClientTimeout(total=request.seconds),
                auto_decompress=False,
                trust_env=False,
            ) as session,
            session.request(
                request.method,
                url,
                json=request.body,
                # A small compressed answer could unpack to any size.
                headers={"Accept-Encoding": "identity", **request.headers},
                ssl=request.tls or True,
                allow_redirects=False,
            ) as response,
        ):
            answer = bytearray()
            async for chunk in response.content.iter_any():
                answer += chunk
                if len(answer) > request.max_bytes:
                    raise AnswerTooLargeError
            return response.status, bytes(answer)

    async def exec(self, kube: Kube, request: ExecRequest) -> Completed:
        """Run the command through the API server. Raises `KubeError` if the connection fails."""
        return await run_in_pod(
            kube,
            request.namespace,
            request.pod,
            request.container,
            request.argv,
            timeout=request.seconds,
            max_bytes=request.max_bytes,
        )

    async def call(self, request: ClientRequest) -> Json:
        """Let the driver's own client carry out the exchange."""
        return await request.send()
