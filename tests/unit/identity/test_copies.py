"""Which members count as copies of the data."""

import asyncio

import pytest

from tests.support.story import LOCAL, Story
from tests.unit.identity.test_init import Objects

HOST_LOGS = {
    "volumes": [{"name": "logs", "hostPath": {"path": "/var/log"}}],
    "containers": [{"volumeMounts": [{"name": "logs", "mountPath": "/var/log"}]}],
}


def asynchronous_patroni(size, **options):
    story = Story("patroni", size, **options)
    story.model._is_synchronous, story.model.has_cleaner = False, False
    return story


def make_a_replica_lag(story, tag):
    """In its replay alone. Returns the pods of that replica and of the others."""
    lagging, *others = (m for m in story.model.members.values() if m is not story.model.leader)
    healthy = story.model._status
    xlog = {"received_location": 2**32, "replayed_location": 2**31}
    changes = {"tags": {tag: True}, "sync_standby": False, "xlog": xlog}
    story.model._status = lambda member: healthy(member) | (changes if member is lagging else {})
    return lagging.pod, *(member.pod for member in others)


def test_a_lagging_replica_that_could_lead_is_down():
    story = asynchronous_patroni(2)

    @story.play
    async def _():
        make_a_replica_lag(story, "noloadbalance")
        await asyncio.sleep(70)
        assert "MemberDown" in await story.drain(story.model.leader.pod.machine)


def test_a_delayed_replica_is_down_once_it_stops_answering():
    story = asynchronous_patroni(3, volume=LOCAL)

    @story.play
    async def _():
        delayed, other = make_a_replica_lag(story, "nofailover")
        await asyncio.sleep(70)
        assert story.condition("Healthy")[0] == "True"
        story.model.crash(delayed, 9000, wipes=True)
        await asyncio.sleep(70)
        assert "MemberDown" in await story.drain(other.machine)


def test_a_spare_replicas_disk_is_held_again_once_it_is_the_last():
    story = asynchronous_patroni(2, volume=LOCAL)

    @story.play
    async def _():
        (spare,) = make_a_replica_lag(story, "nostream")
        await asyncio.sleep(70)
        assert await story.drain(spare.machine, 200) == ""
        story.cluster.destroy(story.model.leader.pod.machine)
        await asyncio.sleep(120)
        assert await story.drain(spare.machine) != ""


async def select_an_exporter_too(story, spec):
    model, labels = story.model, story.model.labels
    section = {"kind": None, "name": None, "selector": {"matchLabels": labels}}
    story.store.patch("drainpolicies", "db", "p", {"spec": {"workload": section}})
    started, stopped = model.started, model.stopped
    model.started = lambda pod: pod.name in model.members and started(pod)
    model.stopped = lambda pod: pod.name in model.members and stopped(pod)
    other = next(m for m in story.cluster.machines.values() if m.zone != story.pod().machine.zone)
    owners = [{"kind": "ReplicaSet", "name": "x", "uid": "x", "controller": True}]
    metadata = {"name": "exporter", "labels": labels, "ownerReferences": owners}
    pod = {"metadata": metadata, "spec": {"nodeName": other.name, **spec}}
    story.store.create("pods", "db", pod)
    await asyncio.sleep(5)
    story.cluster.set_ready(story.pod("exporter"), True)
    await asyncio.sleep(90)


def test_an_exporter_is_not_the_member_that_stays_up_under_a_cordon():
    story = Story(size=1)

    @story.play
    async def _():
        pod = story.pod()
        await select_an_exporter_too(story, {})
        story.cordon(pod.machine)
        await asyncio.sleep(500)
        assert story.is_untouched(pod)


@pytest.mark.parametrize("spec", [{}, HOST_LOGS], ids=["no volume", "host path"])
def test_an_exporter_is_no_copy(spec):
    story = Story(size=1, volume=LOCAL, strategy="Rebuild")

    @story.play
    async def _():
        await select_an_exporter_too(story, spec)
        assert "LastCopy" in await story.drain(story.pod().machine)


def test_a_service_for_metrics_does_not_join_databases_of_one_pod():
    objects = Objects()
    for name in ("orders", "users", "billing"):
        labels = {"app": "postgres", "instance": name}
        objects.stateful_set(name, labels, roles=("",)).service(name, labels)
    objects.service("metrics", {"app": "postgres"})
    assert len(objects.policies()) == 3
