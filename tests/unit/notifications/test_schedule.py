"""Which messages come of a course of events, from statuses and holds made by hand."""

import msgspec
import pytest

from nodeevictor.cluster.upgrades import NodeUpgrade
from nodeevictor.daemon.controllers.notifications import findings
from nodeevictor.daemon.controllers.notifications.schedule import Schedule
from nodeevictor.kube import objects
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.node_drain import Incident
from nodeevictor.model.plan import MemberDecision
from nodeevictor.model.units import format_instant
from nodeevictor.telemetry.gauges import HoldFigures

T0, MINUTE, HOUR = 1_900_000_000, 60, 3600
HALT = {"id": "h1", "time": format_instant(T0), "reason": "NodeLost", "message": "n1 is gone"}


def sent(found_at, seconds=HOUR, *, schedule=None, start=0):
    """The messages, if `found_at(seconds since T0)` gives the findings."""
    schedule, messages = schedule or Schedule({}, T0 + start), []
    for now in range(T0 + start, T0 + start + seconds, 10):
        schedule.update(found_at(now - T0), now)
        while due := schedule.due(now):
            messages.append(schedule.notification(due, now))
            schedule.delivered(due, now, now)
    return messages


def held(nodes, age, reason=Reason.NO_ROOM, *, policy="db/a", warning="", upgrades=None):
    hold = Hold(reason, "why", warning=warning, wants_node=reason is Reason.NO_ROOM)
    decisions = [MemberDecision(policy, node, f"pod-{node}", node, hold) for node in nodes]
    ages = {"policy": policy, "reason": reason, "age": age, "progress_age": age}
    holds = [HoldFigures(node=node, **ages) for node in nodes]
    return list(findings.of_drains(decisions, holds, upgrades or {}))


def upgrade(uid="u1", annotations=None, **status):
    meta = {"name": "may", "uid": uid, "annotations": annotations or {}}
    status = {"phase": "Running", "startedAt": format_instant(T0), "nodesTotal": 3} | status
    body = {"metadata": meta, "spec": {"nodes": {}}, "status": status}
    return NodeUpgrade.of(msgspec.convert(body, objects.NodeUpgrade))


def stalled(status="True", reason="Room"):
    said = {"reason": reason, "message": "Add a node.", "lastTransitionTime": format_instant(T0)}
    return [{"type": "Stalled", "status": status, "observedGeneration": 1, **said}]


ENDED = {"phase": "Succeeded", "endedAt": format_instant(T0 + 60)}
APPROVAL = {"phase": "Waiting", "reason": "Approval"}


@pytest.mark.parametrize(
    ("status", "after", "kinds"),
    [
        ({"phase": "Pending", "startedAt": None}, 0, []),
        ({}, 0, ["Started"]),
        ({"phase": "Waiting", "reason": "Soak"}, HOUR, ["Started"]),
        (APPROVAL, 48 * HOUR, ["NeedsApproval"]),
        ({**APPROVAL, "annotations": {"nodeevictor.io/approved": "u1"}}, 48 * HOUR, []),
        ({"phase": "Halted", "halt": HALT, "conditions": stalled()}, 48 * HOUR, ["Halted"]),
        ({"conditions": stalled()}, 4 * MINUTE, ["Started"]),
        ({"conditions": stalled()}, 5 * MINUTE, ["Started", "Stalled"]),
        ({"conditions": stalled("False")}, HOUR, ["Started"]),
        (ENDED, HOUR, ["Finished"]),
        (ENDED, 48 * HOUR, []),
        ({"phase": "Rewinding"}, 0, []),
        ({"startedAt": "soon"}, 0, []),
    ],
)
def test_what_an_upgrade_s_status_tells(status, after, kinds):
    assert [each.kind for each in findings.of_upgrade(upgrade(**status), T0 + after)] == kinds


def test_each_halt_of_each_upgrade_has_an_id_that_every_leader_gives_it():
    def id_of(uid, halt, start):
        found = list(findings.of_upgrade(upgrade(uid, halt=HALT | {"id": halt}), T0 + 48 * HOUR))
        (message,) = sent(lambda _: found, MINUTE, start=start)
        return message.id

    assert id_of("u1", "h1", 0) == id_of("u1", "h1", 500)
    assert len({id_of("u1", "h1", 0), id_of("u1", "h2", 0), id_of("u2", "h1", 0)}) == 3


