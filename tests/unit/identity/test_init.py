"""The policies that `init` prints for the objects of a namespace."""

import msgspec

from nodeevictor.cli.onboarding.discovery import discover
from nodeevictor.cli.onboarding.evidence import Evidence
from nodeevictor.cli.onboarding.inventory import Inventory
from nodeevictor.cli.onboarding.proposals import propose
from nodeevictor.cluster.durability import Catalog
from nodeevictor.drivers.common.kinship import PodImage, Service, WorkloadImage
from nodeevictor.drivers.patroni.strangers import PodSigns
from nodeevictor.kube.objects import Node, StorageClass, Volume
from nodeevictor.kube.workloads import Workload
from nodeevictor.lab import workloads
from nodeevictor.upgrade.unguarded import find_unguarded
from nodeevictor.upgrade.volumes import ListedClaim, ListedPod
from tests.unit.plan.fleets import policy

PATRONI = {"application": "patroni", "cluster-name": "pg"}
DISPOSABLE = {"nodeevictor.io/disposable": "true"}


class Objects:
    def __init__(self):
        self.sets, self.pods, self.services, self.claims = [], [], [], {}
        self.class_annotations = {}

    def stateful_set(self, name, labels, *, image="db", owner=None, roles=("", ""), data=True):
        """With a pod for each of the `roles`."""
        storage = "local" if data else None
        options = {"storage_class": storage, "labels": labels, "container": {"image": image}}
        made = workloads.stateful_set(name, "db", len(roles), **options)
        if owner:
            made["metadata"]["ownerReferences"] = [controller("Cluster", owner)]
        self.sets.append(made)
        for n, role in enumerate(roles):
            spec = made["spec"]["template"]["spec"] | {"nodeName": "n1"}
            if data:
                spec["volumes"] = [self.claim(f"data-{name}-{n}")]
            meta = {"name": f"{name}-{n}", "namespace": "db", "labels": labels | {"role": role}}
            meta["ownerReferences"] = [controller("StatefulSet", name)]
            self.pods.append({"metadata": meta, "spec": spec})
        return self

    def claim(self, name, **metadata):
        self.claims[name] = {"metadata": {"name": name, "namespace": "db", **metadata}}
        return {"name": "data", "persistentVolumeClaim": {"claimName": name}}

    def service(self, name, selector):
        meta = {"name": name, "namespace": "db"}
        self.services.append({"metadata": meta, "spec": {"selector": selector}})
        return self

    def inventory(self):
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n1"]}]}
        spec = {"local": {}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}
        spec["storageClassName"] = "local"
        classes = [{"metadata": {"name": "local", "annotations": self.class_annotations}}]
        volume = msgspec.convert({"metadata": {"name": "pv"}, "spec": spec}, Volume)
        return Inventory(
            pods=msgspec.convert(self.pods, list[ListedPod]),
            stateful_sets=msgspec.convert(self.sets, list[Workload]),
            catalog=Catalog.of(msgspec.convert(classes, list[StorageClass]), (), ()),
            volumes={("db", name): volume for name in self.claims},
            claims={("db", n): msgspec.convert(c, ListedClaim) for n, c in self.claims.items()},
        )

    def policies(self, leaders=()):
        evidence = Evidence(
            services=msgspec.convert(self.services, list[Service]),
            stateful_sets=msgspec.convert(self.sets, list[WorkloadImage]),
            pods=msgspec.convert(self.pods, list[PodImage]),
            extras=msgspec.convert(self.pods, list[PodSigns]),
            leaders={("db", name) for name in leaders},
        )
        proposals, _ = propose(discover(self.inventory(), evidence), [], "system")
        return {each.manifest["metadata"]["name"]: each.manifest["spec"] for each in proposals}

    def unguarded(self, node="n1", policies=()):
        nodes = [msgspec.convert({"metadata": {"name": node}}, Node)]
        return {each.name: each.pods for each in find_unguarded(self.inventory(), policies, nodes)}


def controller(kind, name):
    return {"kind": kind, "name": name, "controller": True}


def test_each_citus_group_gets_a_policy_and_a_pooler_gets_none():
    objects = Objects().stateful_set("pooler", {"cluster-name": "pg"}, data=False)
    for group in "01":
        objects.stateful_set(f"pg-{group}", PATRONI | {"citus-group": group})
    labels = [{"cluster-name": "pg", "citus-group": group} for group in "01"]
    assert objects.policies() == {
        f"pg-{n}": {"patroni": {"cluster": "pg", "matchLabels": labels[n]}} for n in (0, 1)
    }


