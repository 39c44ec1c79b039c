"""Checks that each database is guarded and read. Pure."""

from collections.abc import Iterator, Sequence

from nodeevictor.cli.advice import GUARD_THE_DATA
from nodeevictor.cli.doctor.findings import FAIL, OK, WARN, Finding, Topic
from nodeevictor.cli.onboarding.discovery import Found, discover
from nodeevictor.cli.onboarding.evidence import Evidence
from nodeevictor.cli.onboarding.inventory import Inventory
from nodeevictor.cli.session import Target
from nodeevictor.model import names
from nodeevictor.model.drain_state import Strategy
from nodeevictor.model.snapshot import Storage
from nodeevictor.model.units import ago, format_names
from nodeevictor.upgrade.published import PublishedPolicy, PublishedState
from nodeevictor.upgrade.unguarded import find_unguarded


def check_readings(published: PublishedState, target: Target) -> Iterator[Finding]:
    """Yield findings on whether each policy's database can be read, and is healthy."""
    found = Topic.READING.found
    for policy in published.policies:
        key, summary, there = policy.key, policy.summary, ("kubectl", "-n", policy.namespace)
        describe = target.command(*there, "describe", "drainpolicy", policy.name)
        valid, healthy = policy.conditions.get("Valid"), policy.conditions.get("Healthy")
        if valid and valid.status == "False":
            yield found(FAIL, f"{key} cannot be acted on: {valid.message}", describe)
        elif stale := policy.staleness(published.now):
            yield found(FAIL, f"{key}: {stale}", describe)
        elif summary and (failure := summary.blocker or summary.not_synced):
            yield found(FAIL, f"{key} cannot be read: {failure.cause}", describe)
        elif not (summary and summary.read_at and healthy):
            yield found(FAIL, f"{key} has not been read yet", describe)
        elif healthy.status != "True" and (zone := policy.source.status.get("openZone")):
            message = f"{key} is draining zone {zone}, and the other zones wait: {healthy.message}"
            yield found(WARN, message, target.command("nodeevictor", "status"))
        elif healthy.status != "True":
            message = f"{key} is not healthy, so a drain would wait: {healthy.message}"
            yield found(WARN, message, target.command(*there, "get", "pods", "-o", "wide"))
        else:
            yield found(OK, f"{key} was healthy {ago(summary.read_at, published.now)}")
        for warning in summary.warnings if summary else ():
            yield found(WARN, f"{key}: {warning}")


def check_coverage(
    published: PublishedState, inventory: Inventory, evidence: Evidence, target: Target
) -> Iterator[Finding]:
    """Yield a finding for each database or local claim that no single policy guards whole."""
    found = Topic.DATABASES.found
    bare = find_unguarded(inventory, published.policies, published.nodes.values())
    for each in discover(inventory, evidence):
        who, guards = f"{each.title} in {each.namespace}", each.guards(published.policies)
        init = target.command("nodeevictor", "init", "-n", each.namespace)
        if each.is_split_by(guards):
            yield found(FAIL, f"{who} {_splitting(each, guards)}", init)
        elif not guards:
            claims = {(each.namespace, c) for pod in each.pods for c, _ in inventory.claims_of(pod)}
            bare = [claim for claim in bare if (claim.namespace, claim.name) not in claims]
            yield _unguarded(
                each, who, None if each.namespace == published.daemon.namespace else init
            )
    for claim in bare:
        yield found(FAIL, f"{claim.description}. {GUARD_THE_DATA}")
    for policy in filter(_has_no_safe_strategy, published.policies):
        yield found(
            WARN,
            f"{policy.key} would block a drain: its data does not outlive a node, and nothing "
            "shows a copy. Set strategy: Rebuild if a Ready pod has caught up",
            target.command("kubectl", "-n", policy.namespace, "edit", "drainpolicy", policy.name),
        )


def _unguarded(database: Found, who: str, init: str | None) -> Finding:
    """With no `init` to run, it is in the daemon's own namespace."""
    message = f"{who} is not guarded"
    if database.dies_with_node:
        pods = format_names(pod.metadata.name for pod in database.pods)
        message += f", and the data of {pods} dies with its node"
    if init is None:
        message += ": move it out of the daemon's own namespace, which is never guarded"
    elif database.dies_with_node and not database.sees_data:
        message += f". If it may be lost, annotate the pods or claims with {names.DISPOSABLE}=true"
    is_grave = database.dies_with_node or (database.sees_data and init is not None)
    return Topic.DATABASES.found(FAIL if is_grave else WARN, message, init)


def _splitting(database: Found, guards: Sequence[PublishedPolicy]) -> str:
    ties = f", sharing {' and '.join(database.ties)}" if database.ties else ""
    policies = format_names(policy.name for policy in guards)
    fault = f"the DrainPolicy {policies} guards only a part"
    if len(guards) > 1:
        fault = f"the DrainPolicies {policies} split it, and none counts all its copies"
    return f"{'seem' if database.ties else 'seems'} to be one database{ties}, but {fault}"


def _has_no_safe_strategy(policy: PublishedPolicy) -> bool:
    summary = policy.summary
    if not (summary and summary.traits and summary.rules) or summary.traits.sees_data:
        return False
    dies = any(m.storage is Storage.LOCAL or m.loses_data_with_pod for m in policy.members)
    return dies and summary.rules.strategy in (None, Strategy.MAINTENANCE)
