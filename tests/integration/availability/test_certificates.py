"""The webhook's keys, through the real API server's own TLS client."""

import base64
import time

from nodeevictor.daemon.webhook import keys
from nodeevictor.kube import certificates, resources
from nodeevictor.kube.client import Json
from nodeevictor.lab.objects import manifest
from tests.integration.availability.replicas import (
    SECRET,
    edit_entry,
    entry,
    hold_drain,
    logged,
    registered_keys,
)
from tests.support.drain_env import SYSTEM


async def wait_rotation(env):
    """Until another path is registered, and the present authorities are trusted no more."""
    old_path, old = await registered_keys(env.kube)
    overlapped = False

    async def rotated():
        nonlocal overlapped
        path, trusted = await registered_keys(env.kube)
        overlapped |= len(trusted) > 1
        return path != old_path and old[0] not in trusted

    await env.until(rotated, "the keys have been replaced")
    assert overlapped


async def test_made_once_and_rotated_under_a_stream_of_evictions(env, pods, replicas):
    racers = await replicas.start(2, certificateLifetime="30s")
    assert len({logged(each, "certificate loaded")[0]["expires"] for each in racers}) == 1
    (first, *_) = keys.decode((await env.kube.get(SECRET, Json))["data"])
    await env.guard()
    await hold_drain(env, pods[0])
    async with env.evictions(pods[0]) as answers:
        await wait_rotation(env)
        await env.until(lambda: time.time() > first.expires_at + 1, "the first has expired")
    assert list(answers) == [429]
    for daemon in racers:
        assert len(logged(daemon, "started")) == 1
        assert not any(secret in daemon.log for secret in (first.path, first.token, "PRIVATE KEY"))

    # The daemon's own evictions pass either replica under the new token.
    await env.annotate_node(pods[0].node_name, "paused", None)
    await env.wait_gone(pods[0])


async def test_a_deleted_secret_an_expired_certificate_and_a_wiped_bundle_heal(env, pods, replicas):
    both = await replicas.start(2, certificateLifetime="30s")
    await env.guard()
    await hold_drain(env, pods[0])
    (lost, *_) = keys.decode((await env.kube.get(SECRET, Json))["data"])
    async with env.evictions(pods[0]) as answers:
        await env.kube.delete(SECRET)
        secret = await env.until(lambda: env.kube.find(SECRET, Json), "the Secret is back")
        restored = keys.decode(secret["data"])
        assert (restored[0], len(restored) > 1) == (lost, True)
        await wait_rotation(env)
    assert list(answers) == [429]

    client = (await entry(env.kube))["clientConfig"]
    await edit_entry(env.kube, clientConfig={"url": client["url"]})
    await env.until(lambda: any(logged(each, "WebhookRepaired") for each in both), "it is mended")
    await env.wait_answer(pods[0].name, 429, "Paused")

    for daemon in both:
        await daemon.stop()
    expired = keys.generate(time.time() - 7200, 3600)
    await env.kube.patch(SECRET, {"data": keys.encode([expired])})
    stale = {"url": f"{both[0].webhook_url}/{expired.path}", "caBundle": keys.bundle([expired])}
    await edit_entry(env.kube, clientConfig=stale)
    replicas.routed = []
    await replicas.start()
    await env.wait_answer(pods[0].name, 429, "Paused")

    async def is_dropped():
        return expired not in keys.decode((await env.kube.get(SECRET, Json))["data"])

    await env.until(is_dropped, "the expired keys have left the Secret")


def tls_secret(host):
    authority = certificates.new_authority("an issuer")
    pair = certificates.issue(authority, "nodeevictor", hosts=[host])
    files = {"tls.crt": pair.certificate, "tls.key": pair.key, "ca.crt": authority.certificate}
    data = {name: base64.b64encode(content).decode() for name, content in files.items()}
    return manifest("v1", "Secret", "issued", SYSTEM, type="kubernetes.io/tls", data=data)


async def test_a_certificate_from_an_issuer_is_served_and_reloaded(env, lab, pods):
    """The test writes the Secret as cert-manager would."""
    await env.apply_policy()
    env.daemon = daemon = lab.daemon({"certificateSecret": "issued", "certificateLifetime": "18s"})
    await daemon.start(wait=False)

    async def says(text):
        return logged(daemon, "started") and text in (await daemon.get("/readyz"))[1]

    await env.until(lambda: says("issued cannot be used: it does not exist"), "it says so")
    await lab.apply(tls_secret("elsewhere.example"))
    await env.until(lambda: says("it is no good for 127.0.0.1"), "it says so")
    await lab.apply(first := tls_secret("127.0.0.1"))
    await env.guard()
    assert (await entry(env.kube))["clientConfig"]["caBundle"] == first["data"]["ca.crt"]

    await hold_drain(env, pods[0])
    await lab.apply(second := tls_secret("127.0.0.1"))

    async def is_renewed():
        assert (await env.evict(pods[0].name))[0] == 429
        return (await entry(env.kube))["clientConfig"]["caBundle"] == second["data"]["ca.crt"]

    await env.until(is_renewed, "the new authority alone is registered")
    await env.kube.delete(resources.SECRETS.path(SYSTEM, "issued"))
    await env.until(lambda: len(logged(daemon, "certificate not renewed")) == 3, "it warns")
    assert (await env.evict(pods[0].name))[0] == 429
