"""`approve`, and the lifting of a halt: the two ways in which a person lets an upgrade go on."""

from nodeevictor.cli import screen
from nodeevictor.cli.exits import Exit, fail
from nodeevictor.cli.on_call.annotating import TO_PAUSE, annotate
from nodeevictor.cli.on_call.drain_lines import field
from nodeevictor.cli.screen import BAD, WARN, Page
from nodeevictor.cli.session import Session
from nodeevictor.cli.text import sentence
from nodeevictor.cluster.upgrades import NodeUpgrade
from nodeevictor.kube import objects
from nodeevictor.kube.resources import NODE_UPGRADES
from nodeevictor.model import names
from nodeevictor.model.node_upgrade import Halt
from nodeevictor.model.schema import nearest
from nodeevictor.model.units import counted

# The second is how `kubectl get -o name` prints it.
_PREFIXES = ("upgrade", f"nodeupgrade.{names.GROUP}", "nodeupgrade", "nodeupgrades")


def upgrade_name(argument: str) -> str | None:
    """Return the NAME in `upgrade/NAME`, or None if the argument is of another form."""
    kind, slash, name = argument.partition("/")
    return name if slash and kind.lower() in _PREFIXES else None


async def named_upgrade(session: Session, name: str) -> NodeUpgrade:
    """Return the NodeUpgrade of this name, or end the command if there is none."""
    found = {e.metadata.name: e for e in await session.list(NODE_UPGRADES, objects.NodeUpgrade)}
    if name not in found:
        hint = f"; the nearest is {nearest(name, list(found))}" if found else ""
        fail(f"there is no NodeUpgrade {name}{hint}", Exit.USAGE)
    return NodeUpgrade.of(found[name])


async def approve(session: Session, argument: str, *, early: bool) -> None:
    """Approve an upgrade's canary. Unless `early`, the canary's nodes must be done."""
    upgrade = await named_upgrade(session, upgrade_name(argument) or argument)
    name, spec, status, page = upgrade.name, upgrade.spec, upgrade.status, Page()
    if spec is None or status is None:
        fail(f"nothing was changed: {name} cannot be read: {upgrade.problem}", Exit.NO)
    if not (spec.canary and spec.canary.approve):
        fail(f"nothing was changed: {name} has no canary.approve, so it needs no approval", Exit.NO)
    if upgrade.is_approved:
        page.line(f"The upgrade {name} was already approved.")
        page.show()
        return
    left = sum(bool(node.canary) and node.step != "Done" for node in status.nodes)
    if not early and (left or status.started_at is None):
        why = f"has {counted(left, 'node')} to go" if left else "has not begun"
        fail(
            f"nothing was changed: the canary of {name} {why}. To approve it unseen, pass --early",
            Exit.NO,
        )
    await _annotate(session, upgrade, names.APPROVED, upgrade.uid)
    page.line(f"The upgrade {name} is approved. The rest follows once the canary has soaked.")
    if status.phase in ("Paused", "Halted"):
        page.line((sentence(f"it is still {status.phase.lower()}: {status.message}"), WARN))
    page.show()


async def lift_halt(session: Session, upgrade: NodeUpgrade, halt: Halt, *, yes: bool) -> None:
    """Show why an upgrade halted, ask, and resume it. A later halt has another ID, and stays."""
    page = Page()
    page.line((f"The upgrade {upgrade.name} halted at {halt.time}: {halt.reason}", BAD))
    field(page, "Why", halt.message)
    page.show()
    screen.confirm(f"Are its databases sound, so that {upgrade.name} may go on?", yes=yes)
    await _annotate(session, upgrade, names.RESUME, halt.id)
    page.line(f"The halt of {upgrade.name} is lifted.")
    page.show()


async def _annotate(session: Session, upgrade: NodeUpgrade, key: str, value: str) -> None:
    path = NODE_UPGRADES.path(name=upgrade.name)
    await annotate(session, path, {key: value}, role=TO_PAUSE, uid=upgrade.uid)
