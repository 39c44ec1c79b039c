"""Reads a report from the cluster."""

from collections.abc import Iterable

from msgspec.structs import replace

from nodeevictor.kube.client import Kube
from nodeevictor.kube.objects import NodeDrain, NodeUpgrade
from nodeevictor.kube.resources import NODE_DRAINS, NODE_UPGRADES
from nodeevictor.model.units import parse_instant
from nodeevictor.telemetry.report.account import Report
from nodeevictor.telemetry.report.building import build_report
from nodeevictor.telemetry.report.upgrades import account_of


async def read_report(kube: Kube, *, now: float) -> Report:
    """List the cluster's NodeDrains and NodeUpgrades, and return the report of the latest."""
    drains = await kube.list_all(NODE_DRAINS.path(), NodeDrain)
    return report_of(drains, await kube.list_all(NODE_UPGRADES.path(), NodeUpgrade), now=now)


def report_of(
    drains: Iterable[NodeDrain],
    upgrades: Iterable[NodeUpgrade],
    *,
    now: float,
    since: float | None = None,
) -> Report:
    """Return the report since a time, or else of the latest drains and of every NodeUpgrade."""
    newest_first = sorted(upgrades, key=lambda each: each.metadata.creation_timestamp, reverse=True)
    accounts = [
        each
        for each in map(account_of, newest_first)
        if since is None or each.ended_at is None or parse_instant(each.ended_at) >= since
    ]
    report = build_report({e.metadata.name: e.status for e in drains}, now=now, since=since)
    return replace(report, upgrades=accounts)
