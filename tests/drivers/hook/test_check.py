"""`nodeevictor hook`, and with it the daemon's HTTP calls, against the tests' store."""

import asyncio
import itertools
import json
import signal
import ssl
import sys

import pytest
from typer.testing import CliRunner

from nodeevictor.cli.main import app
from nodeevictor.drivers.hook import sidecar
from nodeevictor.drivers.hook.schema import render
from nodeevictor.kube import certificates
from nodeevictor.lab.waiting import until
from tests.drivers.hook.faults import FAULTS, answering, changing
from tests.drivers.hook.store import PASSWORD, SHARDS, Store, StoreMember


@pytest.fixture
async def serve(tmp_path):
    members = []

    async def serve(tls=None):
        store = Store(["db-0", "db-1", "db-2"])
        for name in store.names:
            (tmp_path / name).mkdir()
            members.append(StoreMember(store, name, f"uid-{name}"))
            await members[-1].start("127.0.0.1", tmp_path / name, tls)
        store.fill()
        store.members = members
        store.urls = [f"{'https' if tls else 'http'}://127.0.0.1:{m.port}" for m in members]
        return store

    yield serve
    for member in members:
        await member.kill()


@pytest.fixture
async def store(serve):
    return await serve()


@pytest.fixture
def exercise(check, credentials_folder):
    def exercise(store, strategy="Maintenance", *more):
        flags = ("--exercise", strategy, "--member", "db-0", "--credentials", credentials_folder)
        return check(*store.urls, *flags, *more)

    return exercise


def test_the_schema_is_printed():
    assert CliRunner().invoke(app, ["hook", "schema"]).output == render()


async def test_by_default_it_only_reads_and_sends_no_password(store, check, credentials_folder):
    result = await check(*store.urls, "--credentials", credentials_folder, "-o", "json")
    report = json.loads(result.output)
    assert (result.exit_code, report["passed"]) == (0, True)
    assert [each["outcome"] for each in report["results"]] == ["ok"] * 4
    assert {(call, password) for _, call, _, password in store.calls} == {("state", None)}


@pytest.mark.parametrize("fault", FAULTS)
async def test_a_bad_answer_fails_and_is_named(store, check, monkeypatch, fault):
    store.tampering["db-1"], words = FAULTS[fault]
    if fault == "slow":
        monkeypatch.setattr(sidecar, "READ_TIMEOUT", 0.2)
    elif fault == "another pod's":  # with no cluster to ask, only a change can show it
        uids = itertools.count()
        store.tampering["db-1"] = answering(lambda state: state | {"podUid": f"u{next(uids)}"})
    result = await check(store.urls[1])
    assert (result.exit_code, words in result.output) == (1, True), result.output


async def test_no_proxy_is_taken_from_the_environment(store, check, monkeypatch):
    for name in ("http_proxy", "HTTP_PROXY"):
        monkeypatch.setenv(name, store.urls[2])
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    await check(store.urls[0])
    assert {member for member, *_ in store.calls} == {"db-0"}


@pytest.mark.parametrize(
    ("fields", "code", "words"),
    [
        ({"database": "store-2"}, 1, "belong to different databases"),
        ({"podUid": "uid-db-0"}, 1, "more than one URL answers with the podUid"),
        (
            {"members": [{"name": f"db-{n}", "state": "Up"} for n in (0, 1)]},
            1,
            "db-2 calls itself Up, and db-1 does not list it",
        ),
        ({"problem": "full\x1b[2J"}, 0, 'a drain would wait: db-1 reports a problem ("full [2J")'),
    ],
)
async def test_the_members_are_compared(store, check, fields, code, words):
    store.tampering["db-1"] = changing(**fields)
    result = await check(*store.urls)
    assert (result.exit_code, words in result.output) == (code, True), result.output


async def test_a_missing_url_is_a_warning_and_a_closed_port_is_not(store, check):
    result = await check(store.urls[0])
    assert (result.exit_code, "no URL was given for db-1, db-2" in result.output) == (0, True)
    await store.members[2].kill()
    assert (await check(*store.urls)).exit_code == 1
    assert (await check(store.urls[2])).exit_code == 3


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["{host}"], "is not of the form"),
        (["http://{host}/state"], "the paths are fixed"),
        (["http://{host}99999"], "is not of the form"),
        (["http://me:hunter2@{host}"], "may hold no credentials"),
        (["https://{host}"], "has a ca.crt"),
        (["http://{host}", "--exercise", "Rebuild"], "go together"),
        (["http://{host}", "--credentials", "{empty}"], "has no ca.crt"),
    ],
)
async def test_bad_options_are_named_before_any_call(store, check, tmp_path, arguments, words):
    host = store.urls[0].removeprefix("http://")
    result = await check(*(each.format(host=host, empty=tmp_path) for each in arguments))
    assert (result.exit_code, words in result.output, store.calls) == (2, True, []), result.output
    assert "hunter2" not in result.output