def test_hundreds_of_nodes_with_one_cause_are_one_message():
    def found_at(t):
        first = [held([f"n{n}-{d}" for n in range(10)], t, policy=f"db/{d}") for d in range(40)]
        later = [held([f"late-{n}"], t - 60 * n, policy="db/0") for n in range(1, 20)]
        return [each for some in first + later for each in some]

    (message,) = sent(found_at, 22 * MINUTE, start=4 * MINUTE)
    assert message.title == "The drain of 400 nodes has stalled: NoRoom"
    assert (len(message.policies), len(message.lines)) == (40, 7)
    assert message.lines[5].startswith("And 395 more")


def test_databases_that_stall_one_by_one_are_told_every_quarter_of_an_hour():
    messages = sent(
        lambda t: [f for d in range(20) for f in held([f"n{d}"], t - 60 * d, policy=f"db/{d}")]
    )
    assert [(m.time - T0, len(m.nodes)) for m in messages] == [(330, 1), (1230, 15), (2130, 4)]


def test_a_stall_that_passes_is_not_told():
    assert sent(lambda t: held(["n1"], t % (5 * MINUTE + 20))) == []


@pytest.mark.parametrize("second", ["n1", "n2"])
def test_a_new_stall_is_told_once_the_last_was_mended(second):
    one, two = sent(lambda t: held(["n1"], t) if t < 600 else held([second], t - 610))
    assert (one.nodes, two.nodes, one.id == two.id) == (["n1"], [second], False)


@pytest.mark.parametrize(
    ("reason", "told_as", "at"),
    [(Reason.NO_ROOM, "NoRoom", 330), (Reason.MEMBER_DOWN, "NoProgress", 1830)],
)
def test_a_restart_repeats_no_stall_though_it_resets_its_age(reason, told_as, at):
    first = Schedule({}, T0)
    (message,) = sent(lambda t: held(["n1"], t, reason), schedule=first)
    assert (message.reason, message.time - T0) == (told_as, at)
    second = Schedule(first.told, T0 + HOUR)
    assert sent(lambda t: held(["n1"], t - HOUR, reason), schedule=second, start=HOUR) == []
    sent(lambda _: [], 2 * MINUTE, schedule=second, start=2 * HOUR)
    assert second.told == {}


@pytest.mark.parametrize(
    ("waits_for", "hold", "told"),
    [
        ("Room", Reason.NO_ROOM, ["Room"]),
        ("Emptying", Reason.LAST_COPY, ["LastCopy"]),
        ("Emptying", Reason.PAUSED, ["Emptying"]),
        ("PlatformError", Reason.LAST_COPY, ["PlatformError", "LastCopy"]),
    ],
)
def test_an_upgrade_and_its_drains_tell_each_cause_once(waits_for, hold, told):
    may = upgrade(reason=waits_for, conditions=stalled(reason=waits_for), startedAt=None)
    found = [*findings.of_upgrade(may, T0 + 600), *held(["n1"], 600, hold, upgrades={"n1": may})]
    assert [(each.reason, each.upgrade) for each in findings.without_repeats(found)] == [
        (reason, "may") for reason in told
    ]


@pytest.mark.parametrize(("seconds", "count"), [(20, 0), (900, 1)])
def test_a_deadline_at_risk_is_told_unless_it_passes_at_once(seconds, count):
    late = held(["n1", "n2"], 0, Reason.REPLICATING, warning="It is late.")
    messages = sent(lambda t: late if t < seconds else [])
    assert [m.title for m in messages] == ["The drain of 2 nodes may miss its deadline"] * count


def test_the_same_pod_forced_twice_is_told_twice():
    def found_at(t):
        about = {"kind": "ForcedRelease", "policy": "db/a", "pod": "p"}
        times = [at for at in (0, 600) if at <= t]
        seen = [Incident.of(time=format_instant(T0 + at), message=str(at), **about) for at in times]
        return findings.of_incidents([("n1", each) for each in seen], {}, T0 + t)

    assert [m.lines[0] for m in sent(found_at, 2 * HOUR)] == ["n1, db/a: 0", "n1, db/a: 600"]


def test_a_message_that_fails_holds_up_no_other_and_keeps_its_id():
    schedule = Schedule({}, T0)
    found = [*held(["n1"], HOUR), *held(["n2"], HOUR, Reason.LAST_COPY)]
    schedule.update(found, T0)
    refused = schedule.notification(due := schedule.due(T0 + 30), T0 + 30)
    schedule.failed(due, T0 + 30)
    other, again = sent(lambda _: found, schedule=schedule, start=30)
    assert (other.reason, other.time - T0) == ("LastCopy", 30)
    assert (again.id, again.time - T0) == (refused.id, 330)
