"""Reads a report from the cluster."""

from collections.abc import Iterable

from nodeevictor.kube.client import Kube
from nodeevictor.kube.objects import NodeDrain
from nodeevictor.kube.resources import NODE_DRAINS
from nodeevictor.telemetry.report.account import Report
from nodeevictor.telemetry.report.building import build_report


async def read_report(kube: Kube, *, now: float) -> Report:
    """List the cluster's NodeDrains, and return the report of the latest upgrade."""
    return report_of(await kube.list_all(NODE_DRAINS.path(), NodeDrain), now=now)


def report_of(drains: Iterable[NodeDrain], *, now: float, since: float | None = None) -> Report:
    """Return the report for these NodeDrains: since a time, or of the latest upgrade."""
    return build_report({each.metadata.name: each.status for each in drains}, now=now, since=since)
