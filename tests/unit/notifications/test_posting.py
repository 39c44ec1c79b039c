"""The request itself, to a real server on loopback, and the forms of its body."""

import json
import os
import re
import traceback

import pytest
from aiohttp import web
from yarl import URL

from nodeevictor.daemon.controllers.notifications.receiver import (
    Answer,
    DeliveryError,
    post_json,
    seconds_to_wait,
)
from nodeevictor.telemetry.notifications import Kind, Notification, as_json, as_slack
from tests.support.prometheus import ROOT
from tests.support.receiver import TOKEN, receiving


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


def saying(*lines, **fields):
    about = {"id": "1", "kind": Kind.FORCED, "reason": "ForcedRelease", "time": 0, "title": "Title"}
    return Notification(lines=lines, **about, **fields)


async def failure_of(url, seconds=10):
    with pytest.raises(DeliveryError) as caught:
        await post_json(URL(url), {}, seconds)
    assert caught.value.may_pass
    assert TOKEN not in "".join(traceback.format_exception(caught.value))
    return str(caught.value)


async def test_the_body_arrives_and_the_answer_comes_back():
    async with receiving(web.Response(status=429, headers={"Retry-After": "7"})) as receiver:
        answers = [await post_json(URL(receiver.url), {"a": "ü"}, 10) for _ in range(2)]
    assert answers == [Answer(429, "7"), Answer(200)]
    assert (receiver.paths, receiver.bodies) == ([f"/{TOKEN}"] * 2, [{"a": "ü"}] * 2)


async def test_a_redirect_is_not_followed():
    async with receiving(web.Response(status=307, headers={"Location": "/other"})) as receiver:
        assert await post_json(URL(receiver.url), {}, 10) == Answer(307)
    assert receiver.paths == [f"/{TOKEN}"]


async def test_the_environment_s_proxy_is_used(monkeypatch):
    async with receiving() as proxy, receiving() as receiver:
        monkeypatch.setenv("HTTP_PROXY", proxy.origin)
        await post_json(URL(receiver.url), {}, 10)
    assert (proxy.bodies, receiver.bodies) == ([{}], [])


async def test_no_failure_names_the_url():
    garbled = web.Response(headers={"Content-Length": "1", "Transfer-Encoding": "chunked"})
    async with receiving(garbled, None) as receiver:
        assert "failed (ClientResponseError)" in await failure_of(receiver.url)
        assert await failure_of(receiver.url, 0.1) == "the receiver did not answer within 0.1 s"
    assert "cannot connect to the receiver (ConnectionRefused" in await failure_of(receiver.url)


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        ("30", 30),
        ("Thu, 01 Jan 1970 00:02:00 GMT", 20),
        ("Thu, 01 Jan 1970 00:01:00 GMT", 0),
        ("9" * 400, 3600),
        *((nonsense, 0) for nonsense in ("", "-5", "nan", "soon")),
    ],
    ids=lambda value: str(value)[:30],
)
def test_retry_after_is_seconds_or_a_date(header, seconds):
    assert seconds_to_wait(header, now=100) == seconds


def test_a_user_s_text_is_plain_text_in_slack():
    body = as_slack(saying("<!channel> @here <https://a.test|*b*> &\n:x:\x1b", " "), "<prod>")
    assert (body["text"], body["mrkdwn"]) == ("&lt;prod&gt;: Title", False)
    said = r"&lt;!channel&gt; @here &lt;https://a.test|*b*&gt; &amp; :x:\x1b"
    assert [block["text"] for block in body["blocks"]] == [
        {"type": "plain_text", "text": text, "emoji": False} for text in (body["text"], said)
    ]


def test_a_long_message_is_cut_to_what_a_receiver_takes():
    long = saying("x" + "&" * 5000, nodes=[f"n{n}" for n in range(600)])
    assert as_slack(long, "")["blocks"][1]["text"]["text"] == "x" + "&amp;" * 599
    body = as_json(long, "")
    assert (len(body["message"]), len(body["nodes"]), body["nodeCount"]) == (1000, 100, 600)


def test_the_docs_give_the_json_form_and_every_kind():
    page = (ROOT / "docs" / "notifications.md").read_text()
    example, body = json.loads(re.search("```json(.*?)```", page, re.S)[1]), as_json(saying(), "")
    assert {k: type(v) for k, v in example.items()} == {k: type(v) for k, v in body.items()}
    assert example["version"] == body["version"]
    assert [kind for kind in Kind if f"`{kind}`" not in page] == []
