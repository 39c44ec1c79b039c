"""A workload is whole only at its minimum scale."""

import msgspec
import pytest

from nodeevictor.drivers.common.contract import DriverError
from nodeevictor.drivers.workload.deployment import ResolvedDeployments
from nodeevictor.drivers.workload.minimum import Minimum, of_autoscalers, of_revision
from nodeevictor.drivers.workload.objects import Autoscaler, Revision
from tests.drivers.workload.bench import (
    DriverHarness,
    deployment,
    deployment_object,
    groups,
    stateful_set,
)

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
    ("resolved", "pods"),
    [
        (deployment(2, minimum=THREE), "db-0:a1 db-1:b1"),
        (stateful_set(2, minimum=THREE), "db-0:a1 db-1:b1"),
        (groups(2, 2, minimum=THREE), "llm-0:a1 llm-0-1:a2 llm-1:b1 llm-1-1:b2"),
    ],
)
def test_with_every_replica_ready_but_too_few_of_them_nothing_goes(resolved, pods):
    harness = DriverHarness(resolved, pods)
    harness.drain("a1")
    assert harness.run() == []
    (member_decision,) = harness.decision.member_decisions
    assert (member_decision.hold.reason.label, member_decision.hold.message) == (
        "BelowMinimum",
        "the policy sets a minimum of 3, with 2 ready. Scale the workload up from 2, or lower "
        "the minimum.",
    )


def test_a_workload_at_its_minimum_spends_its_whole_allowance():
    harness = DriverHarness(
        deployment(3, minimum=THREE), "one:a1 two:a2 three:b1", max_unavailable=2
    )
    harness.drain("a1")
    harness.run()
    harness.drain("a2")
    assert harness.run() == ["two"]


def test_a_failure_below_the_minimum_holds_even_within_the_allowance():
    harness = DriverHarness(
        deployment(3, minimum=THREE), "one:a1 two:a2 three:b1", max_unavailable=2
    )
    harness.set_ready("two", False)
    harness.drain("a1", "a2")
    assert (harness.run(), harness.reason("one")) == (["two"], "BelowMinimum")


def test_a_move_is_not_over_at_the_first_ready_pod():
    harness = DriverHarness(deployment(3, minimum=THREE), "one:a1 two:b1 three:c1")
    harness.drain("a1")
    harness.run()
    harness.resolved, harness.pods = deployment(1, minimum=THREE), {}
    harness.put("first", "a2")
    harness.run()
    assert harness.drain_state.open_zones == ["a"]
    harness.resolved = deployment(3, minimum=THREE)
    harness.put("second", "b2")
    harness.put("third", "c2")
    harness.run()
    assert harness.drain_state.open_zones == []


def test_scaling_to_zero_ends_a_move_whatever_the_minimum():
    harness = DriverHarness(deployment(3, minimum=THREE), "one:a1 two:b1 three:c1")
    harness.drain("a1")
    harness.run()
    harness.resolved, harness.pods = deployment(0, minimum=THREE), {}
    harness.run()
    assert harness.drain_state.moves == ()


def service(**replicas):
    return ResolvedDeployments(
        {
            name: deployment_object(count, name=name, selector={"matchLabels": {"of": name}})
            for name, count in replicas.items()
        }
    )


@pytest.mark.parametrize("left", [{"v1": 0}, {}], ids=["scaled to zero", "deleted"])
def test_a_revision_is_replaced_only_by_its_own_pods_or_by_being_retired(left):
    harness = DriverHarness(service(v1=2), "")
    for name, node in (("one", "a1"), ("two", "b1")):
        harness.put(name, node, labels={"of": "v1"})
    harness.drain("a1")
    assert harness.run() == ["one"]
    harness.resolved = service(v1=2, v2=1)
    for name in ("new", "extra"):
        harness.put(name, "c1", labels={"of": "v2"})
    harness.run()
    assert harness.drain_state.open_zones == ["a"]
    harness.resolved = service(v2=2, **left)
    del harness.pods["two"]
    harness.run()
    assert harness.drain_state.open_zones == []


def test_a_member_that_is_back_no_longer_excuses_a_shortfall():
    harness = DriverHarness(
        stateful_set(3, minimum=THREE), "db-0:a1 db-1:a2 db-2:a3", max_unavailable=3
    )
    harness.drain("a1")
    harness.run()
    harness.put("db-0", "a4")
    harness.set_ready("db-2", False)
    harness.drain("a2")
    assert (harness.run(), harness.reason("db-1")) == ([], "BelowMinimum")
