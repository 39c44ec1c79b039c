"""Checks that the daemon can run a NodeUpgrade, and that none is waiting for a person."""

from collections.abc import Iterator, Sequence

from nodeevictor.cli.doctor.findings import FAIL, OK, SKIP, WARN, Finding, Topic
from nodeevictor.cli.on_call.overview import Upgrade
from nodeevictor.cli.on_call.upgrade_lines import upgrade_of
from nodeevictor.cli.session import Session
from nodeevictor.cluster.permissions import UPGRADE_PERMISSIONS, missing_permissions
from nodeevictor.cluster.upgrades import NodeUpgrade
from nodeevictor.kube import objects, resources
from nodeevictor.kube.errors import ApiError
from nodeevictor.upgrade.errors import MissingCrdError
from nodeevictor.upgrade.published import PublishedState

_found = Topic.UPGRADES.found


async def check(session: Session, published: PublishedState) -> list[Finding]:
    """Return findings on the CRD, on the daemon's rights, and on each unfinished upgrade.

    Drains need none of this, so it is a failure only while an upgrade depends on it.
    """
    target = session.target
    try:
        found = await session.list(resources.NODE_UPGRADES, objects.NodeUpgrade)
    except MissingCrdError as error:
        install = f"nodeevictor crds | {target.command('kubectl', 'apply', '-f', '-')}"
        return [_found(WARN, f"{error}, so no upgrade can be made", install)]
    except ApiError as error:
        if error.code != 403:
            raise
        return [_found(SKIP, "you may not list nodeupgrades")]
    upgrades = (upgrade_of(NodeUpgrade.of(each), target) for each in found)
    unfinished = [each for each in upgrades if not each.has_succeeded]
    rights = await _rights(session, published.daemon.note("user"), is_needed=bool(unfinished))
    findings = [*rights, *_waiting(unfinished)]
    return findings or [_found(OK, "the CRD is installed, and no upgrade waits for a person")]


async def _rights(session: Session, user: str, *, is_needed: bool) -> list[Finding]:
    """Return a finding if the daemon lacks a right. The check `rights` says if none is reviewed."""
    if not user.startswith("system:serviceaccount:"):
        return []
    try:
        missing = await missing_permissions(session.kube, "", UPGRADE_PERMISSIONS, user)
    except ApiError as error:
        if error.code != 403:
            raise
        return []
    lacks = f"{user} may not {', '.join(map(str, missing))}"
    message = f"{lacks}, so no upgrade can run. Apply this release's roles"
    return [_found(FAIL if is_needed else WARN, message)] if missing else []


def _waiting(upgrades: Sequence[Upgrade]) -> Iterator[Finding]:
    for upgrade in upgrades:
        if upgrade.needs_a_person:
            command = upgrade.next.command if upgrade.next else None
            yield _found(WARN, f"{upgrade.name} is {upgrade.state}. {upgrade.message}", command)
