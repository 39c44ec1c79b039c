"""Who the members are, by each real driver over the simulation's API server."""

import tracemalloc

import pytest

from nodeevictor.drivers.common.contract import DriverError
from nodeevictor.kube.objects import Pod
from nodeevictor.kube.resources import PODS
from nodeevictor.model.observation import Health
from tests.drivers.harness import DriverHarness

PATRONI = {"cluster-name": "db"}
CLAIM = {"name": "data", "persistentVolumeClaim": {"claimName": "other"}}


@pytest.mark.parametrize("name", ["workload", "patroni", "hook", "opensearch"])
def test_a_million_replicas_are_refused_before_any_is_seated(name):
    async def story(harness):
        for each in harness.store.all("statefulsets", "db"):
            changes = {"spec": {"replicas": 1_000_000}}
            harness.store.patch("statefulsets", "db", each["metadata"]["name"], changes)
        tracemalloc.start()
        try:
            with pytest.raises(DriverError, match="one policy guards at most 2000"):
                await harness.driver.resolve_selector()
            harness.driver.members(await harness.pods(), {})
            assert tracemalloc.get_traced_memory()[1] < 2**23
        finally:
            tracemalloc.stop()

    DriverHarness(name).play(story)


@pytest.mark.parametrize(
    ("owner", "spec", "is_member"),
    [
        ("ReplicaSet/pooler-v1", {}, False),
        ("StatefulSet/pooler", {}, False),
        ("DaemonSet/exporter", {"volumes": [{"name": "proc", "hostPath": {"path": "/"}}]}, False),
        ("", {}, False),
        ("ReplicaSet/db-v1", {"containers": [{"ports": [{"containerPort": 8008}]}]}, True),
        ("ReplicaSet/db-v1", {"containers": [{"env": [{"name": "PATRONI_SCOPE"}]}]}, True),
        ("", {"volumes": [CLAIM]}, True),
    ],
)
def test_a_pod_with_patronis_label_is_a_member_only_if_it_may_run_patroni(owner, spec, is_member):
    async def story(harness):
        kind, _, name = owner.partition("/")
        metadata = {"name": "extra", "labels": PATRONI | {"pod-template-hash": "v1"}}
        metadata["ownerReferences"] = [{"kind": kind, "name": name, "controller": True}] * bool(
            kind
        )
        gated = spec | {"nodeSelector": {"no": "node"}}
        harness.store.create("pods", "db", {"metadata": metadata, "spec": gated})
        scope = await harness.driver.resolve_selector()
        pods = list(filter(scope.includes, await harness.kube.list_all(PODS.path("db"), Pod)))
        observation = await harness.driver.read(
            harness.driver.members(pods, {}), (), harness.loop.wall()
        )
        down = [name for name, each in observation.members.items() if each.health is not Health.UP]
        assert (len(observation.members), down) == ((5, ["extra"]) if is_member else (4, []))

    DriverHarness("patroni").play(story)
