"""The gauges of a NodeUpgrade, from statuses made by hand."""

import msgspec
import pytest

from nodeevictor.cluster.upgrades import NodeUpgrade
from nodeevictor.daemon.controllers.node_drain.metric_values import upgrade_figures
from nodeevictor.kube import objects
from nodeevictor.telemetry.gauges import MetricValues, cluster_gauges


def gauges_of(**status):
    body = {"metadata": {"name": "may"}, "spec": {"nodes": {}}, "status": status}
    figures = upgrade_figures(NodeUpgrade.of(msgspec.convert(body, objects.NodeUpgrade)))
    return {
        sample.labels.get("phase") or sample.name.removeprefix("nodeevictor_upgrade_"): sample.value
        for family in cluster_gauges(MetricValues(upgrades=[figures]))
        for sample in family.samples
        if sample.labels.get("upgrade") == "may"
    }


def condition(kind, status):
    said = {"reason": "Room", "message": "", "lastTransitionTime": "2030-01-01T00:00:00Z"}
    return {"type": kind, "status": status, "observedGeneration": 1, **said}


def test_a_running_upgrade_shows_its_progress():
    assert gauges_of(
        phase="Running", nodesDone=0, nodesTotal=6, bytesLeft=70, estimate="1970-01-01T01:00:00Z"
    ) == {
        "Running": 1,
        "stalled": 0,
        "nodes": 6,
        "nodes_done": 0,
        "left_bytes": 70,
        "estimate_timestamp_seconds": 3600,
    }


@pytest.mark.parametrize("status", [{}, {"estimate": "soon"}])
def test_what_is_not_known_is_absent(status):
    assert gauges_of(**status) == {"Pending": 1, "stalled": 0}


@pytest.mark.parametrize(
    ("kind", "status", "stalled"),
    [("Stalled", "True", 1), ("Stalled", "False", 0), ("Progressing", "True", 0)],
)
def test_only_its_condition_makes_an_upgrade_stalled(kind, status, stalled):
    assert gauges_of(conditions=[condition(kind, status)])["stalled"] == stalled


def test_an_upgrade_whose_status_cannot_be_read_is_stalled():
    assert gauges_of(phase="Rewinding") == {"stalled": 1}
