"""The policies that `init` prints for etcd."""

from tests.unit.identity.test_init import Objects

IMAGE = "registry.example/coreos/etcd:v3.5.21"


def test_each_cluster_gets_a_policy_that_does_not_claim_to_rejoin():
    objects = Objects()
    for name in ("main", "events"):
        objects.stateful_set(name, {"app": name, "tier": "etcd"}, image=IMAGE)
    policies = objects.service("metrics", {"tier": "etcd"}).policies()
    assert {name: list(spec["etcd"]) for name, spec in policies.items()} == {
        "main": ["matchLabels"],
        "events": ["matchLabels"],
    }
    assert policies["main"]["etcd"]["matchLabels"]["app"] == "main"


def test_another_image_and_an_etcd_with_no_disk_are_not_taken():
    objects = Objects().stateful_set("backup", {"app": "backup"}, image="etcd-backup")
    policies = objects.stateful_set("cache", {"app": "cache"}, image=IMAGE, data=False).policies()
    assert policies == {"backup": {"workload": {"kind": "StatefulSet", "name": "backup"}}}
