"""A policy with a selector, over pods of several owners."""

import msgspec

from nodeevictor.drivers.workload import objects
from nodeevictor.drivers.workload.deployment import ResolvedDeployments
from nodeevictor.drivers.workload.minimum import Minimum
from nodeevictor.drivers.workload.selection import ResolvedSelection
from nodeevictor.drivers.workload.stateful_set import ResolvedStatefulSet
from nodeevictor.kube.objects import Pod
from nodeevictor.model.drain_state import Strategy
from nodeevictor.model.snapshot import Storage
from tests.drivers.workload import bench as benches


class DriverHarness(benches.DriverHarness):
    """A pod's owner is its name up to the last dash, and a proxy has no data."""

    def __init__(self, *args, **options):
        self.driver_state = {}
        super().__init__(*args, **options)

    def put(self, name, node, **options):
        super().put(name, node, labels={"pod-template-hash": "v1"}, **options)
        owner, pod = name.rpartition("-")[0], self.pods[name]
        kind = {"web-v1": "ReplicaSet", "a": "StatefulSet", "b": "StatefulSet"}.get(
            owner, "Cluster"
        )
        pod["metadata"]["ownerReferences"] = [{"kind": kind, "name": owner, "controller": True}]
        if owner == "proxy":
            self.storages[name] = Storage.NONE
        else:
            pod["spec"]["volumes"] = [{"name": "d", "persistentVolumeClaim": {"claimName": name}}]

    def read(self):
        pods = [msgspec.convert(each, Pod) for each in self.pods.values()]
        members = self.resolved.members(pods, self.driver_state)
        self.driver_state = members.driver_state
        moment = benches.ReadinessCutoff(self.now, benches.BROKEN_AFTER)
        return members, self.resolved.evaluate(members, self.drain_state.moves, moment).observation(
            moment.taken_at
        )


def racks(**options):
    spec = {"replicas": 2, "selector": {}, "template": {}}
    sets = ({"metadata": {"name": name}, "spec": spec} for name in "ab")
    surveys = [ResolvedStatefulSet(msgspec.convert(each, objects.StatefulSet)) for each in sets]
    return DriverHarness(ResolvedSelection(surveys, **options), "a-0:a1 a-1:a2 b-0:b1 b-1:b2")


def test_a_pod_that_one_stateful_set_lacks_holds_the_other():
    harness = racks()
    del harness.pods["b-1"]
    harness.drain("a1")
    assert (harness.run(), harness.reason("a-0")) == ([], "MemberDown")
    harness.put("b-1", "b2")
    assert harness.run() == ["a-0"]


def test_a_stated_minimum_is_of_the_whole():
    enough, too_few = (racks(minimum=Minimum(count, "the policy")) for count in (4, 5))
    enough.drain("a1")
    too_few.drain("a1")
    assert (enough.run(), too_few.run(), too_few.reason("a-0")) == (["a-0"], [], "BelowMinimum")


def test_an_unknown_owners_pod_is_missed_until_one_takes_its_place():
    harness = DriverHarness(ResolvedSelection(), "pg-1:a1 pg-2:b1 pg-3:c1")
    harness.drain("a1", "b1")
    assert (harness.run(), harness.run(after=3600)) == (["pg-1"], [])
    harness.put("pg-4", "a2", ready=False)
    assert harness.run() == []
    harness.set_ready("pg-4", True)
    assert harness.run() == ["pg-2"]


def test_a_successor_beside_a_terminating_pod_does_not_enlarge_the_database():
    harness = DriverHarness(ResolvedSelection(), "pg-1:a1 pg-2:b1 pg-3:c1")
    harness.run()
    harness.terminate("pg-3")
    harness.put("pg-4", "c1")
    harness.drain("a1")
    assert harness.run() == []
    del harness.pods["pg-3"]
    assert harness.run() == ["pg-1"]


def test_members_says_that_a_pod_was_removed_on_purpose_or_that_one_is_missing():
    harness = DriverHarness(ResolvedSelection(), "pg-1:a1 pg-2:b1 pg-3:c1")
    harness.run()
    del harness.pods["pg-3"]
    harness.drain("a1")
    assert harness.run() == []
    assert "set workload.members" in harness.hold("pg-1").cause
    harness.resolved = ResolvedSelection(size=4)
    assert harness.run() == []
    harness.resolved = ResolvedSelection(size=2)
    assert harness.run() == ["pg-1"]


def test_a_deployments_surge_is_not_missed_and_its_replacement_is_awaited():
    resolved = ResolvedSelection(
        deployments=ResolvedDeployments({"web": benches.deployment_object(2)})
    )
    harness = DriverHarness(resolved, "web-v1-p:a1 web-v1-q:b1 web-v1-r:c1")
    harness.run()
    del harness.pods["web-v1-r"]
    harness.drain("a1", "b1")
    assert (harness.run(), harness.run(after=3600)) == (["web-v1-p"], [])
    harness.put("web-v1-s", "a2")
    assert harness.run() == ["web-v1-q"]


def test_a_pod_with_no_data_is_no_copy():
    pods = "pg-1:a1 proxy-1:b1 proxy-2:c1"
    harness = DriverHarness(ResolvedSelection(), pods, Storage.LOCAL, strategy=Strategy.REBUILD)
    harness.drain("a1")
    assert (harness.run(), harness.reason("pg-1")) == ([], "LastCopy")
