"""Finds the FoundationDB clusters of a namespace, by their custom resources. Pure."""

from collections.abc import Iterator, Mapping
from typing import Any

from nodeevictor.drivers.common.discovery import (
    Candidate,
    Discovery,
    Namespace,
    Owners,
    uses_by_layout,
)
from nodeevictor.drivers.common.volumes import Use
from nodeevictor.drivers.foundationdb.membership import (
    LAYOUT,
    class_of,
    keeps_data,
    pod_selector_of,
)
from nodeevictor.drivers.foundationdb.resource import CLUSTERS, Cluster
from nodeevictor.kube.objects import Pod


def _find(here: Namespace) -> Iterator[Candidate]:
    for cluster in here.listed(Cluster):
        name = cluster.metadata.name
        spec, pods = (
            {"foundationdb": {"cluster": name}},
            here.picked(pod_selector_of(name, cluster)),
        )
        yield Candidate(name, cluster.title, spec, pods, is_declared=True)


def _volume_uses(pod: Pod, section: Mapping[str, Any], owners: Owners) -> list[Use]:
    if not keeps_data(class_of(pod, {})):
        return []
    return uses_by_layout(LAYOUT)(pod, section, owners)


DISCOVERY = Discovery(find=_find, lists=((CLUSTERS, Cluster),), volume_uses=_volume_uses)
