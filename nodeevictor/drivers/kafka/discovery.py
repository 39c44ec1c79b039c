"""Finds the Kafka clusters of a namespace: Strimzi's, and StatefulSets that run Kafka. Pure."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from nodeevictor.drivers.common.discovery import (
    Candidate,
    Discovery,
    Namespace,
    group_by_family,
    uses_by_layout,
)
from nodeevictor.drivers.common.labels import choose_selector
from nodeevictor.drivers.kafka import strimzi
from nodeevictor.drivers.kafka.spec import DEFAULT_PORT
from nodeevictor.kube.objects import Compact, Named, Pod, Present
from nodeevictor.model import names
from nodeevictor.model.selectors import workload_of

_PROGRAMS = ("kafka", "kafka-native", "cp-kafka", "cp-server")
_RELEASE = "app.kubernetes.io/instance"
_SECRET = (
    "If the listener asks for a password or a certificate, name a KafkaUser's Secret here, or one "
    f"with username, password and ca.crt. It needs the label {names.CREDENTIALS}=true."
)


class Listener(Compact, frozen=True):
    """An entry of a Kafka resource's `spec.kafka.listeners`."""

    port: int = DEFAULT_PORT
    type: str = ""
    tls: bool = False
    authentication: Present | None = None


class Brokers(Compact, frozen=True):
    """A Kafka resource's `spec.kafka`."""

    listeners: tuple[Listener, ...] = ()


class Spec(Compact, frozen=True):
    """A Kafka resource's spec."""

    kafka: Brokers = Brokers()


class Kafka(Named, frozen=True):
    """Strimzi's Kafka resource, with only its listeners."""

    spec: Spec = Spec()


def _find(here: Namespace) -> Iterator[Candidate]:
    declared = {each.metadata.name: each for each in here.listed(Kafka)}
    labelled = {pod.metadata.labels.get(strimzi.CLUSTER, "") for pod in here.pods}
    for name in sorted((declared.keys() | labelled) - {""}):
        pods, kafka = here.picked(strimzi.selector(name)), declared.get(name)
        if pods or kafka:
            section = {"cluster": name, **(_listener(kafka) if kafka else {})}
            # Strimzi writes its PDB back at each reconciliation.
            spec = {"kafka": section, "budgets": "Leave"}
            yield Candidate(name, f"Kafka cluster {name}", spec, pods, is_declared=bool(kafka))
    yield from _find_plain(here)


def _listener(kafka: Kafka) -> dict[str, Any]:
    """The listener that needs the least from the user, and of those one with TLS."""
    best = min(
        kafka.spec.kafka.listeners,
        key=lambda each: (each.authentication is not None, each.type != "internal", not each.tls),
        default=Listener(),
    )
    section: dict[str, Any] = {} if best.port == DEFAULT_PORT else {"port": best.port}
    if best.tls and best.authentication is None:
        section["secret"] = strimzi.authority(kafka.metadata.name).name
    return section


def _find_plain(here: Namespace) -> Iterator[Candidate]:
    # A chart may give its brokers and its controllers a StatefulSet and a Service each.
    clusters: dict[str, list[Pod]] = defaultdict(list)
    for family, pods in group_by_family([p for p in here.pods if _runs_kraft(p, here)], here):
        clusters[pods[0].metadata.labels.get(_RELEASE) or family.workloads[0]] += pods
    for key, pods in clusters.items():
        workloads = {workload_of(pod.metadata) for pod in pods}
        others = [pod for pod in here.pods if workload_of(pod.metadata) not in workloads]
        fixed = [here.workloads[w].spec.selector.match_labels for w in sorted(workloads)]
        selector = choose_selector(pods, others, fixed) or {}
        if selector.keys() == {"matchLabels"}:  # otherwise a workload policy is better than none
            name = key.rpartition("/")[2]
            yield Candidate(name, f"Kafka cluster {name}", {"kafka": selector}, pods)


def _runs_kraft(pod: Pod, here: Namespace) -> bool:
    workload = workload_of(pod.metadata)
    part = here.parts.get(workload)
    if not (part and part.program in _PROGRAMS and workload.startswith("StatefulSet/")):
        return False
    variables = (variable.name for each in pod.spec.containers for variable in each.env)
    return (
        workload in here.workloads
        and not any(name.endswith("ZOOKEEPER_CONNECT") for name in variables)
        and pod.metadata.annotations.get(names.DISPOSABLE) != "true"
        and any(volume.is_persistent_kind for volume in pod.spec.volumes)
    )


DISCOVERY = Discovery(
    find=_find,
    lists=((strimzi.KAFKAS, Kafka),),
    volume_uses=uses_by_layout(strimzi.LAYOUT),
    secret_advice=_SECRET,
)
