"""Watches and retries, against the real API server behind a link that the test can break."""

import asyncio
import contextlib
import itertools

import pytest
from aiohttp import web

from nodeevictor.kube import resources, retries
from nodeevictor.kube.client import connect
from nodeevictor.kube.errors import ApiError, NotFoundError
from nodeevictor.kube.objects import Named
from nodeevictor.kube.watch import Watch
from nodeevictor.lab.objects import manifest
from tests.support.drain_env import SYSTEM


@pytest.fixture
async def linked(env, lab, proxy):
    """A client with the daemon's rights, through the proxy."""
    async with connect(proxy.kubeconfig(await lab.kubeconfig_of(SYSTEM, "nodeevictor"))) as kube:
        yield kube


@contextlib.asynccontextmanager
async def watching(lab, kube, **options):
    changes = []

    def note(old, new):
        changes.append(
            ("added" if not old else "changed" if new else "gone", (new or old).metadata.name)
        )

    watch = Watch(kube, resources.NODES.path(), Named, on_change=note, **options)
    task = asyncio.create_task(watch.run())
    await lab.until(lambda: watch.synced, "the watch has synced")
    changes.clear()
    try:
        yield watch, changes
    finally:
        task.cancel()


async def test_a_stream_that_silently_stalls_is_replaced(lab, nodes, linked, proxy):
    proxy.stalls = lambda call: True
    async with watching(lab, linked, period=1) as (watch, changes):
        await lab.destroy_node(nodes[0])
        await lab.until(lambda: ("gone", nodes[0]) in changes, "the deletion is seen")
        assert watch.get(nodes[0]) is None
        assert not proxy.events


async def test_a_bookmark_moves_the_point_to_resume_from(lab, nodes, linked, proxy):
    async with watching(lab, linked, period=4, selector="matches=nothing") as (_, changes):
        serial = itertools.count()

        async def has_resumed_from_a_bookmark():
            unseen = {"metadata": {"labels": {"serial": str(next(serial))}}}
            await lab.kube.patch(resources.NODES.path(name=nodes[0]), unseen)
            return any(
                last.is_watch and call.is_watch and last.query != call.query  # with no list between
                for last, call in itertools.pairwise(proxy.calls)
            )

        await lab.until(has_resumed_from_a_bookmark, "a watch resumes from a later version")
        assert {kind for _, kind in proxy.events} == {"BOOKMARK"}
        assert not changes


async def test_a_410_inside_the_stream_drops_what_vanished_meanwhile(lab, nodes, linked, proxy):
    # The empty streams keep the watch at its old version while the server forgets that version.
    proxy.intercept = lambda call: web.Response() if call.is_watch else None
    async with watching(lab, linked) as (watch, changes):
        await lab.destroy_node(nodes[0])
        await lab.compact_etcd()
        await lab.restart_api_server()
        assert watch.get(nodes[0])
        proxy.intercept = lambda call: None
        await lab.until(lambda: ("gone", nodes[0]) in changes, "the deletion is seen")
        assert "ERROR" in {kind for _, kind in proxy.events}
        assert watch.get(nodes[1])


async def test_a_rotated_token_is_read_again(lab, namespace):
    async def new_account():
        await lab.apply(manifest("v1", "ServiceAccount", "rotating", namespace))
        return await lab.kubeconfig_of(namespace, "rotating")

    async def own_uid(kube):
        review = {"apiVersion": resources.SELF_REVIEWS.api_version, "kind": "SelfSubjectReview"}
        return (await kube.create(resources.SELF_REVIEWS.path(), review))["status"]["userInfo"][
            "uid"
        ]

    async with connect(await new_account()) as kube:
        first = await own_uid(kube)
        await lab.kube.delete(f"/api/v1/namespaces/{namespace}/serviceaccounts/rotating")
        await new_account()

        async def has_changed():
            return await own_uid(kube) != first  # raises if the old token's 401 gets through

        await lab.until(has_changed, "the new token is in use", 45)


async def test_only_named_errors_are_retried_and_only_so_often(linked, proxy):
    path = resources.NODES.path(name="none")
    with pytest.raises(NotFoundError):
        await linked.get(path, Named)
    assert len(proxy.calls) == 1

    proxy.intercept = lambda call: web.Response(status=503, text="busy")
    with pytest.raises(ApiError, match="busy"):
        await linked.get(path, Named)
    assert len(proxy.calls) == 1 + retries.ATTEMPTS

    proxy.intercept = lambda call: web.Response(status=429, headers={"Retry-After": "3600"})
    with pytest.raises(ApiError) as refused:
        await linked.get(path, Named)
    assert (refused.value.retry_after, len(proxy.calls)) == (3600, 2 + retries.ATTEMPTS)


async def test_retry_after_is_honoured_with_jitter_on_top():
    async def throttled():
        raise ApiError(429, "TooManyRequests", "later", retry_after=7)

    async def sleep(seconds):
        waits.append(seconds)

    waits = []
    with pytest.raises(ApiError):
        await retries.retrying().copy(sleep=sleep)(throttled)
    assert len(set(waits)) == retries.ATTEMPTS - 1
    assert all(7 <= wait <= 12 for wait in waits)


def test_a_name_cannot_select_another_path():
    assert resources.PODS.path("db", "../secrets/x?y") == (
        "/api/v1/namespaces/db/pods/..%2Fsecrets%2Fx%3Fy"
    )
    with pytest.raises(ValueError, match="not an object's name"):
        resources.PODS.path("db", "..")
