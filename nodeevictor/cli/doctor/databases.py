"""Checks that each database is guarded and read, and that its volumes are understood. Pure."""

from collections.abc import Iterator

from nodeevictor.cli.doctor.findings import FAIL, OK, WARN, Finding, Topic
from nodeevictor.cli.fleet import Fleet, PolicyView, ago
from nodeevictor.cli.onboarding.discovery import discover
from nodeevictor.cli.onboarding.inventory import Inventory
from nodeevictor.cli.session import Target
from nodeevictor.daemon.disks.storage import classify
from nodeevictor.kube.objects import Volume
from nodeevictor.model.progress import Strategy
from nodeevictor.model.snapshot import Storage
from nodeevictor.model.units import format_names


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


def check_volumes(fleet: Fleet, inventory: Inventory, target: Target) -> Iterator[Finding]:
    for policy in fleet.policies:
        unknown = {
            claim: volume
            for pod in inventory.pods
            if policy.guards(pod)
            for claim, volume in inventory.claims_of(pod)
            if volume and _is_unknown(volume)
        }
        if unknown:
            yield Topic.VOLUMES.found(
                WARN,
                f"{policy.key}: nothing shows that the volume of {format_names(unknown)} can "
                "move to another node, so it counts as a local disk",
                target.command("kubectl", "describe", "pv", unknown[min(unknown)].metadata.name),
            )


def _is_unknown(volume: Volume) -> bool:
    """Local only by default: it neither says so, nor is tied to a node."""
    spec = volume.spec
    required = spec.node_affinity.required if spec.node_affinity else None
    is_pinned = any(
        each.key.rpartition("/")[2] in ("hostname", "node", "nodename", "metadata.name")
        for term in (required.node_selector_terms if required else ())
        for each in (*term.match_expressions, *term.match_fields)
    )
    is_declared = spec.local is not None or spec.host_path is not None
    return classify(spec) is Storage.LOCAL and not (is_declared or is_pinned)
