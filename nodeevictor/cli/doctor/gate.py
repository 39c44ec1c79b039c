"""Checks, through the API server, that an eviction of a guarded pod would be held."""

import asyncio
import secrets

from nodeevictor.cli.doctor.findings import FAIL, OK, SKIP, WARN, Finding, Topic
from nodeevictor.cli.session import Session
from nodeevictor.cluster.installation import NAME
from nodeevictor.cluster.webhook_entry import ENTRY_NAME, own_entry
from nodeevictor.kube import resources
from nodeevictor.kube.errors import ApiError
from nodeevictor.kube.object_watch import Document
from nodeevictor.upgrade.live.listing import ATTEMPTS
from nodeevictor.upgrade.published import PublishedPolicy, PublishedState

_ANSWERED = f'admission webhook "{ENTRY_NAME}" denied the request'
_found = Topic.GATE.found


async def check(session: Session, published: PublishedState) -> list[Finding]:
    """Return findings on whether each policy's evictions are held, and on the registration."""
    if not published.policies:
        init = session.target.command("nodeevictor", "init")
        return [_found(WARN, "there is no DrainPolicy, so nothing is guarded", init)]
    findings = await asyncio.gather(*(_check_policy(session, each) for each in published.policies))
    if any(map(_uses_webhook, published.policies)):
        findings += await _check_registration(session)
    return findings


def _uses_webhook(policy: PublishedPolicy) -> bool:
    return policy.source.spec.get("gate") != "Budget"


async def _check_registration(session: Session) -> list[Finding]:
    try:
        path = resources.WEBHOOKS.path(name=NAME)
        entry = own_entry(await session.kube.find(path, Document, attempts=ATTEMPTS))
    except ApiError as error:
        if error.code != 403:
            raise
        return [_found(SKIP, "you may not get the webhook's registration, to see if it fails open")]
    if not entry:
        return [_found(FAIL, "the webhook is not registered")]
    if entry.get("failurePolicy") != "Fail":
        return [_found(FAIL, "the webhook fails open: while it is down, every eviction passes")]
    return []


async def _check_policy(session: Session, policy: PublishedPolicy) -> Finding:
    guarded = policy.conditions.get("Guarded")
    described = "kubectl", "-n", policy.namespace, "describe", "drainpolicy", policy.name
    failure = ""
    if guarded is None or guarded.status != "True":
        failure = guarded.message if guarded else "the daemon has not seen it yet"
    elif not _uses_webhook(policy):
        return _found(OK, f"{policy.key}: {guarded.message}")
    else:
        try:
            failure = await _evict_nothing(session, policy)
        except ApiError:
            message = "you may not try an eviction; the daemon's last try reached the gate"
            return _found(SKIP, f"{policy.key}: {message}")
    if failure:
        message = f"{policy.key} is not guarded: {failure}"
        return _found(FAIL, message, session.target.command(*described))
    return _found(OK, f"{policy.key}: a dry-run eviction reached the gate")


async def _evict_nothing(session: Session, policy: PublishedPolicy) -> str:
    """Try a dry-run eviction, and return why it did not reach the webhook, or "".

    The pod does not exist, so the try is harmless where the webhook is broken, and only the webhook
    would refuse it by name. Raises `ApiError` on a 403.
    """
    pod_selector = policy.state.pod_selector
    prefix = pod_selector.name_prefix if pod_selector else ""
    name = f"{prefix}nodeevictor-doctor-{secrets.token_hex(4)}"
    try:
        await session.kube.call(
            "POST",
            resources.PODS.path(policy.namespace, name, "eviction"),
            body={"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}},
            params={"dryRun": "All"},
            attempts=1,
        )
    except ApiError as error:
        if _ANSWERED in error.message:
            return ""
        if error.code == 403:
            raise
        if error.code != 404:
            return f"a dry-run eviction failed: {error.message}"
    return "a dry-run eviction got past the gate, which is right only for allowedEvictors"
