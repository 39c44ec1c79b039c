"""The report, from NodeDrains made by hand."""

import json
import re
from html.parser import HTMLParser

import msgspec
import pytest

from nodeevictor.cli.report_text import lay_out
from nodeevictor.daemon.controllers.node_drain import drain_status
from nodeevictor.model.holds import Reason
from nodeevictor.model.node_drain import TIMELINE_LENGTH, DrainProgress, Incident, NodeDrainStatus
from nodeevictor.model.snapshot import Deadline
from nodeevictor.model.units import format_instant
from nodeevictor.telemetry.report.building import build_report
from nodeevictor.telemetry.report.page import render_page
from tests.support.prometheus import ROOT

START, DAY, GIB = 1_800_000_000, 24 * 3600, 2**30
R = Reason
ENDINGS = (R.RELEASED, R.WITHDRAWN, R.NODE_LOST)


def at(seconds):
    return format_instant(START + seconds)


def drain(*changes, moved=None, message="why", **fields):
    """Each change is (seconds after START, reason)."""
    timeline = [
        {"time": at(time), "phase": reason.phase.value, "reason": reason.label, "message": message}
        for time, reason in changes
    ]
    return {
        **{key: timeline[-1][key] for key in ("phase", "reason", "message")},
        "nodeUid": "uid",
        "startedAt": timeline[0]["time"],
        "endedAt": timeline[-1]["time"] if changes[-1][1] in ENDINGS else None,
        "progress": {"membersHeld": 0, "bytesMoved": moved},
        "members": [],
        "timeline": timeline,
    } | fields


def incident(seconds, kind, pod="db-0", message="it went"):
    return {"time": at(seconds), "kind": kind, "policy": "db/db", "pod": pod, "message": message}


def report(now, since=None, **statuses):
    return build_report(statuses, now=START + now, since=None if since is None else START + since)


def holds(found):
    return [(each.reason, each.nodes, each.seconds) for each in found.holds]


UPGRADE = {
    "a1": drain(
        (0, R.OTHER_ZONE_OPEN),
        (600, R.REPLICATING),
        (1200, R.RELEASED),
        zone="a",
        moved=GIB,
        deadline=at(900),
    ),
    "b1": drain((0, R.DRAINER_AT_WORK), (300, R.REPLICATING), (600, R.RELEASED), zone="b"),
    "b2": drain((0, R.REPLICATING), (300, R.RELEASED), zone="b", moved=2 * GIB, deadline=at(900)),
}


def test_zones_and_nodes_come_in_the_order_of_their_turns():
    found = report(5000, **UPGRADE)
    assert [(zone.name, [node.name for node in zone.nodes]) for zone in found.zones] == [
        ("b", ["b2", "b1"]),
        ("a", ["a1"]),
    ]
    assert (found.seconds, found.bytes_moved, found.is_clean) == (1200, 3 * GIB, True)
    assert holds(found) == [
        ("Replicating", 3, 1200),
        ("OtherZoneOpen", 1, 600),
        ("DrainerAtWork", 1, 300),
    ]
    assert [node.name for node in found.nodes if node.missed_deadline] == ["a1"]


def test_a_held_node_counts_until_now():
    found = report(500, n=drain((0, R.SETTLING), (100, R.NO_CAPACITY), deadline=at(400)))
    assert holds(found) == [("NoCapacity", 1, 400), ("Settling", 1, 100)]
    assert found.headline == "0 of 1 node released, 1 still held."
    assert (found.ended_at, found.bytes_moved, found.is_clean) == (None, None, False)
    assert found.nodes[0].missed_deadline


def test_the_time_between_two_attempts_is_no_hold():
    changes = (0, R.REPLICATING), (900, R.WITHDRAWN), (5000, R.SETTLING), (5010, R.RELEASED)
    found = report(6000, n=drain(*changes, startedAt=at(5000)))
    assert (found.nodes[0].held_seconds, found.seconds) == (910, 5010)


def test_the_data_and_the_missed_deadline_of_a_failed_attempt_count():
    changes = (0, R.REPLICATING), (900, R.WITHDRAWN), (5000, R.REPLICATING), (5010, R.RELEASED)
    status = drain(*changes, startedAt=at(5000), moved=1, missedDeadline=at(900))
    status["timeline"][1]["bytesMoved"], status["timeline"][3]["bytesMoved"] = 7, 1
    whole, retry = report(6000, n=status), report(6000, since=4000, n=status)
    assert (whole.bytes_moved, retry.bytes_moved) == (8, 1)
    assert whole.nodes[0].missed_deadline.timestamp() == START + 900
    assert retry.nodes[0].missed_deadline is None


