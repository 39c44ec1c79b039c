"""Reads the NodeDrains and NodeUpgrades that `report` was asked about."""

from dataclasses import dataclass

from msgspec.structs import replace

from nodeevictor.cli.nodes import select
from nodeevictor.cli.session import Session
from nodeevictor.cli.text import sentence
from nodeevictor.kube.objects import NodeDrain, NodeUpgrade
from nodeevictor.kube.resources import NODE_DRAINS
from nodeevictor.model.units import format_names
from nodeevictor.telemetry.report.account import Report
from nodeevictor.telemetry.report.building import held_by
from nodeevictor.telemetry.report.reading import report_of
from nodeevictor.telemetry.report.upgrades import summary_of
from nodeevictor.upgrade.live.published import read_policies, read_upgrades


@dataclass(frozen=True, slots=True)
class Sources:
    """What a report is made from, and a sentence for each thing that had to be left out."""

    drains: list[NodeDrain]
    upgrades: list[NodeUpgrade]
    notes: list[str]

    def report(self, *, now: float, since: float | None) -> Report:
        """Return the report since a time, or of the latest upgrade."""
        found = report_of(self.drains, self.upgrades, now=now, since=since)
        return replace(found, notes=self.notes)


async def read_sources(session: Session, selector: str | None, namespace: str | None) -> Sources:
    """Return the records of the nodes that match the selector, and of one namespace or of all."""
    drains = await session.list(NODE_DRAINS, NodeDrain)
    upgrades, problem = await read_upgrades(session.kube)
    notes = [sentence(problem)] if problem else []
    if namespace:
        drains = [each for each in drains if held_by(each.status, namespace)]
        if not drains:  # which raises if there is no such namespace
            await read_policies(session.kube, namespace)
    if selector:
        selection = await select(session, selector, upgrades)
        gone = {each.metadata.name for each in drains if each.status.get("nodeGoneAt")}
        if unknown := gone - selection.nodes:
            notes.append(f"Left out, because their labels went with them: {format_names(unknown)}")
        else:
            selection.require(selector)
        drains = [each for each in drains if each.metadata.name in selection.nodes]
        upgrades = [each for each in upgrades if each.name in selection.upgrades]
    wanted = [each.source for each in upgrades if summary_of(each.source).concerns(namespace)]
    return Sources(drains, wanted, notes)
