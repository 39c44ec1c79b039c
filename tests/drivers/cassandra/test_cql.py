"""The connection, in front of a loopback server that misbehaves."""

import asyncio
import struct

import pytest

from nodeevictor.drivers.cassandra import cql
from nodeevictor.drivers.common.contract import DriverError

LOGIN = b"monitor:s3c:ret"


def frame(opcode, body=b"", length=None):
    return struct.pack(">BBhBI", 0x84, 0, 0, opcode, length or len(body)) + body


def text(words):
    return struct.pack(">H", len(words)) + words


def refusal(words):
    return frame(0, struct.pack(">I", 0x100) + text(words))


READY, AUTHENTICATE = frame(2), frame(3, text(b"PasswordAuthenticator"))


async def exchange(answers, login=LOGIN):
    """Returns the error of one query, and all that the server was sent. None is silence."""
    received, ended = bytearray(), asyncio.Event()

    async def serve(reader, writer):
        for answer in answers:
            received.extend(await reader.read(4096))
            if answer is None:
                await ended.wait()
            else:
                writer.write(answer)
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1") as server:
        address, seconds = server.sockets[0].getsockname(), 0.05 if None in answers else 30
        with pytest.raises(DriverError) as error:
            async with cql.connect(*address, seconds=seconds, login=login) as connection:
                await connection.query("SELECT")
        ended.set()
    return str(error.value), bytes(received)


@pytest.mark.parametrize(
    ("answers", "cause"),
    [
        ([b"HTTP/1.1 400 Bad Request\r\n"], "does not speak CQL"),
        ([b""], "drops the connection"),
        ([None], "does not answer within"),
        ([READY, frame(8, length=2**31)], "more than 4 MiB"),
        ([READY, frame(8, b"\0\0\0\2")], "unreadable answer"),
        ([READY, READY], "no complete result"),
        ([READY, refusal(b"no\ntable")], 'refuses a query ("no table")'),
    ],
)
async def test_a_bad_answer_is_named_and_a_server_that_does_not_ask_gets_no_password(
    answers, cause
):
    said, received = await exchange(answers)
    assert cause in said
    assert b"s3c" not in received


async def test_a_password_is_sent_when_asked_for_and_is_never_quoted():
    said, received = await exchange([AUTHENTICATE, refusal(b"bad s3c:ret")])
    assert received.endswith(b"\0monitor\0s3c:ret")
    assert said == "refuses the login (cassandra.secret)"
    assert "asks for a password" in (await exchange([AUTHENTICATE], b""))[0]
