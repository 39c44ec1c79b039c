"""`rehearse --chaos`: its schedule, its link, its verdict, and the whole of it."""

import asyncio
import json
import subprocess
import sys
import time
from collections import Counter
from types import SimpleNamespace

import msgspec
import pytest
from typer.testing import CliRunner

from nodeevictor.cli.main import app
from nodeevictor.kube.errors import UnreachableError
from nodeevictor.lab.host.addresses import LOOPBACK, Addresses
from nodeevictor.lab.objects import Object
from nodeevictor.lab.rehearsal.chaos.invariants import InvariantChecker
from nodeevictor.lab.rehearsal.chaos.relay import Relay
from nodeevictor.lab.rehearsal.chaos.schedule import Cue, Kind, schedule
from nodeevictor.lab.rehearsal.chaos.witness import Death
from nodeevictor.lab.rehearsal.results import Findings, Results
from nodeevictor.model.units import format_instant
from tests.e2e.lab.test_rehearse import SOUND


def test_a_seed_picks_its_own_faults_and_has_every_kind():
    schedules = [schedule(seed, 3) for seed in range(10)]
    assert schedules[4] == schedule(4, 3)
    assert len({tuple(each) for each in schedules}) == 10
    for faults in schedules:
        assert Counter((f.kind, f.is_severe) for f in faults) == {
            (kind, is_severe): 1 for kind in Kind for is_severe in (False, True)
        }
    assert len({(f.kind, f.cue) for each in schedules for f in each}) == len(Kind) * len(Cue)


async def test_a_cut_link_delivers_late_what_was_sent():
    heard = asyncio.Queue()

    async def listen(reader, writer):
        while line := await reader.readline():
            heard.put_nowait(line)
        writer.close()

    async def say(port, line):
        _, writer = await asyncio.open_connection(LOOPBACK, port)
        writer.write(line)
        writer.close()

    addresses, server = Addresses(), await asyncio.start_server(listen, LOOPBACK, 0)
    cut, whole = (Relay(addresses.take_port(), server.sockets[0].getsockname) for _ in range(2))
    async with server, cut, whole:
        cut.cut()
        await say(cut.port, b"first\n")
        await say(whole.port, b"second\n")
        assert await heard.get() == b"second\n"
        assert heard.empty()
        cut.mend()
        assert await heard.get() == b"first\n"
    addresses.close()


def member(name, **metadata):
    body = {"metadata": {"name": name, "uid": name, **metadata}, "spec": {"nodeName": "node"}}
    return msgspec.convert(body, Object)


@pytest.fixture
async def checker(monkeypatch):
    """a, b and c are whole. Any other member is still empty."""
    members = {name: member(name) for name in ("a", "b", "c", "empty")}
    checker = InvariantChecker(
        SimpleNamespace(layout=SimpleNamespace(replicas=3), members=lambda: members)
    )

    async def serves(pod):
        return pod.name != "empty"

    monkeypatch.setattr(checker, "_serves", serves)
    await checker.look()
    return checker


def evict(checker, name):
    deadline = format_instant(time.time() + 30)
    terminating = member(name, deletionTimestamp=deadline, deletionGracePeriodSeconds=30)
    checker.pod_changed(member(name), terminating)
    checker.pod_changed(terminating, None)


def test_an_eviction_before_the_last_rebuild_has_ended_is_a_violation(checker):
    evict(checker, "a")
    assert (checker.fewest_copies, checker.violations) == (2, [])
    evict(checker, "b")
    assert checker.violations == ["b was evicted with whole copies left: 1"]


@pytest.mark.parametrize(
    ("dead", "since", "is_back", "is_wrong"),
    [
        ("b", 60, False, True),
        ("b", 0, False, False),
        ("b", 60, True, False),
        ("a", 60, False, False),
    ],
)
def test_so_is_one_beside_a_member_that_must_be_known_dead(checker, dead, since, is_back, is_wrong):
    now = time.time()
    checker.deaths.append(Death(member(dead), now - since, now - 9 if is_back else now + 600))
    evict(checker, "a")
    assert len(checker.violations) == is_wrong


def test_a_violation_fails_a_rehearsal_that_lost_nothing():
    def shortcoming(*violations):
        findings = Findings(faults={}, fewest_copies=2, violations=list(violations))
        return Results("patroni", "real", 0, None, SOUND, chaos=findings).shortcoming

    assert (shortcoming(), shortcoming("one", "two")) == (None, "one; two")


@pytest.mark.parametrize(
    "options", ["--database foundationdb", "--drainer eks", "--evacuate", "--deadline 1m"]
)
def test_what_chaos_cannot_do_is_refused(options):
    done = CliRunner().invoke(app, ["rehearse", "--chaos", *options.split()])
    assert done.exit_code == 2
    assert done.stderr.startswith("nodeevictor: --chaos ")


@pytest.mark.lab
@pytest.mark.timeout(1800)
def test_an_upgrade_under_faults_finishes_and_loses_nothing():
    options = ["--chaos", "--copy-time", "15s", "--json"]
    done = subprocess.run(
        [sys.executable, "-m", "nodeevictor", "rehearse", *options], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    results = json.loads(done.stdout)
    run, faults = results["guarded"], dict.fromkeys(Kind, 2)
    assert run["acknowledged"] > run["lost"] == 0
    assert run["nodesReplaced"] == 3
    assert results["chaos"] == {"faults": faults, "fewestCopies": 2, "violations": []}


async def test_the_lab_deletes_a_stranded_pod_even_if_its_first_try_fails(lab, env, monkeypatch):
    await lab.add_node("doomed", "a")
    [pod] = await env.stateful_set(replicas=1, storage="local")
    await env.cordon("doomed")
    await env.delete_pod(pod)
    stranded = await env.wait_successor(pod, scheduled=False)
    await lab.until(lambda: stranded.uid in {p.uid for p in lab.view.pods.items.values()}, "seen")
    cleaner = await lab.accounts.service_account("default", "local-storage-admin")
    delete, failures = cleaner.delete, [UnreachableError("the API server restarts")]

    async def failing_once(path, options=None):
        if "/pods/" in path and failures:
            raise failures.pop()
        await delete(path, options)

    monkeypatch.setattr(cleaner, "delete", failing_once)
    await lab.destroy_node("doomed")
    await env.wait_gone(stranded)
    assert not failures
