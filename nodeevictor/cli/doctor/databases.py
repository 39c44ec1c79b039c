"""Checks that each database is guarded and read. Pure."""

from collections.abc import Iterator

from nodeevictor.cli.doctor.findings import FAIL, OK, WARN, Finding, Topic
from nodeevictor.cli.fleet import Fleet, PolicyView, ago
from nodeevictor.cli.onboarding.discovery import discover
from nodeevictor.cli.onboarding.inventory import Inventory
from nodeevictor.cli.session import Target
from nodeevictor.model.progress import Strategy
from nodeevictor.model.snapshot import Storage


def check_readings(fleet: Fleet, target: Target) -> Iterator[Finding]:
    found = Topic.READING.found
    for policy in fleet.policies:
        key, outline, there = policy.key, policy.outline, ("kubectl", "-n", policy.namespace)
        describe = target.command(*there, "describe", "drainpolicy", policy.name)
        valid, healthy = policy.conditions.get("Valid"), policy.conditions.get("Healthy")
        if valid and valid.status == "False":
            yield found(FAIL, f"{key} cannot be acted on: {valid.message}", describe)
        elif stale := policy.staleness(fleet.now):
            yield found(FAIL, f"{key}: {stale}", describe)
        elif outline and (failure := outline.failure or outline.blind):
            yield found(FAIL, f"{key} cannot be read: {failure.cause}", describe)
        elif not (outline and outline.read_at and healthy):
            yield found(FAIL, f"{key} has not been read yet", describe)
        elif healthy.status != "True" and (zone := policy.source.status.get("openZone")):
            message = f"{key} has zone {zone} open, and the others wait: {healthy.message}"
            yield found(WARN, message, target.command("nodeevictor", "status"))
        elif healthy.status != "True":
            message = f"{key} is not healthy, so a drain would wait: {healthy.message}"
            yield found(WARN, message, target.command(*there, "get", "pods", "-o", "wide"))
        else:
            yield found(OK, f"{key} was healthy {ago(outline.read_at, fleet.now)}")
        for warning in outline.warnings if outline else ():
            yield found(WARN, f"{key}: {warning}")


def check_coverage(fleet: Fleet, inventory: Inventory, target: Target) -> Iterator[Finding]:
    found = Topic.DATABASES.found
    for each in discover(inventory):
        if each.guard(fleet.policies):
            continue
        who = f"{each.title} in {each.namespace}"
        if each.namespace == fleet.daemon.namespace:
            yield found(WARN, f"{who} cannot be guarded: that is the daemon's own namespace")
            continue
        risk = ", and its data dies with its nodes" if each.dies_with_node else ""
        yield found(
            FAIL if each.dies_with_node or each.sees_data else WARN,
            f"{who} is not guarded{risk}",
            target.command("nodeevictor", "init", "-n", each.namespace),
        )
    for policy in filter(_has_no_safe_strategy, fleet.policies):
        yield found(
            WARN,
            f"{policy.key} would block a drain: its data does not outlive a node, and nothing "
            "shows a copy. Set strategy: Rebuild if a Ready pod has caught up",
            target.command("kubectl", "-n", policy.namespace, "edit", "drainpolicy", policy.name),
        )


def _has_no_safe_strategy(policy: PolicyView) -> bool:
    outline = policy.outline
    if not (outline and outline.traits and outline.rules) or outline.traits.sees_data:
        return False
    dies = any(m.storage is Storage.LOCAL or m.loses_data_with_pod for m in policy.members)
    return dies and outline.rules.strategy in (None, Strategy.MAINTENANCE)
