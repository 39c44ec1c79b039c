"""The pods for which the API server calls the webhook."""

import re

import msgspec
import pytest
from msgspec.structs import replace

from nodeevictor.daemon.policy.config import parse_policy
from nodeevictor.daemon.webhook.pod_names import pod_names
from nodeevictor.drivers.common.contract import DriverContext
from nodeevictor.kube.objects import Pod
from tests.unit.test_admission import clock, pod, policy

BY_LABEL = {"selector": {"matchLabels": {"app": "db"}}}
LONG = "d" * 50


def is_called(name, workload, cached=(), others=()):
    context = DriverContext(None, "ns", clock, tuple)
    config = parse_policy({"workload": workload}, context, last_target={}, mid_drain=False)
    view = replace(policy(None), config=config, pod_selector=config.fallback_selectors[0])
    view = replace(view, cached_pods={each.metadata.name: each for each in cached})
    names = pod_names([view], {"ns": others})
    is_excluded = "ns" in names.excluded and re.search(names.excluded["ns"], name)
    return bool(re.search(names.included["ns"], name)) and not is_excluded


@pytest.mark.parametrize(
    ("kind", "owner", "members", "strangers"),
    [
        ("StatefulSet", "s", ["s-0", "s-120"], ["s-exporter-0", "s-0-backup", "as-0", "s-1-0"]),
        ("StatefulSet", "s.a", ["s.a-0"], ["sxa-0"]),
        (
            "Deployment",
            "w",
            ["w-7d9f8b6c5-x2x4z"],
            ["w-api-7d9f8b6c5-x2x4z", "w-agent-x2x4z", "w-0"],
        ),
        ("Deployment", LONG, [f"{LONG}-7d9f8b6x2x4z"], ["d-0"]),  # Kubernetes cuts the hash short
    ],
)
def test_a_named_workload_is_told_from_its_neighbours(kind, owner, members, strangers):
    workload = {"kind": kind, "name": owner}
    assert [name for name in members + strangers if is_called(name, workload)] == members


def test_a_member_with_no_controller_is_matched_by_its_own_name():
    loose = msgspec.convert({"metadata": {"name": "s-copy"}}, Pod)
    assert is_called("s-copy", {"kind": "StatefulSet", "name": "s"}, cached=[loose])


def test_beside_a_selector_only_a_known_other_workload_is_left_out():
    web = pod("web-0", owner=("StatefulSet", "web", ""), labels={"app": "web"})
    idle = pod("idle-0", owner=("StatefulSet", "idle", ""), labels={"app": "db"})
    names = ["web-3", "idle-0", "new-0", "web-x"]
    assert [n for n in names if not is_called(n, BY_LABEL, others=[web, idle])] == ["web-3"]
    # An operator may give a pod the database's labels after it was made.
    relabelled = pod("web-1", owner=("StatefulSet", "web", ""), labels={"app": "db"})
    assert is_called("web-3", BY_LABEL, cached=[relabelled], others=[web])
