"""Each alert, firing and not, under `promtool test rules`."""

import json
import re
from dataclasses import dataclass

import pytest
import typer.main
import yaml

from nodeevictor.cli.main import app
from tests.support.prometheus import ALERTS, ROOT, promtool

RULES = {rule["alert"]: rule for rule in yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]}
DAY = 24 * 3600
DB, NODE = {"policy": "db/orders"}, {"node": "n1"}


def series(name, /, replica="a", **labels):
    pairs = ", ".join(f'{key}="{value}"' for key, value in sorted(labels.items()))
    return f'nodeevictor_{name}{{instance="{replica}", {pairs}}}'


def hold(phase, reason, replica="a"):
    return series("hold_age_seconds", replica, phase=phase, reason=reason, **NODE, **DB)


# Values are in promtool's notation, one a minute from time 0. A bare number lasts for ever.
LEADS, FOLLOWS = series("leader"), series("leader", "b")
GUARDED, VALID = series("policy_guarded", **DB), series("policy_valid", **DB)
READABLE, TIGHT = series("policy_readable", **DB), series("budgets_tightened", **DB)
FAILS_OPEN = series("webhook_fails_open")
EXPIRY = series("certificate_expiry_timestamp_seconds", "b")
HEALTHY = {
    LEADS: 1,
    FOLLOWS: 0,
    series("standing_down"): 0,
    GUARDED: 1,
    VALID: 1,
    READABLE: 1,
    TIGHT: 0,
    FAILS_OPEN: 0,
    series("certificate_expiry_timestamp_seconds"): 300 * DAY,
    EXPIRY: 300 * DAY,
}
COUNTING = "0+60x800"
BLOCKED, COPYING = hold("Blocked", "NoCapacity"), hold("Preparing", "Replicating")
IDLE = series("progress_age_seconds", **NODE, **DB)
AT_RISK = series("deadline_at_risk", **NODE)
BYPASS = series("last_bypass_timestamp_seconds", **DB)
PAUSE = {"scope": "node", "name": "n1"}
PAUSE_END = series("pause_end_timestamp_seconds", **PAUSE)
HELD_UNTIL = series("paused_hold_end_timestamp_seconds", node="n2", **DB)
FORCED = series("last_forced_release_timestamp_seconds", **DB)
UPGRADE = {"upgrade": "january"}
STALLED = series("upgrade_stalled", **UPGRADE)


def phase(name):
    return series("upgrade_phase", phase=name, **UPGRADE)


@dataclass
class Case:
    story: str
    changes: dict
    minute: int
    fires: dict | None = None  # the alert's labels; no other alert may fire


CASES = {
    "NodeevictorDrainStalled": [
        Case("blocked", {BLOCKED: COUNTING}, 6, {**NODE, **DB, "reason": "NoCapacity"}),
        Case("blocked for a moment", {BLOCKED: COUNTING}, 4),
        Case(
            "no progress",
            {hold("Waiting", "MemberDown"): COUNTING, IDLE: COUNTING},
            31,
            {**NODE, **DB, "reason": "MemberDown"},
        ),
        Case("a long copy that advances", {COPYING: COUNTING, IDLE: 20}, 120),
        Case("a cordon that nobody drains", {hold("Waiting", "NeedsRequest"): COUNTING}, 120),
    ],
    "NodeevictorDeadlineAtRisk": [
        Case("late", {AT_RISK: "0 1 1"}, 2, NODE),
        Case("in time", {AT_RISK: 0}, 10),
        Case("one bad estimate", {AT_RISK: "0 1 0"}, 1),
        Case(
            "two leaders overlap for a scrape",
            {AT_RISK: 1, series("deadline_at_risk", "b", **NODE): 1},
            2,
            NODE,
        ),
    ],
    "NodeevictorGuardBypassed": [
        Case(
            "the counter was already 1 at its first scrape",
            {series("bypasses_total"): "_x40 1 1", BYPASS: "_x40 2390 2390"},
            40,
            DB,
        ),
        Case("the replica has gone since", {BYPASS: "_ 50 stale"}, 20, DB),
        Case("a second, much later", {BYPASS: "10x59 3590 3590"}, 61, DB),
        Case("long ago", {BYPASS: 10}, 31),
    ],
    "NodeevictorForcedRelease": [
        Case("before the first scrape of a new replica", {FORCED: "_x40 2390 2390"}, 40, DB),
        Case("the replica has gone since", {FORCED: "_ 50 stale"}, 20, DB),
        Case("long ago", {FORCED: 10}, 31),
    ],
    "NodeevictorUpgradeHalted": [
        Case("halted, which is not also a stall", {phase("Halted"): 1, STALLED: 1}, 20, UPGRADE),
        Case("running", {phase("Halted"): 0, phase("Running"): 1}, 20),
    ],
    "NodeevictorUpgradeStalled": [
        Case("no room", {phase("Waiting"): 1, STALLED: 1, PAUSE_END: DAY}, 15, UPGRADE),
        Case("blockers", {phase("Pending"): 1, STALLED: 1}, 15, UPGRADE),
        Case("room came", {phase("Waiting"): 1, STALLED: "1x9 0x9"}, 16),
        Case("a pause with an end", {phase("Pending"): 1, STALLED: 1, PAUSE_END: DAY}, 60),
    ],
    "NodeevictorDatabaseUnreadable": [
        Case("never read", {READABLE: 0}, 5, DB),
        Case("a short outage", {READABLE: "1 0 0 0 0 1 1"}, 6),
    ],
    "NodeevictorPolicyNotGuarded": [
        Case("the probe fails", {GUARDED: 0}, 5, DB),
        Case("it names no database", {VALID: 0}, 5, DB),
        Case("a new policy", {GUARDED: "0 0 1x9"}, 5),
        Case("observe-only", {GUARDED: 0, series("standing_down"): 1}, 10),
    ],
    "NodeevictorWebhookFailsOpen": [
        Case("it stays open", {FAILS_OPEN: 1}, 45, {}),
        Case("undone between scrapes", {series("last_fail_open_timestamp_seconds"): "_ 55"}, 1, {}),
        Case("undone long ago", {series("last_fail_open_timestamp_seconds"): 0}, 31),
    ],
    "NodeevictorNoLeader": [
        Case("both follow", {LEADS: 0}, 3, {}),
        Case("both are down", {LEADS: "1 stale", FOLLOWS: "0 stale"}, 4, {}),
        Case("a takeover", {LEADS: "1 stale", FOLLOWS: "0 0 1x9"}, 4),
    ],
    "NodeevictorPausedTooLong": [
        Case(
            "four hours, across a takeover",
            {
                series("paused", **PAUSE): "1x100 stale",
                series("paused", "b", **PAUSE): "_x102 1x200",
            },
            240,
            PAUSE,
        ),
        Case("it has an end", {series("paused", **PAUSE): 1, PAUSE_END: DAY}, 300),
        Case("its end is long past", {series("paused", **PAUSE): 1, PAUSE_END: 60}, 242, PAUSE),
        Case("not yet", {series("paused", **PAUSE): 1}, 239),
        Case("resumed", {series("paused", **PAUSE): "1x200 stale"}, 241),
    ],
    "NodeevictorBudgetLeftTight": [
        Case("no drain at all", {TIGHT: 1}, 30, DB),
        Case(
            "a forgotten cordon",
            {TIGHT: 1, hold("Waiting", "NeedsRequest"): f"{DAY // 2}+60x60"},
            30,
            DB,
        ),
        Case(
            "a long pause with an end",
            {TIGHT: 1, hold("Paused", "Paused"): f"{DAY}+60x60", HELD_UNTIL: DAY},
            60,
        ),
        Case("a drain is waiting", {TIGHT: 1, COPYING: COUNTING}, 60),
        Case("a long copy", {TIGHT: 1, series("copy_left_bytes", node="n", **DB): 1}, 60),
        Case("a zone is recovering", {TIGHT: 1, series("zone_open", zone="a", **DB): 1}, 60),
        Case(
            "the budget is the gate", {TIGHT: 1, series("policy_info", gate="Budget", **DB): 1}, 60
        ),
    ],
    "NodeevictorCertificateExpiring": [
        Case("a follower has six days", {EXPIRY: 6 * DAY}, 10, {}),
        Case("eight days", {EXPIRY: 8 * DAY}, 20),
    ],
}


