"""The screens for states that would take the lab long to reach, from published objects."""

import shlex

import msgspec
import pytest

from nodeevictor.cli.doctor import daemon, marks
from nodeevictor.cli.on_call import explanation, forcing, status_screen
from nodeevictor.cli.on_call.overview import overview_of
from nodeevictor.cli.session import Target
from nodeevictor.kube.object_watch import Document
from nodeevictor.kube.objects import Node, Policy
from nodeevictor.model.annotations import Annotations
from nodeevictor.model.holds import Hold, Phase, Reason, Transfer
from nodeevictor.model.node_drain import NodeDrainStatus
from nodeevictor.model.observation import Health, Traits
from nodeevictor.model.snapshot import Storage
from nodeevictor.model.summary import MemberSummary, PolicySummary, StoredHold, encode_summary
from nodeevictor.model.units import format_instant, parse_instant
from nodeevictor.upgrade.published import PublishedPolicy, PublishedState, evaluate_lease
from tests.support.reference import commands

NOW = parse_instant("2030-01-01T03:00:00Z")
GIB = 2**30
TRAITS = Traits(
    strategies=frozenset(),
    sees_data=True,
    settle=0,
    drain_interval=1,
    rest_interval=30,
    max_reading_age=5,
    read_timeout=5,
)


def at(seconds):
    return format_instant(NOW + seconds)


def member(number, node, **changes):
    pod = f"orders-{number}"
    return MemberSummary(id=pod, pod=pod, node=node, storage=Storage.LOCAL, **changes)


def drain(reason, *, cause="it must wait", transfer=None, **fields):
    message = Hold(reason, cause, transfer=transfer).message
    outlook = {"phase": reason.phase.value, "reason": reason.label, "message": message}
    return NodeDrainStatus.model_validate(
        {
            **outlook,
            "nodeUid": "",
            "startedAt": at(-360),
            "progress": {"membersHeld": 1},
            "members": [{"policy": "db/orders", "pod": "orders-0", **outlook}],
            "timeline": [],
            **fields,
        }
    )


def fleet(
    drains,
    *,
    cordoned=True,
    observing=False,
    members=None,
    read=-5,
    renewed=-1,
    notes=None,
    **summary,
):
    members = members or [member(number, node) for number, node in enumerate(drains)]
    published = PolicySummary(
        version=1,
        written_at=NOW + read,
        read_at=NOW + read,
        daemon_namespace="system",
        traits=TRAITS,
        members=tuple(members),
        **summary,
    )
    status = {
        "observedGeneration": 0,
        "driver": "foundationdb",
        "outline": encode_summary(published),
    }
    status["state"] = {"version": 1, "observing": observing}
    policy = {"metadata": {"name": "orders", "namespace": "db"}, "status": status}
    lease = {
        "metadata": {"name": "nodeevictor", "annotations": notes or {}},
        "spec": {"holderIdentity": "leader_x_y", "renewTime": at(renewed)},
    }
    nodes = {
        name: msgspec.convert(
            {"metadata": {"name": name}, "spec": {"unschedulable": cordoned}}, Node
        )
        for name in drains
    }
    return PublishedState(
        NOW,
        evaluate_lease(msgspec.convert(lease, Document), "system", NOW),
        [PublishedPolicy(msgspec.convert(policy, Policy))],
        nodes,
        {name: each for name, each in drains.items() if each},
        Annotations(),
    )


def status(of):
    page = status_screen.page_of(overview_of(of, None), Target())
    return "\n".join(line.plain for line in page.take())


