"""The pure parts of a NodeUpgrade: windows, selectors, and the turns of its nodes."""

import pytest

from nodeevictor.daemon.controllers.node_upgrade import turns
from nodeevictor.model.label_selector import parse_selector
from nodeevictor.model.node_upgrade import NodeUpgradeSpec, NodeUpgradeStatus, UpgradeNode, Window
from nodeevictor.model.units import format_instant, parse_instant
from nodeevictor.model.windows import end_of_work, openings


def window(start, duration, days=None, zone="Europe/Berlin"):
    return Window.of(days=days, start=start, duration=duration, time_zone=zone)


def first_opening(now, *windows):
    found = openings(windows, parse_instant(now))[0]
    return format_instant(found.start), format_instant(found.end)


WEEKEND = window("01:00", "5h", ["Sat", "Sun"])


@pytest.mark.parametrize(
    ("now", "windows", "start", "end"),
    [
        ("2027-01-13T12:00Z", [WEEKEND], "2027-01-16T00:00:00Z", "2027-01-16T05:00:00Z"),
        ("2027-01-16T05:00Z", [WEEKEND], "2027-01-17T00:00:00Z", "2027-01-17T05:00:00Z"),
        # In summer, Berlin's Saturday begins on Friday by UTC.
        ("2027-07-16T23:30Z", [WEEKEND], "2027-07-16T23:00:00Z", "2027-07-17T04:00:00Z"),
        # The clocks skip 02:30, and five hours stay five hours.
        (
            "2027-03-27T12:00Z",
            [window("02:30", "5h")],
            "2027-03-28T01:30:00Z",
            "2027-03-28T06:30:00Z",
        ),
        (
            "2027-01-18T03:00Z",
            [window("22:00", "60h", ["Fri"])],
            "2027-01-15T21:00:00Z",
            "2027-01-18T09:00:00Z",
        ),
        (
            "2027-01-16T01:00Z",
            [WEEKEND, window("5:00", "2h", ["Sat"], "UTC")],
            "2027-01-16T00:00:00Z",
            "2027-01-16T07:00:00Z",
        ),
    ],
)
def test_a_window_opens_by_the_clock_of_its_time_zone(now, windows, start, end):
    assert first_opening(now, *windows) == (start, end)


def test_an_estimate_counts_only_the_time_in_windows():
    now = parse_instant("2027-01-16T04:00Z")
    assert format_instant(end_of_work([WEEKEND], now, 8 * 3600)) == "2027-01-23T02:00:00Z"
    assert end_of_work([window("01:00", "1m", ["Sat"])], now, 8 * 3600) is None


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("pool=old", "pool=old"),
        (" pool == old , a.io/b!=c", "pool=old,a.io/b notin (c)"),
        ("zone in (a, b),!spot,db", "zone in (a,b),!spot,db"),
        ("pool=old,pool=new", "pool=old,pool in (new)"),
        ("role=", "role="),
    ],
)
def test_a_selector_is_read_as_kubectl_reads_it(text, query):
    assert parse_selector(text).as_selector().as_query() == query


@pytest.mark.parametrize("text", ["", "pool=old,", "!spot", "a=b c", "!a=b", "a in b", "a=$POOL"])
def test_a_selector_that_is_wrong_or_would_match_nearly_everything_is_refused(text):
    with pytest.raises(ValueError, match="label"):
        parse_selector(text)


def next_turns(nodes, empty=(), **spec):
    """`nodes` has a word for each, whose first letter is its zone. A `*` marks one in its turn."""
    entries = [
        UpgradeNode.of(
            name=w.strip("*"), uid=w, zone=w[0], step="Emptying" if "*" in w else "Queued"
        )
        for w in nodes.split()
    ]
    spec = NodeUpgradeSpec.model_validate({"nodes": {"matchLabels": {"a": "b"}}, **spec})
    status, names = NodeUpgradeStatus.of(nodes=turns.in_order(entries)), {e.name for e in entries}
    chosen = turns.next_turns(spec, status, eligible=names, with_members=names - set(empty))
    return " ".join(each.name for each in chosen)


@pytest.mark.parametrize(
    ("nodes", "cap", "chosen"),
    [
        ("b1 a1 c1 a2 b2", 5, "a1 a2 b1 b2 c1"),
        ("b1 a1 c1 a2 b2", 3, "a1 a2"),
        ("a1 a2 a3 b1", 2, "a1 a2"),
        ("a1* a2 a3 b1", 2, "a2"),
        ("a1* b1 b2 b3", 3, ""),
        ("a1* a2* a3* b1", 2, ""),  # the cap was lowered
    ],
)
def test_whole_zones_go_together_within_the_cap(nodes, cap, chosen):
    assert next_turns(nodes, maxNodes=cap) == chosen


def test_a_node_with_no_member_is_no_canary():
    assert next_turns("a1 a2 a3 b1", empty=["a1"], canary={"nodes": 2}) == "a2 a3"
