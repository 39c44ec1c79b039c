"""`release`: says what could be lost with a node, and sets `force-release` on it."""

from dataclasses import dataclass

from nodeevictor.cli import screen
from nodeevictor.cli.exits import Exit, fail
from nodeevictor.cli.nodes import named_node
from nodeevictor.cli.on_call import overview
from nodeevictor.cli.on_call.annotating import TO_FORCE, annotate
from nodeevictor.cli.on_call.drain_lines import field
from nodeevictor.cli.screen import BAD, STRONG, WARN, Page
from nodeevictor.cli.session import Session
from nodeevictor.cluster.signals import read_signals
from nodeevictor.kube import resources
from nodeevictor.model import names
from nodeevictor.model.annotations import read_annotations
from nodeevictor.model.holds import Phase
from nodeevictor.model.observation import Health
from nodeevictor.model.snapshot import Storage
from nodeevictor.model.summary import MemberSummary
from nodeevictor.model.units import counted, format_bytes, format_names
from nodeevictor.upgrade.live.published import read_published
from nodeevictor.upgrade.published import PublishedPolicy, PublishedState


@dataclass(frozen=True, slots=True)
class DatabaseImpact:
    """What one database would lose, and risk, if the node were released by force."""

    policy: str
    hold: str
    losses: tuple[str, ...]
    risks: tuple[str, ...]
    down: frozenset[str]  # members elsewhere that are not up


async def release(session: Session, own: str | None, node: str, reason: str, *, yes: bool) -> None:
    """Show what is at risk, ask, and annotate the node with `force-release`."""
    if read_annotations({names.FORCE_RELEASE: reason}).force_release is None:
        fail(f"--reason must say why, and the daemon would ignore {reason!r}", Exit.USAGE)
    published = await read_published(session.kube, own)
    identity = named_node(published, node).metadata
    node = identity.name
    impacts = _impacts_or_fail(session, published, node)
    path, changes = resources.NODES.path(name=node), {names.FORCE_RELEASE: reason}
    if not yes:  # nobody should weigh the risk only to be refused
        await annotate(session, path, changes, role=TO_FORCE, dry_run=True)
    page_of(node, impacts).show()
    screen.confirm(f"Release {node} with no evidence that its data is safe?", yes=yes)
    if not yes:  # the question may have stood for hours
        published = await read_published(session.kube, own)
        agreed = {impact.policy: impact.down for impact in impacts}
        for impact in _impacts_or_fail(session, published, node):
            if impact.policy not in agreed or impact.down - agreed[impact.policy]:
                fail(f"nothing was changed: the risk to {impact.policy} has grown", Exit.NO)

    await annotate(session, path, changes, role=TO_FORCE, uid=identity.uid)
    page = Page()
    page.line(f"{node} is annotated. The daemon evicts its members, and records who and why.")
    for pause in overview.pauses_over(published, [node], [impact.policy for impact in impacts]):
        page.line((f"Nothing happens while {pause.subject} is paused{pause.details}", WARN))
        if command := pause.resume_command(session.target):
            page.command(command, indent=2)
    page.line("To take it back, for the members that have not gone yet:")
    undo = "kubectl", "annotate", "node", node, f"{names.FORCE_RELEASE}-"
    page.command(session.target.command(*undo), indent=2)
    page.show()


def _impacts_or_fail(
    session: Session, published: PublishedState, node: str
) -> list[DatabaseImpact]:
    named_node(published, node)
    # The annotation would lie in wait, and release some later drain that nobody has judged.
    if published.daemon.is_down:
        lift = session.target.command("nodeevictor", "uninstall", "--force")
        fail(
            f"nothing was changed: {published.daemon.problem}; only {lift} works without it",
            Exit.NO,
        )
    if not published.is_marked(node):
        cordon = session.target.command("kubectl", "cordon", node)
        fail(f"nothing was changed: {node} is not being drained; first run {cordon}", Exit.NO)
    impacts = impacts_of(published, node)
    if not impacts:
        fail(f"nothing was changed: no guarded member is known to hold {node}", Exit.NO)
    return impacts