def unit_test(alert, case):
    expected = []
    if case.fires is not None:
        labels = {"alertname": alert, "alertstate": "firing", **RULES[alert]["labels"]} | case.fires
        pairs = ", ".join(f'{key}="{value}"' for key, value in labels.items())
        expected.append({"labels": f"ALERTS{{{pairs}}}", "value": 1})
    return {
        "name": case.story,
        "interval": "1m",
        "input_series": [
            {"series": name, "values": f"{v}+0x{case.minute}" if isinstance(v, int) else v}
            for name, v in (HEALTHY | case.changes).items()
        ],
        "promql_expr_test": [
            {
                "expr": 'ALERTS{alertstate="firing"}',
                "eval_time": f"{case.minute}m",
                "exp_samples": expected,
            }
        ],
    }


@pytest.mark.parametrize("alert", RULES)
def test_an_alert_fires_when_it_should_and_only_then(alert, tmp_path):
    assert {case.fires is None for case in CASES[alert]} == {True, False}
    tests = [unit_test(alert, case) for case in CASES[alert]]
    (tmp_path / "test.yaml").write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": tests}))
    promtool("test", "rules", tmp_path / "test.yaml")


def test_the_rules_are_well_formed():
    promtool("check", "rules", ALERTS)


@pytest.mark.parametrize("alert", RULES)
def test_an_alert_quotes_only_labels_that_it_has(alert):
    quoted = set(re.findall(r"\$labels\.(\w+)", RULES[alert]["annotations"]["description"]))
    assert all(quoted == case.fires.keys() for case in CASES[alert] if case.fires is not None)


def test_every_alert_has_its_section_in_the_runbook():
    page = (ROOT / "docs" / "alerts.md").read_text()
    assert re.findall(r"^## (\w+)$", page, re.MULTILINE) == list(RULES) == list(CASES)
    for alert, rule in RULES.items():
        assert rule["annotations"]["runbook"] == f"docs/alerts.md#{alert.lower()}"
        assert f"(#{alert.lower()}) | {rule['labels']['severity']} |" in page


def test_the_commands_that_alerts_and_runbooks_give_exist():
    texts = [rule["annotations"]["description"] for rule in RULES.values()]
    given = [line for text in texts for line in re.findall(r": nodeevictor (.*)", text)]
    given += re.findall(r"`nodeevictor ([^`]*)`", (ROOT / "docs" / "alerts.md").read_text())
    commands = typer.main.get_command(app).commands
    assert len(given) > len(RULES)
    for name, *words in map(str.split, given):
        flags = {flag for parameter in commands[name].params for flag in parameter.opts}
        assert {word for word in words if word.startswith("-")} <= flags, name
