"""`release`: says what a node's going would cost, and sets `force-release`."""

from dataclasses import dataclass

from nodeevictor.cli import screen
from nodeevictor.cli.exits import Exit, fail
from nodeevictor.cli.on_call import overview
from nodeevictor.cli.on_call.drain_lines import field
from nodeevictor.cli.published import Fleet, PolicyView, read_fleet
from nodeevictor.cli.screen import BAD, STRONG, WARN, Page
from nodeevictor.cli.session import Session
from nodeevictor.cli.text import counted
from nodeevictor.cluster.signals import read_signs
from nodeevictor.kube import resources
from nodeevictor.model import names
from nodeevictor.model.annotations import read_controls
from nodeevictor.model.holds import Phase
from nodeevictor.model.observation import Health
from nodeevictor.model.snapshot import Storage
from nodeevictor.model.summary import MemberOutline
from nodeevictor.model.units import format_bytes, format_names


@dataclass(frozen=True, slots=True)
class Stake:
    """What one database has on the node."""

    policy: str
    hold: str
    losses: tuple[str, ...]
    risks: tuple[str, ...]
    down: frozenset[str]  # members elsewhere that are not up


async def release(session: Session, own: str | None, node: str, reason: str, *, yes: bool) -> None:
    if read_controls({names.FORCE_RELEASE: reason}).force_release is None:
        fail(f"--reason must say why, and the daemon would ignore {reason!r}", Exit.USAGE)
    fleet = await read_fleet(session, own)
    identity = fleet.node(node).metadata
    node = identity.name
    stakes = _stakes_or_fail(session, fleet, node)
    page_of(node, stakes).show()
    screen.confirm(f"Release {node} with no evidence that its data is safe?", yes=yes)
    if not yes:  # the question may have stood for hours
        fleet = await read_fleet(session, own)
        agreed = {stake.policy: stake.down for stake in stakes}
        for stake in _stakes_or_fail(session, fleet, node):
            if stake.policy not in agreed or stake.down - agreed[stake.policy]:
                fail(f"nothing was changed: the risk to {stake.policy} has grown", Exit.NO)

    # The UID makes it fail on a new node of the same name.
    metadata = {"uid": identity.uid, "annotations": {names.FORCE_RELEASE: reason}}
    await session.kube.patch(resources.NODES.path(name=node), {"metadata": metadata})
    page = Page()
    page.line(f"{node} is annotated. The daemon evicts its members, and records why.")
    for pause in overview.pauses_over(fleet, [node], [stake.policy for stake in stakes]):
        page.line((f"Nothing happens while {pause.subject} is paused:", WARN))
        page.command(pause.resume_command(session.target), indent=2)
    page.line("To take it back, for the members that have not gone yet:")
    undo = "kubectl", "annotate", "node", node, f"{names.FORCE_RELEASE}-"
    page.command(session.target.command(*undo), indent=2)
    page.show()


def _stakes_or_fail(session: Session, fleet: Fleet, node: str) -> list[Stake]:
    fleet.node(node)
    # The annotation would lie in wait, and release some later drain that nobody has judged.
    if fleet.daemon.is_down:
        lift = session.target.command("nodeevictor", "uninstall", "--force")
        fail(f"nothing was changed: {fleet.daemon.problem}; only {lift} works without it", Exit.NO)
    if not fleet.is_marked(node):
        cordon = session.target.command("kubectl", "cordon", node)
        fail(f"nothing was changed: {node} is not being drained; first run {cordon}", Exit.NO)
    stakes = stakes_of(fleet, node)
    if not stakes:
        fail(f"nothing was changed: no guarded member is known to hold {node}", Exit.NO)
    return stakes


def stakes_of(fleet: Fleet, node: str) -> list[Stake]:
    report = fleet.open_drain(node)
    members = (
        [each for each in report.members if each.phase != Phase.RELEASED.value] if report else []
    )
    holds = {
        each.policy: f"{each.reason}: {overview.without_warning(each.message)[0]}"
        for each in reversed(members)
    }
    reboots = read_signs(fleet.nodes[node], fleet.drainers).controls.reboots
    stakes = []
    for key in sorted(holds.keys() | {each.key for each in fleet.tenants.get(node, ())}):
        policy = fleet.policy(key)
        here = policy.members_on(node) if policy else []
        if policy is None or not here:
            pods = format_names(each.pod for each in members if each.policy == key)
            unknown = f"{pods}: what it holds is not known, so assume the only copy"
            stakes.append(Stake(key, holds[key], (unknown,), (), frozenset()))
            continue
        down = frozenset(
            each.pod or each.id
            for each in policy.members
            if each.node != node and each.health in (Health.DOWN, Health.REPLACING)
            if not each.former
        )
        losses = tuple(_loss(each, reboots=reboots) for each in here)
        stakes.append(
            Stake(key, holds.get(key, ""), losses, _risks(fleet, policy, node, down), down)
        )
    return stakes


def _loss(member: MemberOutline, *, reboots: bool) -> str:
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


def _risks(fleet: Fleet, policy: PolicyView, node: str, down: frozenset[str]) -> tuple[str, ...]:
    outline, risks = policy.outline, []
    assert outline is not None  # it has members
    if blindness := outline.failure or outline.blind:
        return (f"the other copies are not known, so this may be the last: {blindness.cause}",)
    if doubt := policy.staleness(fleet.now) or fleet.daemon.problem:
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
    if elsewhere := set(policy.state.progress.open_zones) - zones:
        risks.append(f"zone {format_names(elsewhere)} is open, so two zones would be down at once")
    if outline.spare_faults == 0:
        risks.append("the database says that it cannot survive another failure")
    if outline.unrest:
        risks.append(outline.unrest.cause)
    return tuple(risks)


def page_of(node: str, stakes: list[Stake]) -> Page:
    page = Page()
    page.line((f"This evicts every guarded member of {node}, with no check at all.", BAD))
    for stake in stakes:
        page.gap()
        page.line((stake.policy, STRONG))
        if stake.hold:
            field(page, "Held by", stake.hold)
        for label, texts, style in (("At stake", stake.losses, ""), ("Risk", stake.risks, BAD)):
            for place, text in enumerate(texts):
                field(page, "" if place else label, (text, style))
    page.gap()
    return page