def impacts_of(published: PublishedState, node: str) -> list[DatabaseImpact]:
    """Return what a forced release of the node would do to each database on it."""
    report = published.open_drain(node)
    members = (
        [each for each in report.members if each.phase != Phase.RELEASED.value] if report else []
    )
    holds = {
        each.policy: f"{each.reason}: {overview.without_warning(each.message)[0]}"
        for each in reversed(members)
    }
    reboots = read_signals(published.nodes[node], published.drainers).annotations.reboots
    impacts = []
    for key in sorted(
        holds.keys() | {each.key for each in published.policies_by_node.get(node, ())}
    ):
        policy = published.policy(key)
        here = policy.members_on(node) if policy else []
        if policy is None or not here:
            pods = format_names(each.pod for each in members if each.policy == key)
            unknown = f"{pods}: what it holds is not known, so assume the only copy"
            impacts.append(DatabaseImpact(key, holds[key], (unknown,), (), frozenset()))
            continue
        down = frozenset(
            each.pod or each.id
            for each in policy.members
            if each.node != node and each.health in (Health.DOWN, Health.REPLACING)
            if not each.scaled_down
        )
        losses = tuple(_loss(each, reboots=reboots) for each in here)
        impacts.append(
            DatabaseImpact(
                key, holds.get(key, ""), losses, _risks(published, policy, node, down), down
            )
        )
    return impacts


def _loss(member: MemberSummary, *, reboots: bool) -> str:
    data = f"its {format_bytes(member.data_bytes)}" if member.data_bytes else "its data"
    if member.loses_data_with_pod or member.storage is Storage.EPHEMERAL:
        fate = f"{data} is lost with the pod"
    elif member.storage is Storage.LOCAL:
        fate = f"{data} on a local disk is lost "
        fate += "unless the node does come back" if reboots else "once the node is replaced"
    elif member.storage is Storage.NETWORK:
        fate = "it goes down, and its data stays on a network volume"
    else:
        fate = "it goes down, and holds no data"
    return f"{member.pod}{', the leader' if member.leader else ''}: {fate}"


def _risks(
    published: PublishedState, policy: PublishedPolicy, node: str, down: frozenset[str]
) -> tuple[str, ...]:
    summary, risks = policy.summary, []
    assert summary is not None  # it has members
    if blindness := summary.blocker or summary.not_synced:
        return (f"the other copies are not known, so this may be the last: {blindness.cause}",)
    if doubt := policy.staleness(published.now) or published.daemon.problem:
        risks.append(f"these figures may be wrong by now: {doubt}")
    others = [each for each in policy.members if each.node != node and each.health is Health.UP]
    if not others:
        risks.append("no other member is up, so this may be the last copy")
    else:
        up = counted(len(others), "other member is", "other members are")
        risks.append(f"nothing proves another copy of this data, though {up} up")
    if down:
        risks.append(f"not up either: {format_names(down)}")
    zones = {each.zone for each in policy.members_on(node)}
    if elsewhere := set(policy.state.drain_state.open_zones) - zones:
        risks.append(
            f"zone {format_names(elsewhere)} is being drained, so two zones would be down at once"
        )
    if summary.spare_faults == 0:
        risks.append("the database says that it cannot survive another failure")
    if summary.degraded:
        risks.append(summary.degraded.cause)
    return tuple(risks)


def page_of(node: str, impacts: list[DatabaseImpact]) -> Page:
    """Return the warning that `release` shows before it asks."""
    page = Page()
    page.line((f"This evicts every guarded member of {node}, with no check at all.", BAD))
    for impact in impacts:
        page.gap()
        page.line((impact.policy, STRONG))
        if impact.hold:
            field(page, "Held by", impact.hold)
        for label, texts, style in (("At stake", impact.losses, ""), ("Risk", impact.risks, BAD)):
            for place, text in enumerate(texts):
                field(page, "" if place else label, (text, style))
    page.gap()
    return page
