"""A policy with a selector, over pods of several owners."""

import msgspec

from nodeevictor.drivers.workload import objects
from nodeevictor.drivers.workload.deployment import DeploymentSurvey
from nodeevictor.drivers.workload.minimum import Minimum
from nodeevictor.drivers.workload.selection import SelectionSurvey
from nodeevictor.drivers.workload.stateful_set import StatefulSetSurvey
from nodeevictor.kube.objects import Pod
from nodeevictor.model.drain_state import Strategy
from nodeevictor.model.snapshot import Storage
from tests.drivers.workload import bench as benches


class Bench(benches.Bench):
    """A pod's owner is its name up to the last dash, and a proxy has no data."""

    def __init__(self, *args, **options):
        self.memo = {}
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
        roster = self.survey.roster(pods, self.memo)
        self.memo = roster.memo
        moment = benches.Moment(self.now, benches.BROKEN_AFTER)
        return roster, self.survey.judge(roster, self.progress.moves, moment)


def racks(**options):
    spec = {"replicas": 2, "selector": {}, "template": {}}
    sets = ({"metadata": {"name": name}, "spec": spec} for name in "ab")
    surveys = [StatefulSetSurvey(msgspec.convert(each, objects.StatefulSet)) for each in sets]
    return Bench(SelectionSurvey(surveys, **options), "a-0:a1 a-1:a2 b-0:b1 b-1:b2")


def test_a_pod_that_one_stateful_set_lacks_holds_the_other():
    bench = racks()
    del bench.pods["b-1"]
    bench.drain("a1")
    assert (bench.run(), bench.reason("a-0")) == ([], "MemberDown")
    bench.put("b-1", "b2")
    assert bench.run() == ["a-0"]


def test_a_stated_minimum_is_of_the_whole():
    enough, too_few = (racks(minimum=Minimum(count, "the policy")) for count in (4, 5))
    enough.drain("a1")
    too_few.drain("a1")
    assert (enough.run(), too_few.run(), too_few.reason("a-0")) == (["a-0"], [], "BelowMinimum")


def test_an_unknown_owners_pod_is_missed_until_one_takes_its_place():
    bench = Bench(SelectionSurvey(), "pg-1:a1 pg-2:b1 pg-3:c1")
    bench.drain("a1", "b1")
    assert (bench.run(), bench.run(after=3600)) == (["pg-1"], [])
    bench.put("pg-4", "a2", ready=False)
    assert bench.run() == []
    bench.set_ready("pg-4", True)
    assert bench.run() == ["pg-2"]


def test_a_successor_beside_a_terminating_pod_does_not_enlarge_the_database():
    bench = Bench(SelectionSurvey(), "pg-1:a1 pg-2:b1 pg-3:c1")
    bench.run()
    bench.terminate("pg-3")
    bench.put("pg-4", "c1")
    bench.drain("a1")
    assert bench.run() == []
    del bench.pods["pg-3"]
    assert bench.run() == ["pg-1"]


def test_members_says_that_a_pod_was_removed_on_purpose_or_that_one_is_missing():
    bench = Bench(SelectionSurvey(), "pg-1:a1 pg-2:b1 pg-3:c1")
    bench.run()
    del bench.pods["pg-3"]
    bench.drain("a1")
    assert bench.run() == []
    assert "set workload.members" in bench.hold("pg-1").cause
    bench.survey = SelectionSurvey(size=4)
    assert bench.run() == []
    bench.survey = SelectionSurvey(size=2)
    assert bench.run() == ["pg-1"]


def test_a_deployments_surge_is_not_missed_and_its_replacement_is_awaited():
    survey = SelectionSurvey(deployments=DeploymentSurvey({"web": benches.deployment_object(2)}))
    bench = Bench(survey, "web-v1-p:a1 web-v1-q:b1 web-v1-r:c1")
    bench.run()
    del bench.pods["web-v1-r"]
    bench.drain("a1", "b1")
    assert (bench.run(), bench.run(after=3600)) == (["web-v1-p"], [])
    bench.put("web-v1-s", "a2")
    assert bench.run() == ["web-v1-q"]


def test_a_pod_with_no_data_is_no_copy():
    pods = "pg-1:a1 proxy-1:b1 proxy-2:c1"
    bench = Bench(SelectionSurvey(), pods, Storage.LOCAL, strategy=Strategy.REBUILD)
    bench.drain("a1")
    assert (bench.run(), bench.reason("pg-1")) == ([], "LastCopy")