@pytest.fixture(autouse=True)
def terminal(monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")


def test_a_copy_shows_its_bar_its_estimate_and_a_deadline_that_it_will_miss():
    copying = drain(
        Reason.REPLICATING,
        transfer=Transfer(30 * GIB, 40 * GIB),
        progress={"membersHeld": 1, "bytesLeft": 30 * GIB, "bytesTotal": 40 * GIB},
        estimate=at(1200),
        deadline=at(540),
        deadlineSource="eks allows 15m",
        late=True,
    )
    text = status(fleet({"a": copying}))
    assert "a  Preparing: Replicating  held for 6 min\n  Database  db/orders\n" in text
    assert "█████░░░░░░░░░░░░░░░ 25%  30 GiB of 40 GiB left" in text
    assert "about 20 min more, at 03:20:00 UTC" in text
    assert "WILL BE MISSED: in 9 min, at 03:09:00 UTC (eks allows 15m)" in text


def test_of_a_whole_node_group_the_blocked_node_comes_first_and_all_fit_80_columns():
    names = [f"ip-10-100-200-{n}.ap-southeast-2.compute.internal" for n in range(100, 130)]
    drains = {name: drain(Reason.DRAINER_AT_WORK) for name in names}
    drains[names[20]] = drain(Reason.NO_CAPACITY, cause="a long cause " * 20)
    lines = status(fleet(drains)).splitlines()
    assert lines[0].startswith("30 nodes are held. 1 needs you.")
    assert lines[2].startswith(names[20])
    assert sum("Progress" in line for line in lines) == 1
    assert [name for name in names if not any(name in line for line in lines)] == []
    # A command is never wrapped, so that it can be pasted.
    assert [line for line in lines if len(line) > 80 and "nodeevictor " not in line] == []


def test_a_dead_daemon_an_old_reading_and_an_unreported_mark_are_all_said():
    text = status(fleet({"a": None}, read=-900, renewed=-600))
    assert text.startswith("The daemon is down: its last sign of life was 10 min ago.")
    assert "Stale     its last published reading is 15 min old" in text
    assert "a  Unreported" in text
    assert "stale" not in status(fleet({"a": None})).lower()


def test_what_an_observing_daemon_would_hold_is_not_called_held():
    text = status(fleet({"a": drain(Reason.UNHEALTHY)}, observing=True))
    assert text.startswith("No node is held. 1 would be, if the daemon were not observe-only.")
    assert "would be held for 6 min" in text


def test_an_earlier_release_is_not_shown_for_a_node_that_is_back_in_use():
    back = fleet({"a": drain(Reason.RELEASED, endedAt=at(-60))}, cordoned=False)
    page = explanation.page_of(explanation.explain(back, "a", Target()), Target())
    assert page.take()[0].plain == "a is not being drained."


def test_a_bypass_is_shown_for_a_day():
    def bypassed(seconds):
        incident = {"kind": "Deleted", "policy": "db/orders", "pod": "orders-0", "message": "gone"}
        return status(
            fleet({"a": drain(Reason.RELEASED, incidents=[incident | {"time": seconds}])})
        )

    assert "10 min ago, db/orders (Deleted): gone" in bypassed(at(-600))
    assert "Deleted" not in bypassed(at(-90_000))


@pytest.mark.parametrize("reason", Reason, ids=lambda reason: reason.label)
def test_every_hold_has_a_next_step_that_goes_to_the_same_cluster_and_loses_nothing(reason):
    target, known = Target("/a b/config", "prod"), commands()
    steps = explanation.explain(fleet({"a": drain(reason)}), "a", target).next
    for step in steps:
        program, *words = shlex.split(step.command)
        assert words[-2:] == ["--kubeconfig=/a b/config", "--context=prod"]
        if program != "kubectl":
            known[words[0]].make_context(words[0], words[1:])  # which raises on a wrong flag
        assert not {"--yes", "--force", "delete"} & set(words)
    assert "release" not in steps[0].command
    assert reason.phase is not Phase.BLOCKED or "by itself" not in steps[0].purpose


def test_a_hold_behind_a_drained_node_that_nobody_has_replaced_names_that_node():
    drains = {"a": drain(Reason.OTHER_ZONE_OPEN), "b": drain(Reason.RELEASED, endedAt=at(-900))}
    members = [member(0, "a"), member(1, "b", health=Health.DOWN, scheduled=False)]
    step = explanation.explain(fleet(drains, members=members), "a", Target()).next[0]
    assert step.purpose.startswith("orders-1 stays down until b, which has its disk, is replaced")
    assert step.command == "kubectl get node b"


@pytest.mark.parametrize(
    ("others", "summary", "risk"),
    [
        ([], {}, "no other member is up, so this may be the last copy"),
        ([Health.UP, Health.DOWN], {}, "not up either: orders-2"),
        ([Health.UP], {"spare_faults": 0}, "cannot survive another failure"),
        ([Health.UP], {"read": -900}, "these figures may be wrong by now"),
        ([Health.UP], {"blocker": StoredHold(reason="Unreadable", cause="x")}, "may be the last"),
    ],
)
def test_a_release_says_what_would_be_lost(others, summary, risk):
    members = [member(0, "a", data_bytes=12 * GIB, leader=True)]
    members += [member(n, "b", health=health) for n, health in enumerate(others, 1)]
    held = fleet({"a": drain(Reason.UNHEALTHY)}, members=members, **summary)
    (stake,) = forcing.impacts_of(held, "a")
    assert stake.losses == (
        "orders-0, the leader: its 12 GiB on a local disk is lost once the node is replaced",
    )
    assert risk in " ".join(stake.risks)


@pytest.mark.parametrize(("days", "result"), [(-1, "fail"), (6, "warn"), (8, "ok")])
def test_doctor_judges_the_certificate_by_its_expiry(days, result):
    notes = {"nodeevictor.io/certificate-expiry": at(days * 86400)}
    (finding,) = daemon.check_certificate(fleet({}, notes=notes), Target())
    assert finding.result == result


def test_doctor_finds_a_node_that_was_released_and_forgotten():
    drains = {
        "old": drain(Reason.RELEASED, endedAt=at(-7200)),
        "new": drain(Reason.RELEASED, endedAt=at(-60)),
    }
    (finding,) = marks.check(fleet(drains), Target())
    assert finding.message == "old was released 2.0 h ago, and is still marked"


def explained(reason, *checks):
    held = {"phase": reason.phase.value, "reason": reason.label, "message": "it is held."}
    members = [{"policy": "db/orders", "pod": "orders-0", "checks": list(checks), **held}]
    found = explanation.explain(fleet({"a": drain(reason, members=members)}), "a", Target())
    return found, [line.plain.strip() for line in explanation.page_of(found, Target()).take()]


@pytest.mark.parametrize(
    ("reason", "mark"), [(Reason.SETTLING, "WAIT"), (Reason.LAST_COPY, "FAIL")]
)
def test_a_check_that_does_not_pass_leads_with_its_cause(reason, mark):
    check = {"name": "The rule", "passed": False, "detail": "the cause"}
    found, lines = explained(reason, check)
    assert lines[lines.index(f"{mark}  the cause") + 1] == "Needed: The rule"
    assert msgspec.to_builtins(found.databases[0].members[0].checks[0]) == check


def test_a_check_that_needs_a_person_is_not_shown_as_a_wait_behind_one_that_does_not():
    _, lines = explained(
        Reason.SETTLING,
        {"name": "Settled", "passed": False, "detail": "too recent", "blocked": False},
        {"name": "Spare", "passed": False, "detail": "no replica", "blocked": True},
    )
    assert {"WAIT  too recent", "FAIL  no replica"} <= set(lines)
