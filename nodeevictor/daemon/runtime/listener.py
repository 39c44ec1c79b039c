"""Listens on a port, and stops without dropping a request."""

import asyncio
import contextlib
import logging
import os
import ssl
from collections.abc import AsyncIterator
from dataclasses import dataclass

import aiohttp
from aiohttp import web
from yarl import URL

_ANSWERS_FINISH_WITHIN = 7.0
_HANDSHAKES_FINISH_WITHIN = 0.25
_SILENT_CONNECTION = 75.0
_KNOCK_LIMIT = 3.0
_BACKLOG = 2048  # a large drain asks for all its pods at once, each on a new connection
_OWN_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class StartError(Exception):
    """A reason why the daemon cannot start, which the user can mend."""


@dataclass(frozen=True, slots=True)
class Listener:
    """The addresses at which a server is listening."""

    addresses: list[tuple[str, int]]
    scheme: str

    async def answers(self) -> bool:
        """Whether a request from outside gets any answer."""
        host, port = min(self.addresses, key=lambda each: ":" in each[0])  # IPv6 may be off
        url = URL.build(scheme=self.scheme, host=_OWN_ADDRESS.get(host, host), port=port)
        limit = aiohttp.ClientTimeout(total=_KNOCK_LIMIT)
        try:
            async with aiohttp.request("POST", url, ssl=False, timeout=limit):
                return True
        except (aiohttp.ClientError, OSError):
            return False


@contextlib.asynccontextmanager
async def listening(
    application: web.Application, address: str | None, port: int, tls: ssl.SSLContext | None = None
) -> AsyncIterator[Listener]:
    """Serve an application during a `with` block, and let open requests finish afterwards."""
    runner = web.AppRunner(
        application,
        access_log=None,  # it would record the webhook's secret path
        logger=_without_bad_requests(),
        auto_decompress=False,
        keepalive_timeout=_SILENT_CONNECTION,
        shutdown_timeout=_ANSWERS_FINISH_WITHIN,
    )
    await runner.setup()
    try:
        site = web.TCPSite(runner, address, port, ssl_context=tls, backlog=_BACKLOG)
        try:
            await site.start()
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise StartError(f"cannot listen on {address or '*'}:{port}: {cause}") from None
        yield Listener([each[:2] for each in runner.addresses], "https" if tls else "http")
        if tls:
            # Closing takes a connection that has yet to send its request for an idle one.
            await site.stop()
            await asyncio.sleep(_HANDSHAKES_FINISH_WITHIN)
    finally:
        await runner.cleanup()


def _without_bad_requests() -> logging.Logger:
    """Return a logger that drops malformed requests, which aiohttp logs with a traceback."""
    logger = logging.getLogger("nodeevictor.http")
    logger.addFilter(_is_our_fault)
    return logger


def _is_our_fault(record: logging.LogRecord) -> bool:
    error = record.exc_info[1] if record.exc_info else None
    theirs = (aiohttp.http.HttpProcessingError, web.RequestPayloadError, ConnectionError)
    return not isinstance(error, theirs)