@pytest.mark.parametrize(
    ("now", "stands", "released", "missed"),
    [
        (901, True, False, True),
        (901, True, True, True),
        (898, False, False, True),
        (898, True, False, False),
        (898, False, True, False),
        (300, False, False, False),
    ],
    ids=["passed", "released late", "given up", "near", "just in time", "cancelled"],
)
def test_a_node_drain_keeps_a_deadline_that_was_missed(now, stands, released, missed):
    before = NodeDrainStatus.model_validate(drain((0, R.REPLICATING), deadline=at(900)))
    deadline = Deadline(at=START + 900, source="eks") if stands else None
    found = drain_status.missed_deadline(before, deadline, released=released, now=START + now)
    assert found == (at(900) if missed else None)
    later = before.model_copy(update={"deadline": None, "missed_deadline": found})
    assert drain_status.missed_deadline(later, None, released=True, now=START + DAY) == found


@pytest.mark.parametrize(("copied", "moved"), [(True, 10), (False, 6)])
def test_what_was_left_counts_as_moved_only_if_it_was_copied(copied, moved):
    before = DrainProgress.of(members_held=1, bytes_left=4, bytes_total=10, bytes_moved=6)
    assert drain_status.progress([], before, copied=copied).bytes_moved == moved


def test_an_incident_that_two_leaders_saw_is_stored_once():
    first, same, again = (Incident.model_validate(incident(t, "Deleted")) for t in (0, 1, 60))
    assert drain_status.incidents([first], [again, same]) == [first, again]


def test_by_default_it_covers_the_latest_upgrade_and_its_incidents():
    old = drain((-9 * DAY, R.SETTLING), (9 - 9 * DAY, R.RELEASED))
    old["incidents"] = [incident(-9 * DAY, "Deleted")]
    forgotten = drain((-9 * DAY, R.NEEDS_REQUEST))
    found = report(1200, old=old, forgotten=forgotten, **UPGRADE)
    assert {node.name for node in found.nodes} == {"forgotten", *UPGRADE}
    assert (found.seconds, found.bypasses) == (1200, [])
    assert ("NeedsRequest", 1, 1200) in holds(found)
    assert len(report(1200, since=-10 * DAY, old=old, **UPGRADE).bypasses) == 1


def test_a_copy_of_several_days_is_one_upgrade():
    found = report(4 * DAY, n=drain((0, R.REPLICATING), (3 * DAY, R.RELEASED)))
    assert found.seconds == 3 * DAY


def test_since_cuts_a_hold_short():
    assert holds(report(5000, since=1000, **UPGRADE)) == [("Replicating", 1, 200)]


def test_a_timeline_that_was_cut_says_so():
    changes = [(100 + i, (R.SETTLING, R.UNHEALTHY)[i % 2]) for i in range(TIMELINE_LENGTH)]
    assert holds(report(150, n=drain(*changes, startedAt=at(0))))[0] == ("NotRecorded", 1, 100)


def test_forced_releases_and_bypasses_are_told_apart():
    incidents = [
        incident(1, "Deleted"),
        incident(2, "ForcedRelease", "db-1"),
        incident(3, "NodeLost"),
    ]
    found = report(9, n=drain((0, R.LAST_COPY), (3, R.RELEASED), incidents=incidents))
    assert [each.kind for each in found.bypasses] == ["Deleted", "NodeLost"]
    assert [(each.node, each.pod) for each in found.forced_releases] == [("n", "db-1")]
    assert found.headline == (
        "0 of 1 node released, 1 bypassed. 2 members went with no evidence of safety."
    )
    assert not found.is_clean


def test_the_headline_accounts_for_every_node():
    def ending(reason, *kinds):
        incidents = [incident(5, kind) for kind in kinds]
        return drain((0, R.LAST_COPY), (5, reason), incidents=incidents)

    found = report(
        9,
        a=ending(R.RELEASED),
        b=ending(R.RELEASED, "ForcedRelease"),
        c=ending(R.WITHDRAWN, "Deleted"),
        d=ending(R.NODE_LOST, "NodeLost"),
        e=ending(R.WITHDRAWN),
        f=ending(R.NO_ROOM),
    )
    assert found.headline.startswith(
        "1 of 6 nodes released, 1 bypassed, 1 forced, 1 lost, 1 still held, 1 withdrawn. "
    )
    bars = dict(line.split()[:2] for line in text_of(found).split("\n") if re.match(r"  . ", line))
    assert [name for name, bar in bars.items() if "X" in bar] == ["b", "c", "d"]


