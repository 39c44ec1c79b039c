"""The pieces that keep the daemon small."""

import asyncio

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.scale import objects
from nodeevictor.cluster.signals import node_transform, read_signals
from nodeevictor.daemon.runtime import throttle
from nodeevictor.daemon.runtime.throttle import WIDTH, Throttle
from nodeevictor.kube import transforms
from nodeevictor.kube.objects import Node, Pod, Volume
from nodeevictor.kube.sharing import share
from nodeevictor.model import names
from nodeevictor.model.drainers import built_in

WORDS = st.sampled_from(["a", "b", "c"])
TREES = st.recursive(
    WORDS | st.none(),
    lambda inner: st.dictionaries(WORDS, inner) | st.lists(inner, max_size=3).map(tuple),
    max_leaves=8,
)


def pod(ordinal):
    return msgspec.json.decode(msgspec.json.encode(objects.pod("ns", "db", ordinal, 0)), type=Pod)


@settings(derandomize=True, deadline=None, database=None)
@given(TREES, TREES)
def test_sharing_never_changes_a_value(new, like):
    assert share(new, like) == new


def test_a_pod_that_shares_its_parts_with_another_is_still_itself():
    assert share(pod(1), pod(0)) == pod(1)


@pytest.mark.parametrize("ready", ["True", "False", "Unknown"])
def test_a_cached_pod_keeps_its_readiness_and_every_volume_that_could_hold_data(ready):
    content = objects.pod("ns", "db", 0, 0)
    for condition in content["status"]["conditions"]:
        condition["status"] = ready if condition["type"] == "Ready" else "True"
    content["spec"]["volumes"].append({"name": "kube-api-access-disk", "hostPath": {"path": "/d"}})
    whole = msgspec.convert(content, Pod)
    kept = transforms.pod(whole)
    assert kept.is_ready == (ready == "True")
    assert kept.metadata == whole.metadata
    assert [each.name for each in kept.spec.volumes] == ["settings", "data", "kube-api-access-disk"]
    assert kept.spec.volumes[1:] == (whole.spec.volumes[1], whole.spec.volumes[3])


def test_a_cached_volume_keeps_its_spec():
    whole = msgspec.convert(objects.claim_and_volume("ns", "db", 0, 0)[1], Volume)
    assert transforms.volume(whole).spec == whole.spec


def test_a_cached_node_shows_the_same_signs_with_only_the_annotations_that_are_read():
    table = built_in()
    signs = [
        s for row in table.values() for s in (*row.platform, *row.notices, *row.marks, *row.hints)
    ]
    by_annotation = [sign for sign in signs if sign.annotation]
    assert any(sign.differs_from for sign in by_annotation)
    for sign in by_annotation:
        for spent in ("other", sign.value):
            read = {names.PAUSED: "true", sign.annotation: sign.value}
            read |= {sign.differs_from: spent} if sign.differs_from else {}
            content = objects.node(0)
            content["metadata"]["annotations"] |= read
            whole = msgspec.convert(content, Node)
            kept = node_transform(table)(whole)
            assert kept.metadata.annotations == read
            assert read_signals(kept, table) == read_signals(whole, table)


async def test_routine_work_goes_a_few_at_a_time_and_urgent_work_never_waits(monkeypatch):
    monkeypatch.setattr(throttle, "LONGEST_TURN", 3600)
    queue, began, done = Throttle(), [], asyncio.Event()

    async def work(owner, **options):
        async with queue.take(owner, **options):
            began.append(owner)
            await done.wait()

    tasks = [asyncio.create_task(work(n)) for n in range(WIDTH + 3)]
    tasks.append(asyncio.create_task(work("drain", urgent=True)))
    await asyncio.sleep(0)
    assert began == [*range(WIDTH), "drain"]
    queue.hurry(WIDTH + 2)
    await asyncio.sleep(0)
    assert began[-1] == WIDTH + 2
    tasks.pop(WIDTH).cancel()
    done.set()
    await asyncio.gather(*tasks)
    assert began[-2:] == [WIDTH + 2, WIDTH + 1]


async def test_calls_that_hang_lose_their_turns(monkeypatch):
    monkeypatch.setattr(throttle, "LONGEST_TURN", 0.01)
    queue, everyone = Throttle(), asyncio.Barrier(3 * WIDTH)

    async def hang():
        async with queue.take(None):
            return await everyone.wait()

    async with asyncio.timeout(60):
        assert len(set(await asyncio.gather(*(hang() for _ in range(3 * WIDTH))))) == 3 * WIDTH
