"""A workload is whole only at its minimum scale."""

import msgspec
import pytest

from nodeevictor.drivers.common.contract import DriverError
from nodeevictor.drivers.workload.deployment import DeploymentSurvey
from nodeevictor.drivers.workload.minimum import Minimum, of_autoscalers, of_revision
from nodeevictor.drivers.workload.objects import Autoscaler, Revision
from tests.drivers.workload.bench import Bench, deployment, deployment_object, groups, stateful_set

THREE = Minimum(3, "the policy")
DASHED, CAMEL = "autoscaling.knative.dev/min-scale", "autoscaling.knative.dev/minScale"


def revision(annotations, state="active"):
    labels = {"serving.knative.dev/routingState": state}
    metadata = {"name": "hello-00001", "annotations": annotations, "labels": labels}
    return msgspec.convert({"metadata": metadata}, Revision)


@pytest.mark.parametrize(
    ("annotations", "state", "expected"),
    [
        ({DASHED: "3"}, "active", 3),
        ({CAMEL: "3"}, "pending", 3),
        ({DASHED: "2", CAMEL: "5"}, "active", 2),
        ({DASHED: "0", CAMEL: "5"}, "active", 0),
        ({DASHED: "3"}, "reserve", None),
        ({}, "active", None),
    ],
)
def test_a_revisions_minimum_is_read_as_knative_reads_it(annotations, state, expected):
    found = of_revision(revision(annotations, state))
    assert (found and found.count) == expected


@pytest.mark.parametrize("text", ["", "three", "-1", "2.5", "٣", "9" * 20])
def test_an_unreadable_minimum_is_an_error_that_names_it(text):
    with pytest.raises(DriverError, match="minScale of Revision hello-00001"):
        of_revision(revision({CAMEL: text}))


def test_the_highest_minimum_of_the_workloads_own_autoscalers_counts():
    def autoscaler(name, kind, target, **spec):
        spec["scaleTargetRef"] = {"kind": kind, "name": target}
        return msgspec.convert({"metadata": {"name": name}, "spec": spec}, Autoscaler)

    all_of = [
        autoscaler("plain", "Deployment", "web"),
        autoscaler("busy", "Deployment", "web", minReplicas=4),
        autoscaler("namesake", "StatefulSet", "web", minReplicas=9),
        autoscaler("other", "Deployment", "api", minReplicas=9),
    ]
    assert of_autoscalers(all_of, "Deployment", "web") == Minimum(4, "HorizontalPodAutoscaler busy")
    assert of_autoscalers(all_of, "StatefulSet", "db") is None


@pytest.mark.parametrize(
    ("survey", "pods"),
    [
        (deployment(2, minimum=THREE), "db-0:a1 db-1:b1"),
        (stateful_set(2, minimum=THREE), "db-0:a1 db-1:b1"),
        (groups(2, 2, minimum=THREE), "llm-0:a1 llm-0-1:a2 llm-1:b1 llm-1-1:b2"),
    ],
)
def test_with_every_replica_ready_but_too_few_of_them_nothing_goes(survey, pods):
    bench = Bench(survey, pods)
    bench.drain("a1")
    assert bench.run() == []
    (verdict,) = bench.decision.verdicts
    assert (verdict.hold.reason.label, verdict.hold.message) == (
        "BelowMinimum",
        "the policy sets a minimum of 3, with 2 ready. Scale the workload up from 2, or lower "
        "the minimum.",
    )


def test_a_workload_at_its_minimum_spends_its_whole_allowance():
    bench = Bench(deployment(3, minimum=THREE), "one:a1 two:a2 three:b1", max_unavailable=2)
    bench.drain("a1")
    bench.run()
    bench.drain("a2")
    assert bench.run() == ["two"]


def test_a_failure_below_the_minimum_holds_even_within_the_allowance():
    bench = Bench(deployment(3, minimum=THREE), "one:a1 two:a2 three:b1", max_unavailable=2)
    bench.set_ready("two", False)
    bench.drain("a1", "a2")
    assert (bench.run(), bench.reason("one")) == (["two"], "BelowMinimum")


def test_a_move_is_not_over_at_the_first_ready_pod():
    bench = Bench(deployment(3, minimum=THREE), "one:a1 two:b1 three:c1")
    bench.drain("a1")
    bench.run()
    bench.survey, bench.pods = deployment(1, minimum=THREE), {}
    bench.put("first", "a2")
    bench.run()
    assert bench.progress.open_zones == ["a"]
    bench.survey = deployment(3, minimum=THREE)
    bench.put("second", "b2")
    bench.put("third", "c2")
    bench.run()
    assert bench.progress.open_zones == []


def test_scaling_to_zero_ends_a_move_whatever_the_minimum():
    bench = Bench(deployment(3, minimum=THREE), "one:a1 two:b1 three:c1")
    bench.drain("a1")
    bench.run()
    bench.survey, bench.pods = deployment(0, minimum=THREE), {}
    bench.run()
    assert bench.progress.moves == ()


def service(**replicas):
    return DeploymentSurvey(
        {
            name: deployment_object(count, name=name, selector={"matchLabels": {"of": name}})
            for name, count in replicas.items()
        }
    )


@pytest.mark.parametrize("left", [{"v1": 0}, {}], ids=["scaled to zero", "deleted"])
def test_a_revision_is_replaced_only_by_its_own_pods_or_by_being_retired(left):
    bench = Bench(service(v1=2), "")
    for name, node in (("one", "a1"), ("two", "b1")):
        bench.put(name, node, labels={"of": "v1"})
    bench.drain("a1")
    assert bench.run() == ["one"]
    bench.survey = service(v1=2, v2=1)
    for name in ("new", "extra"):
        bench.put(name, "c1", labels={"of": "v2"})
    bench.run()
    assert bench.progress.open_zones == ["a"]
    bench.survey = service(v2=2, **left)
    del bench.pods["two"]
    bench.run()
    assert bench.progress.open_zones == []


def test_a_member_that_is_back_no_longer_excuses_a_shortfall():
    bench = Bench(stateful_set(3, minimum=THREE), "db-0:a1 db-1:a2 db-2:a3", max_unavailable=3)
    bench.drain("a1")
    bench.run()
    bench.put("db-0", "a4")
    bench.set_ready("db-2", False)
    bench.drain("a2")
    assert (bench.run(), bench.reason("db-1")) == ([], "BelowMinimum")
