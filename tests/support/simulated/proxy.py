"""tests/support/proxy.py for the simulation: lets a test watch or break the daemon's calls."""

import asyncio
import contextlib
import functools
import json
from types import SimpleNamespace

from tests.support.proxy import Call


class Proxy:
    def __init__(self, loop):
        self.calls = []
        self.intercept = lambda call: None  # may return a response to give instead
        self.after_write = None  # awaited once the server has carried a write out
        self.after_read = None  # awaited once the server has read, before the client hears
        self.stalls = lambda call: False  # while true, the stream stays open and says nothing
        self._loop = loop

    def stand_before(self, link):
        link.request = functools.partial(self._forward, link.request)

    @contextlib.asynccontextmanager
    async def _forward(self, request, method, url, *, data, **options):
        call = Call(method, url[0], dict(url[1] or {}), json.loads(data or "null"))
        self.calls.append(call)
        upstream, limit = request(method, url, data=data, **options), options["timeout"].total
        if (response := self.intercept(call)) is not None:
            yield _answer(response.status, response.body or b"")
        elif call.is_watch:
            async with upstream as response:
                chunks = self._stream(call, response.content, self._loop.now + limit)
                yield _answer(200, b"", SimpleNamespace(iter_any=lambda: chunks))
        else:
            # A write that is on its way lands, and is told of, even if its sender dies meanwhile.
            async with asyncio.timeout(limit):
                response = await asyncio.shield(self._loop.spawn(self._pass_on(call, upstream)))
            yield response

    async def _pass_on(self, call, upstream):
        async with upstream as response:
            hook = self.after_read if call.method == "GET" else self.after_write
            if hook and response.status < 300:
                await hook(call)
            return response

    async def _stream(self, call, content, ends_at):
        async for chunk in content.iter_any():
            if self.stalls(call):
                await asyncio.sleep(ends_at - self._loop.now)
                raise TimeoutError
            yield chunk


def _answer(status, body, content=None):
    async def read():
        return body

    return SimpleNamespace(status=status, read=read, content=content, headers={})
