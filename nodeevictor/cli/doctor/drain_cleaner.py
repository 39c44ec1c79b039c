"""Checks that Strimzi's Drain Cleaner does not act on a guarded Kafka.

At any attempt to evict a pod, it has Strimzi's operator delete that pod, whatever we answered.
"""

from collections.abc import Sequence

from nodeevictor.cli.doctor.findings import FAIL, SKIP, Finding, Topic
from nodeevictor.cli.session import Session
from nodeevictor.kube import resources
from nodeevictor.kube.errors import ApiError
from nodeevictor.kube.objects import Compact, Named, Pod
from nodeevictor.model.selectors import Selector
from nodeevictor.upgrade.live.listing import ATTEMPTS
from nodeevictor.upgrade.published import PublishedState

_NAME = "strimzi-drain-cleaner"
_ENTRY, _LABEL = f"{_NAME}.strimzi.io", f"app={_NAME}"
_NAMESPACES, _KAFKA = "STRIMZI_DRAIN_NAMESPACES", "STRIMZI_DRAIN_KAFKA"
_found = Topic.GATE.found


class _Service(Compact, frozen=True):
    namespace: str = ""


class _ClientConfig(Compact, frozen=True):
    service: _Service = _Service()


class _Entry(Compact, frozen=True):
    name: str
    client_config: _ClientConfig = _ClientConfig()
    namespace_selector: Selector = Selector()


class _Registration(Named, frozen=True):
    webhooks: tuple[_Entry, ...] = ()


async def check(session: Session, published: PublishedState, pods: Sequence[Pod]) -> list[Finding]:
    """Return a failure for each namespace in which both we and the Drain Cleaner hold evictions."""
    guarded = {(p.namespace, member.pod) for p in published.policies for member in p.members}
    declared = (p for p in published.policies if p.source.spec.get("kafka", {}).get("cluster"))
    namespaces = {policy.namespace for policy in declared} | {
        meta.namespace
        for meta in (pod.metadata for pod in pods)
        if meta.labels.get("strimzi.io/kind") == "Kafka" and (meta.namespace, meta.name) in guarded
        if meta.labels.get("strimzi.io/name", "").endswith("-kafka")
    }
    if not namespaces:
        return []
    try:
        registrations = await _registrations(session)
    except ApiError as error:
        if error.code != 403:
            raise
        return [_found(SKIP, "you may not get webhooks, to look for Strimzi's Drain Cleaner")]
    entries = [entry for each in registrations for entry in each.webhooks if entry.name == _ENTRY]
    return [
        finding for each in entries for finding in await _judge(session, each, sorted(namespaces))
    ]


async def _registrations(session: Session) -> list[_Registration]:
    """The chart's role for operators may get only the one of the usual name."""
    try:
        return await session.list(resources.WEBHOOKS, _Registration)
    except ApiError as error:
        if error.code != 403:
            raise
    path = resources.WEBHOOKS.path(name=_NAME)
    found = await session.kube.find(path, _Registration, attempts=ATTEMPTS)
    return [found] if found else []


async def _judge(session: Session, entry: _Entry, namespaces: Sequence[str]) -> list[Finding]:
    """Whatever cannot be read is taken to leave the Drain Cleaner at work."""
    home, findings = entry.client_config.service.namespace, []
    try:
        cleaners = await session.list(resources.PODS, Pod, home, selector=_LABEL) if home else []
    except ApiError:
        cleaners = []
    for name in namespaces:
        if cleaners and not any(_acts_in(pod, name) for pod in cleaners):
            continue
        if await _is_left_out(session, entry, name):
            continue
        message = (
            f"Strimzi's Drain Cleaner has Kafka's pods in {name} deleted even while we hold them. "
            f"Remove it, leave {name} out of its {_NAMESPACES}, or set {_KAFKA}=false"
        )
        place = ("-n", home) if home else ()
        command = "kubectl", *place, "set", "env", "deployment", "-l", _LABEL, f"{_KAFKA}=false"
        findings.append(_found(FAIL, message, session.target.command(*command)))
    return findings


async def _is_left_out(session: Session, entry: _Entry, name: str) -> bool:
    try:
        path = resources.NAMESPACES.path(name=name)
        namespace = await session.kube.get(path, Named, attempts=ATTEMPTS)
    except ApiError:
        return False
    return not entry.namespace_selector.matches(namespace.metadata.labels)


def _acts_in(cleaner: Pod, namespace: str) -> bool:
    env = {v.name: v.value.strip() for each in cleaner.spec.containers for v in each.env}
    listed = {each.strip() for each in env.get(_NAMESPACES, "").split(",")} - {""}
    is_watched = listed in (set(), {"*"}) or namespace in listed
    return is_watched and env.get(_KAFKA, "").lower() != "false"
