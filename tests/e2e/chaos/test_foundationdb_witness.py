"""The verdict of `rehearse --chaos` on an eviction of a FoundationDB pod."""

import time
from types import SimpleNamespace

import msgspec
import pytest

from nodeevictor.lab.foundationdb.layout import GROUP_LABEL, Layout
from nodeevictor.lab.foundationdb.operator.resource import Group
from nodeevictor.lab.objects import Object
from nodeevictor.lab.rehearsal.chaos.foundationdb import FoundationDBWitness
from nodeevictor.lab.rehearsal.chaos.witness import Death

GROUPS = {
    "storage-a": Group("storage-a", "storage", fault_domain="a"),
    "log-a": Group("log-a", "log", fault_domain="a"),
    "log-b": Group("log-b", "log", fault_domain="b"),
    "stateless-a": Group("stateless-a", "stateless", fault_domain="a"),
    "emptied-a": Group("emptied-a", "storage", fault_domain="a", exclusion_timestamp="then"),
}


def pod(group):
    metadata = {"name": group, "uid": group, "labels": {GROUP_LABEL: group}}
    return msgspec.convert({"metadata": metadata, "spec": {"nodeName": "node"}}, Object)


@pytest.mark.parametrize(
    ("evicted", "volumes", "down", "dead", "violation"),
    [
        ("storage-a", "zonal", "a", None, None),
        ("storage-a", "zonal", "ab", None, "while zone b was down"),
        ("stateless-a", "zonal", "b", None, None),
        ("storage-a", "zonal", "ab", ("log-b", 60), "60 s after log-b died"),
        ("storage-a", "zonal", "ab", ("log-b", 5), None),
        ("storage-a", "zonal", "a", ("log-a", 60), None),
        ("storage-a", "local", "a", None, "before it was empty"),
        ("emptied-a", "local", "", None, None),
    ],
)
def test_an_eviction_is_judged_by_the_other_zones(evicted, volumes, down, dead, violation):
    layouts = [Layout(storage_class=volumes)]
    witness = FoundationDBWitness(
        SimpleNamespace(layouts=layouts, groups=lambda: GROUPS, zones_down=set(down))
    )
    if dead:
        witness.deaths.append(Death(pod(dead[0]), time.time() - dead[1]))
    witness.pod_changed(pod(evicted), None)
    assert [violation in each for each in witness.violations] == ([True] if violation else [])