def test_two_patroni_clusters_under_one_label_are_told_apart_by_their_leaders():
    def two(roles):
        objects = Objects().stateful_set("x", PATRONI | {"team": "x"}, roles=roles)
        return objects.stateful_set("y", PATRONI | {"team": "y"}, roles=roles)

    each = {n: {"patroni": {"cluster": "pg", "matchLabels": PATRONI | {"team": n}}} for n in "xy"}
    assert two(("primary", "replica")).policies() == each
    assert two(("", "")).policies(leaders=("x-0", "y-1")) == each
    assert two(("", "")).policies(leaders=("x-0",)) == {"pg": {"patroni": {"cluster": "pg"}}}


def test_a_tool_with_patronis_label_and_data_of_its_own_is_guarded_apart():
    objects = Objects().stateful_set("pg", PATRONI, roles=("primary", "replica"))
    objects.stateful_set("admin", {"cluster-name": "pg"}, image="pgadmin", roles=("",))
    assert objects.policies(leaders=("pg-0",)) == {
        "admin": {"workload": {"kind": "StatefulSet", "name": "admin"}},
        "pg": {"patroni": {"cluster": "pg"}},
    }


def test_an_owner_or_a_service_joins_only_what_runs_the_same_program():
    objects = Objects().service("metrics", {"release": "r"})
    objects.stateful_set("zk", {"release": "r", "app": "zk"}, image="zookeeper:3", owner="r")
    for rack, image in (("a", "kafka:4.0"), ("b", "mirror.example/kafka:4.1")):
        objects.stateful_set(f"k-{rack}", {"release": "r", "app": rack}, image=image)
        objects.stateful_set(f"c-{rack}", {"dc": "one", "rack": rack}, owner="one")
    either = [{"key": "app", "operator": "In", "values": ["a", "b"]}]
    assert {name: spec["workload"] for name, spec in objects.policies().items()} == {
        "c": {"selector": {"matchLabels": {"dc": "one"}}},
        "k": {"selector": {"matchLabels": {"release": "r"}, "matchExpressions": either}},
        "zk": {"kind": "StatefulSet", "name": "zk"},
    }


def test_a_database_that_is_scaled_to_zero_is_still_found():
    objects = Objects().stateful_set("pg", PATRONI).stateful_set("cache", {"app": "cache"})
    objects.pods.clear()
    assert objects.policies().keys() == {"cache", "pg"}
    assert (len(objects.unguarded()), objects.unguarded(node="another")) == (4, {})


def test_only_a_disposable_or_an_ephemeral_claim_needs_no_policy():
    objects = Objects().stateful_set("db", {"app": "db"}, roles=("",) * 4)
    objects.pods[0]["metadata"]["annotations"] = DISPOSABLE
    objects.claim("data-db-1", annotations=DISPOSABLE)
    objects.claim("data-db-2", annotations={"nodeevictor.io/disposable": "false"})
    del objects.pods[3]["spec"]["nodeName"]
    objects.claim("job-scratch", ownerReferences=[controller("Pod", "job")])
    assert objects.unguarded() == {"data-db-2": ("db-2",), "data-db-3": ("db-3",)}
    objects.class_annotations = {"nodeevictor.io/storage": "Disposable"}
    assert (objects.unguarded(), objects.policies()) == ({}, {})


def test_a_guarded_pod_that_only_reads_a_claim_does_not_guard_its_writer():
    objects = Objects().stateful_set("store", {"app": "store"}, roles=("",))
    objects.stateful_set("web", {"app": "web"}, roles=("",), data=False)
    writer, reader = objects.pods
    reader["spec"]["volumes"] = writer["spec"]["volumes"]
    reader["spec"]["containers"] = [{"volumeMounts": [{"name": "data", "readOnly": True}]}]
    of_reader, of_writer = policy([], "db/web"), policy([], "db/store")
    assert objects.unguarded(policies=[of_reader]) == {"data-store-0": ("store-0",)}
    assert objects.unguarded(policies=[of_writer]) == {}
    writer["metadata"]["annotations"] = DISPOSABLE
    assert objects.unguarded(policies=[of_reader]) == {}
