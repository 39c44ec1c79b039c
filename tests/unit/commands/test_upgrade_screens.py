"""What `status`, `explain` and `report` show of a NodeUpgrade."""

import dataclasses
import json

import msgspec
import pytest

from nodeevictor.cli.on_call import explanation, status_screen
from nodeevictor.cli.report_text import lay_out
from nodeevictor.cli.session import Target
from nodeevictor.cluster.upgrades import NodeUpgrade
from nodeevictor.kube import objects
from nodeevictor.model.holds import Reason
from nodeevictor.telemetry.report.page import render_page
from nodeevictor.telemetry.report.reading import report_of
from tests.unit.commands.test_screens import GIB, NOW, at, drain, fleet

NODES = [
    {"name": "gone", "uid": "1", "zone": "x", "step": "Done", "canary": True}
    | {"startedAt": at(-3600), "doneAt": at(-3000)},
    {"name": "a", "uid": "", "zone": "y", "step": "Emptying", "startedAt": at(-360)},
    {"name": "b", "uid": "", "zone": "z"},
]


def upgrade(phase="Running", reason="Emptying", *, metadata=None, **status):
    status = {
        "phase": phase,
        "reason": reason,
        "message": "The message.",
        "observedGeneration": 1,
        "nodesDone": 1,
        "nodesTotal": 3,
        "startedAt": at(-3600),
        "databases": ["db/orders"],
        "nodes": NODES,
        **status,
    }
    source = {
        "metadata": {"name": "january", "uid": "u", "generation": 1, **(metadata or {})},
        "spec": {"nodes": {"matchLabels": {"pool": "old"}}},
        "status": status,
    }
    return NodeUpgrade.of(msgspec.convert(source, objects.NodeUpgrade))


def cluster(*upgrades, **changes):
    found = fleet({"a": drain(Reason.REPLICATING), "b": None}, cordoned=False)
    return dataclasses.replace(found, upgrades=upgrades, **changes)


def text_of(page):
    return "\n".join(line.plain for line in page.take())


def status(published, namespace=None):
    overview = status_screen.status_of(published, Target(context="prod"), namespace)
    return text_of(status_screen.page_of(overview, Target()))


def explained(published, node):
    return text_of(explanation.page_of(explanation.explain(published, node, Target()), Target()))


def test_status_shows_the_whole_upgrade_and_which_nodes_are_its_own():
    text = status(cluster(upgrade(bytesLeft=30 * GIB, estimate=at(7200))))
    assert (
        "Upgrade january  Running: Emptying  started 60 min ago\n  Why       The message." in text
    )
    assert "██████░░░░░░░░░░░░░░ 1 of 3 nodes done, 30 GiB left" in text
    assert "about 2.0 h more, at 05:00:00 UTC\n  Emptying  a\n  Queued    b\n" in text
    assert "  Database  db/orders\n  Upgrade   january\n" in text
    assert "needs you" not in text
    assert "Upgrade january" not in status(cluster(upgrade()), "elsewhere")


@pytest.mark.parametrize(
    ("phase", "reason", "command"),
    [("Waiting", "Approval", "approve january"), ("Halted", "NodeLost", "resume upgrade/january")],
)
def test_an_upgrade_that_waits_for_a_person_says_what_to_type(phase, reason, command):
    text = status(cluster(upgrade(phase, reason)))
    assert "1 upgrade needs you." in text
    assert f"nodeevictor {command} --context=prod\n" in text


def test_a_success_is_one_line_unless_it_is_of_an_earlier_spec():
    done = {"endedAt": at(-600), "nodesDone": 3}
    assert "january  Succeeded  3/3    10 min ago" in status(
        cluster(upgrade("Succeeded", "", **done))
    )
    edited = upgrade("Succeeded", "", metadata={"generation": 2}, **done)
    assert "Stale     The daemon has not seen its last change yet." in status(cluster(edited))


def test_what_cannot_be_read_is_said():
    assert "january  Unknown\n  Stale     Its status is damaged" in status(
        cluster(upgrade("Novel"))
    )
    assert "You may not list" in status(cluster(upgrades_problem="you may not list nodeupgrades"))


def test_explain_says_that_a_node_is_an_upgrades_even_when_it_has_gone():
    assert "It belongs to january. It is closed to new pods" in explained(cluster(upgrade()), "b")
    assert "It belongs to january. It is done." in explained(cluster(upgrade()), "gone")
    namesake = upgrade(nodes=[{"name": "b", "uid": "an earlier node's"}])
    assert "january" not in explained(cluster(namesake), "b")


def test_a_report_has_the_nodes_and_the_users_with_no_node_drain_left():
    approved = {"time": at(-2000), "reason": "Approved", "message": "<b>Go on.", "user": "ana<i>"}
    source = upgrade("Succeeded", "", endedAt=at(-600), history=[approved]).source
    report = report_of([], [source], now=NOW)
    text, page = text_of(lay_out(report)), render_page(report)
    assert "gone  x     Done (canary)  2030-01-01 02:00:00  10 min" in text
    assert "2030-01-01 02:26:40  Approved: <b>Go on. (by ana<i>)" in text
    assert "<td>ana&lt;i&gt;</td>" in page
    assert "<td>gone (canary)</td>" in page
    assert "<dd>1 of 3</dd>" in page
    (data,) = json.loads(msgspec.json.encode(report))["upgrades"]
    assert (data["history"], data["nodes"][0]["doneAt"]) == ([approved], at(-3000))
    assert report_of([], [source], now=NOW, since=NOW - 60).upgrades == []
