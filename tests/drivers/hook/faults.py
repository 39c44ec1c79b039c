"""Ways to spoil a member's answer, each with the words that must name it."""

import asyncio
import gzip
import json

from aiohttp import web

from tests.drivers.hook.store import refuse


def answering(make):
    async def tamper(state):
        return make(state)

    return tamper


def changing(**fields):
    return answering(lambda state: state | fields)


async def _never(_):
    await asyncio.Event().wait()


def _compressed(state):
    body = gzip.compress(json.dumps(state).encode())
    return web.Response(body=body, headers={"Content-Encoding": "gzip"})


FAULTS = {
    "slow": (_never, "does not answer within"),
    "oversized": (changing(problem="x" * 1024 * 1024), "with more than 1 MiB"),
    "malformed": (answering(lambda _: web.Response(text="<html>")), "is not a JSON object"),
    "compressed": (answering(_compressed), "is not a JSON object"),
    "misspelt": (changing(porblem="disk full"), "unknown field `porblem`"),
    "redirected": (
        answering(lambda _: web.Response(status=307, headers={"Location": "/elsewhere"})),
        "a redirect (HTTP 307), which is never followed",
    ),
    "failing": (answering(lambda _: refuse(500, "oops")), 'HTTP 500 ("oops")'),
    "cached": (changing(nonce="0" * 32), "another request's nonce"),
    "old": (changing(ageSeconds=60), "its ageSeconds is over 5"),
    "another pod's": (changing(podUid="uid-of-an-earlier-pod"), "answers as another pod"),
    "contradictory": (changing(leader="nobody"), "contradicts itself"),
    "newer": (changing(version=2, shards=[]), "speaks version 2 of the protocol, not 1"),
}
