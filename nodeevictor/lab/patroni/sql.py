"""Connections to a cluster's PostgreSQL servers."""

import contextlib
from collections.abc import AsyncIterator, Sequence

import asyncpg

from nodeevictor.lab.patroni.layout import SUPERUSER, Layout

FAILURES = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)
_TIMEOUT = 10


@contextlib.asynccontextmanager
async def connect(
    layout: Layout, addresses: Sequence[str], *, primary: bool = False
) -> AsyncIterator[asyncpg.Connection]:
    """To the first address that answers, or to the first primary. Raises one of `FAILURES`."""
    connection = await _first_fit(layout, addresses, primary)
    try:
        yield connection
    finally:
        connection.terminate()


async def _first_fit(layout: Layout, addresses: Sequence[str], primary: bool) -> asyncpg.Connection:
    # asyncpg's own list of hosts gives up at a server that is starting or stopping.
    for address in addresses:
        with contextlib.suppress(*FAILURES):
            return await asyncpg.connect(
                host=address,
                port=layout.port,
                user=SUPERUSER,
                password=layout.password,
                database="postgres",
                ssl=False,
                timeout=_TIMEOUT,
                command_timeout=_TIMEOUT,
                target_session_attrs="primary" if primary else "any",
            )
    raise ConnectionError(f"no {'primary' if primary else 'server'} of {layout.name} answers")
