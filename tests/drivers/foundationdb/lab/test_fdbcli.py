"""The model's fdbcli."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodeevictor.lab.foundationdb import escapes
from nodeevictor.lab.foundationdb.model.fdbcli import Invocation
from nodeevictor.lab.foundationdb.model.session import CommandError
from tests.drivers.foundationdb.lab.stage import RECORDED, Stage


@pytest.fixture
async def stage():
    stage = Stage()
    await stage.configure()
    return stage


def comparable(stdout):
    if stdout.startswith("{"):
        document = json.loads(stdout)
        del document["client"]["timestamp"], document["client"]["cluster_file"]["path"]
        return document
    return re.sub(r"Committed \(\d+\)", "Committed", stdout)


async def test_every_recorded_call_gets_the_recorded_answer():
    calls = json.loads((RECORDED / "fdbcli.json").read_text())
    stage = Stage()

    async def fail_outside_the_zone():
        stage.kill("storage-3")
        await stage.wait(90)
        stage.start("storage-3")
        await stage.wait(20)

    async def lose_the_quorum():
        stage.kill("log-1", "log-2")

    happened_before = {14: fail_outside_the_zone, 23: lambda: stage.wait(20), 25: lose_the_quorum}
    for index, call in enumerate(calls):
        if index in happened_before:
            await happened_before[index]()
        output = await stage.fdbcli(call["exec"])
        answer = (output.exit_code, comparable(output.stdout), output.stderr)
        assert answer == (call["exit"], comparable(call["stdout"]), call["stderr"]), index
        await stage.wait(0.3)


@pytest.mark.parametrize(
    ("commands", "complaint"),
    [
        ("set a b", "writemode must be enabled"),
        (r"writemode on; set \xff\x02/a b", "Key outside legal range"),
        (r"getrange \xff\x02/a \xff\x02/b", "Key outside legal range"),
        ("writemode on; begin; set a b; nonsense; commit", "Unknown command"),
        ("writemode on; nonsense; set a b", "Unknown command"),
        (r"writemode on; set a \q", "failed to completely parse"),
        ('writemode on; set a "b', "failed to completely parse"),
        ("commit", "No active transaction"),
        ("begin; begin", "Already in transaction"),
        ("option on NONSENSE", "invalid option"),
        ("getrange a b many", "bad limit"),
        ("maintenance on zone-a soon", "Usage"),
        ("exclude no_wait 127.0.0.1", "free space"),
        ("configure new double ssd", "already exists"),
        ("coordinators 127.0.0.1:1", "unreachable"),
    ],
)
async def test_a_refused_command_changes_nothing(stage, commands, complaint):
    before = stage.status()
    output = await stage.fdbcli(commands)
    assert output.exit_code == 1
    assert complaint in output.stdout + output.stderr
    assert (stage.database.keys, stage.status()) == ({}, before)


async def test_a_transaction_commits_once_and_sees_its_own_writes(stage):
    output = await stage.fdbcli(
        'writemode on; begin; set a 1; set "b c" 2\\;; get a; commit; get z'
    )
    assert output.stdout.count("Committed") == 1
    assert "`a' is `1'" in output.stdout
    assert "`z': not found" in output.stdout
    assert stage.database.keys == {b"a": b"1", b"b c": b"2;"}


async def test_the_exit_code_does_not_tell_what_was_done(stage):
    refused = await stage.fdbcli("exclude storage-1")
    assert (refused.exit_code, stage.database.exclusions) == (0, set())
    half_done = await stage.fdbcli(r"writemode on; set a 1; set b \q")
    assert (half_done.exit_code, stage.database.keys) == (1, {b"a": b"1"})


async def test_getrange_stops_at_25_unless_given_a_limit(stage):
    await stage.fdbcli("writemode on; " + "; ".join(f"set k{n} v" for n in range(30)))
    assert len(escapes.read_range((await stage.fdbcli("getrange k l")).stdout)) == 25
    assert len(escapes.read_range((await stage.fdbcli("getrange k l 100")).stdout)) == 30


async def test_a_long_wait_is_noisy(stage):
    stage.kill("log-1", "log-2")
    output = await stage.fdbcli("maintenance", timeout=10)
    assert output.stderr.split("\n")[1:3] == [
        "WARNING: Long delay (Ctrl-C to interrupt)",
        "Specified timeout reached -- exiting...",
    ]
    assert "unavailable" in output.stdout


@given(st.binary(min_size=1))
def test_any_bytes_survive_being_written_and_printed(data):
    assert escapes.split_commands(f"set {escapes.escape(data)} v") == [[b"set", data, b"v"]]
    assert escapes.read_range(f"`k' is `{escapes.printable(data)}'\n") == {b"k": data}


def test_the_command_line_takes_both_spellings_and_refuses_the_unknown():
    assert Invocation.parse(["--timeout=7", "--exec", "a=b"]) == Invocation("a=b", 7)
    assert Invocation.parse(["--exec=a=b", "--timeout", "7"]) == Invocation("a=b", 7)
    for arguments in (["--exec", "x", "--timeout", "soon"], ["--exec", "x", "--fast"], []):
        with pytest.raises(CommandError):
            Invocation.parse(arguments)
