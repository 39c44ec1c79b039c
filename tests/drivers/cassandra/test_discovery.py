"""The policies that `init` prints for Cassandra, and those that are refused."""

import pytest

from nodeevictor.drivers.cassandra.datacenter import DATACENTER_LABEL
from nodeevictor.drivers.cassandra.spec import CassandraSpec
from tests.unit.identity.test_init import Objects


def test_each_datacenter_gets_one_policy_for_all_its_racks():
    objects = Objects()
    for datacenter, rack in ("1a", "1b", "1c", "2a"):
        labels = {DATACENTER_LABEL: f"dc{datacenter}", "rack": rack}
        objects.stateful_set(f"dc{datacenter}-{rack}", labels, image="cassandra")
    assert objects.policies() == {dc: {"cassandra": {"datacenter": dc}} for dc in ("dc1", "dc2")}


def test_plain_racks_behind_one_service_get_one_policy_that_does_not_claim_to_rejoin():
    objects = Objects().stateful_set("backup", {"app": "backup"}, image="cassandra-backup")
    for rack in "abc":
        objects.stateful_set(f"ring-{rack}", {"app": "ring", "rack": rack}, image="cassandra:5.0")
    assert objects.service("ring", {"app": "ring"}).policies() == {
        "ring-a": {"cassandra": {"matchLabels": {"app": "ring"}}},
        "backup": {"workload": {"kind": "StatefulSet", "name": "backup"}},
    }


@pytest.mark.parametrize(
    ("section", "cause"),
    [
        ({}, "exactly one"),
        ({"datacenter": "dc1", "matchLabels": {"a": "b"}}, "exactly one"),
        ({"datacenter": "dc1", "rejoinsWhenEmpty": True}, "is for matchLabels"),
        ({"datacenter": "dc1", "repairedHosts": ["db-0"]}, "repairedHosts"),
    ],
)
def test_a_bad_section_is_refused_with_its_cause(section, cause):
    with pytest.raises(ValueError, match=cause):
        CassandraSpec.model_validate(section)