@pytest.mark.parametrize("strategy", ["Maintenance", "Exclusion", "Rebuild"])
async def test_an_exercise_passes_and_leaves_nothing_set(store, exercise, strategy):
    result = await exercise(store, strategy)
    assert (result.exit_code, "warn" in result.output) == (0, False), result.output
    assert (store.moves, store.leader, store.read_back()) == ({}, "db-1", SHARDS)
    assert store.copied == (4 if strategy == "Exclusion" else 0)
    assert PASSWORD not in result.output


def _open_to_all(store):
    store.authorization = None


def _for_any_pod(store):
    store.members[0].is_for_me = lambda _: True


def _sets_nothing(store):
    store.prepare = lambda _: None


def _sets_one_each_time(store):
    prepare = store.prepare

    def twice(order):
        prepare(order | {"id": "again"} if order["id"] in store.moves else order)

    store.prepare = twice


def _never_hands_over(store):
    prepare = store.prepare
    store.prepare = lambda order: prepare(order | {"successors": ["db-0"]})


def _clears_all(store):
    store.finish = lambda _: store.moves.clear()


def _clears_nothing(store):
    store.finish = lambda _: None


def _minds_a_repeat(store):
    store.finish = lambda order: None if store.moves.pop(order["id"], None) else "unknown"


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (_open_to_all, "accepts finish with no credentials"),
        (_for_any_pod, "accepts finish for another pod"),
        (_sets_nothing, "accepts prepare, and does not list the move"),
        (_sets_one_each_time, "a repeated prepare sets a second move"),
        (_never_hands_over, "it still leads"),
        (_clears_all, "finish clears a move that has another ID"),
        (_clears_nothing, "may still be set, so finish it by hand"),
        (_minds_a_repeat, "for an unknown move, the sidecar answers finish with HTTP 409"),
    ],
)
async def test_an_exercise_finds_the_mistake_and_cleans_up(store, exercise, spoil, words):
    spoil(store)
    result = await exercise(store, "Maintenance", "--wait", "0")
    assert (result.exit_code, words in result.output) == (1, True), result.output
    is_left = any(move.startswith("hook-check:") for move in store.moves)
    assert is_left == (spoil is _clears_nothing)


async def test_a_database_that_is_not_at_rest_is_not_exercised(store, exercise):
    store.moves["x"] = {"id": "x", "member": "db-1", "strategy": "Maintenance"}
    result = await exercise(store)
    assert (result.exit_code, "nothing was exercised" in result.output) == (1, True)
    assert store.orders("prepare") + store.orders("finish") == []


async def test_an_exercise_that_is_interrupted_finishes_its_move(store):
    store.may_copy, store.authorization = 0, None
    words = ("hook", "check", *store.urls, "--exercise", "Exclusion", "--member", "db-0")
    process = await asyncio.create_subprocess_exec(sys.executable, "-m", "nodeevictor", *words)
    try:
        await until(lambda: len(store.orders("prepare")) > 3, "the exercise waits for the copy")
        assert store.moves
    finally:
        process.send_signal(signal.SIGINT)
    assert (await process.wait(), store.moves) == (130, {})


async def test_wrong_credentials_are_named(store, exercise, credentials_folder):
    (credentials_folder / "password").write_text("wrong")
    result = await exercise(store)
    assert (result.exit_code, "HTTP 401" in result.output) == (1, True)
    assert "may still be set" not in result.output


async def test_tls_trusts_the_given_authority_alone(serve, exercise, credentials_folder):
    authority = certificates.new_authority("ours")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    certificates.load_into(tls, certificates.issue(authority, "db", hosts=["db"]))
    tls.load_verify_locations(cadata=authority.certificate.decode())
    tls.verify_mode = ssl.CERT_REQUIRED
    store = await serve(tls)
    client = certificates.issue(authority, "nodeevictor")
    (credentials_folder / "tls.crt").write_bytes(client.certificate)
    (credentials_folder / "tls.key").write_bytes(client.key)

    (credentials_folder / "ca.crt").write_bytes(certificates.new_authority("other").certificate)
    result = await exercise(store)
    assert "self-signed certificate in certificate chain" in " ".join(result.output.split())
    assert (result.exit_code, store.calls) == (1, [])
    (credentials_folder / "ca.crt").write_bytes(authority.certificate)
    result = await exercise(store)
    assert result.exit_code == 0, result.output


async def test_the_pod_of_a_service_is_checked_and_exercised(store, exercise):
    def as_a_service(state):
        members = [each | {"podUid": f"uid-{each['name']}"} for each in state["members"]]
        return state | {"pod": "hook", "isMember": False, "members": members}

    store.tampering["db-1"], store.urls = answering(as_a_service), store.urls[1:2]
    result = await exercise(store)
    assert (result.exit_code, store.leader, store.moves) == (0, "db-1", {}), result.output
