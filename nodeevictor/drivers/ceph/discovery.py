"""Finds the Ceph cluster of a namespace, by Rook's Deployments. Pure."""

from collections.abc import Iterator, Mapping
from typing import Any

from nodeevictor.drivers.ceph import rook
from nodeevictor.drivers.common.discovery import Candidate, Discovery, Namespace, Owners
from nodeevictor.drivers.common.volumes import Use
from nodeevictor.kube.objects import Pod


def _find(here: Namespace) -> Iterator[Candidate]:
    deployments = [
        each
        for key, each in here.workloads.items()
        if key.startswith("Deployment/") and rook.SELECTOR.matches(each.metadata.labels)
    ]
    if deployments:
        name = rook.cluster_name(deployments) or here.name
        spec = {"ceph": {"cluster": name}}
        yield Candidate(name, f"{rook.KIND} {name}", spec, here.picked(rook.SCOPE))


def _volume_uses(pod: Pod, _: Mapping[str, Any], owners: Owners) -> list[Use]:
    templates = (
        each.spec.template.spec
        for each in owners.deployments
        if each.spec.selector.matches(pod.metadata.labels)
    )
    data = rook.data_volumes(rook.as_deployed(pod.spec, next(templates, None)))
    return [Use(each, True, "Rook keeps an OSD or a monitor there") for each in data]


DISCOVERY = Discovery(find=_find, volume_uses=_volume_uses, pins_host_paths=True)