@pytest.mark.parametrize(
    ("struck_at", "outcome"),
    [(10, "Released"), (99, "ForcedRelease"), (100, "ForcedRelease")],
    ids=["in an earlier drain", "just before its NodeDrain was written", "in this drain"],
)
def test_a_node_s_outcome_is_that_of_its_last_drain(struck_at, outcome):
    changes = (0, R.LAST_COPY), (10, R.RELEASED), (100, R.TERMINATING), (101, R.RELEASED)
    status = drain(*changes, startedAt=at(100), incidents=[incident(struck_at, "ForcedRelease")])
    assert report(200, n=status).nodes[0].outcome == outcome


@pytest.mark.parametrize("damage", [{"phase": "Lost"}, {"startedAt": "soon"}, {"timeline": 3}])
def test_a_damaged_node_drain_is_named_and_the_rest_reported(damage):
    found = report(5000, bad=UPGRADE["a1"] | damage, **UPGRADE)
    assert (found.unreadable, len(found.nodes), found.is_clean) == (["bad"], 3, False)
    assert "cannot be read: bad" in render_page(found)
    assert "cannot be read: bad" in text_of(found)


def test_it_reads_the_first_release_s_node_drains_and_a_later_one_s():
    first = drain((0, R.SETTLING), (5, R.RELEASED), progress={"membersHeld": 0}, novelty=1)
    found = report(9, n=first)
    assert (found.zones[0].name, found.is_clean) == (None, True)


@pytest.mark.parametrize(
    "statuses",
    [{}, {"n": drain((0, R.RELEASED))}, {"n": drain((50, R.CHECKING), timeline=[])}],
    ids=["nothing", "no time at all", "a daemon whose clock is ahead"],
)
def test_the_smallest_reports_can_be_shown(statuses):
    found = report(0, **statuses)
    assert (found.seconds, found.holds) == (0, [])
    assert found.headline in render_page(found)
    assert found.headline in text_of(found)


def text_of(found):
    return "\n".join(line.plain.rstrip() for line in lay_out(found).lines)


def test_the_text_draws_each_node_s_time_to_scale():
    lines = {
        line.split()[0]: line for line in text_of(report(5000, **UPGRADE)).split("\n")[::-1] if line
    }
    assert "." * 20 + "=" * 20 in lines["a1"]
    assert "." * 10 + "=" * 10 + ">" in lines["b1"]
    assert lines["b2"].split() == ["b2", "=" * 10 + ">", "5", "min", "2.0", "GiB"]


def test_the_timeline_fits_80_columns_with_a_cloud_s_node_names():
    name = "ip-10-200-123-123.eu-central-1.compute.internal"
    assert max(map(len, text_of(report(5000, **{name: UPGRADE["b2"]})).split("\n"))) <= 80


class Markup(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, [name for name, _ in attributes]))

    def handle_data(self, data):
        self.text += data


def report_saying(words):
    told = incident(1, words, words, words) | {"policy": words}
    status = drain(
        (0, R.LAST_COPY), message=words, zone=words, drainer=words, reason=words, incidents=[told]
    )
    status["timeline"][0]["reason"] = words
    return report(60, **{words: status, f"{words}2": {}})


def test_users_text_stays_text():
    words = "\"'></title></style><script>alert(1)</script><img src=x onerror=y> {{ 7*7 }} \x1b[2J"
    plain, odd = (
        Markup(render_page(report_saying(each), title=each, facts={each: each}))
        for each in ("plain", words)
    )
    assert odd.tags == plain.tags
    assert odd.text.count(words.replace("\x1b", r"\x1b")) == plain.text.count("plain") > 10
    assert "\x1b" not in text_of(report_saying(words))


def test_the_page_fetches_nothing():
    page = render_page(report(5000, **UPGRADE))
    assert not re.search(r"<script|<link|src=|url\(|@import|href=\"[^#]", page)
    assert "default-src 'none'" in page


def test_the_docs_give_every_field():
    section = (ROOT / "docs" / "operating.md").read_text().partition("| Field of `-o json`")[2]
    documented = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\|([^|]*)", section, re.MULTILINE)))
    assert set(documented) == json.loads(msgspec.json.encode(report(0))).keys()
