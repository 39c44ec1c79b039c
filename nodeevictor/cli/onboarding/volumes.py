"""What is concluded of each volume of a database's pods, and why, for `init` and `doctor`. Pure."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from nodeevictor.cli.onboarding.inventory import Inventory
from nodeevictor.cluster.durability import DISPOSABLE, classify, classify_inline, override_advice
from nodeevictor.cluster.storage import as_stated, is_pinned
from nodeevictor.drivers.ceph import rook
from nodeevictor.drivers.common import volumes
from nodeevictor.drivers.common.volumes import Layout, Use
from nodeevictor.drivers.foundationdb import membership as foundationdb
from nodeevictor.kube.objects import Pod, PodVolume
from nodeevictor.model.snapshot import Storage

_FATES = {
    Storage.NETWORK: "outlives its node",
    Storage.EPHEMERAL: "dies with its pod",
    Storage.LOCAL: "dies with its node",
}
_LAYOUTS = {
    "foundationdb": volumes.FOUNDATIONDB,
    "opensearch": volumes.OPENSEARCH,
    "patroni": volumes.PATRONI,
}


@dataclass(frozen=True, slots=True)
class Conclusion:
    volume: str  # its name in the pod
    storage: Storage  # NONE if it holds no data
    text: str  # a sentence that says what and why, with no full stop
    advice: str = ""  # a sentence that names the overrides, if it is local for want of evidence

    @property
    def dies_with_node(self) -> bool:
        return self.storage > Storage.NETWORK

    @property
    def line(self) -> str:
        return f"{self.text}. {self.advice}".rstrip()


def conclude(
    pods: Iterable[Pod], spec: Mapping[str, Any], inventory: Inventory
) -> list[Conclusion]:
    """`spec` is a policy's. What is the same for several pods is said once."""
    return list(dict.fromkeys(each for pod in pods for each in _of_pod(pod, spec, inventory)))


def _of_pod(pod: Pod, spec: Mapping[str, Any], inventory: Inventory) -> Iterator[Conclusion]:
    stated = spec.get("volumes") or {}
    uses = {use.volume.name: use for use in _uses(pod, spec, inventory)}
    data = as_stated(tuple(use.volume for use in uses.values() if use.holds_data), pod, stated)
    for source in data:
        why = "the policy says so" if source.name in stated else uses[source.name].reason
        yield _of_data(source, why, pod, stated.get(source.name, ""), inventory, "ceph" in spec)
    for name in sorted(uses.keys() - {each.name for each in data} - {volumes.SCRATCH.name}):
        why = "the policy says so" if stated.get(name) == DISPOSABLE else uses[name].reason
        yield Conclusion(name, Storage.NONE, f"{_title(name)} holds no data, since {why}")


def _of_data(
    source: PodVolume, why: str, pod: Pod, stated: str, inventory: Inventory, is_rooks: bool
) -> Conclusion:
    holds, advice = f"{_title(source.name)} holds data, since {why}.", ""
    if claim := source.persistent_volume_claim:
        volume = (inventory.volumes or {}).get((pod.metadata.namespace, claim.claim_name))
        if volume is None:
            text = f"{holds} A claim of it has no volume yet, and counts as local until it has"
            return Conclusion(source.name, Storage.LOCAL, text)
        found = classify(volume.spec, inventory.catalog, stated)
        advice = override_advice(source.name, volume.spec) if found.is_doubt else ""
    else:
        found = classify_inline(source, stated, is_pinned=is_rooks or is_pinned(pod))
    fate = "counts as a local disk" if found.is_doubt else _FATES[found.storage]
    return Conclusion(source.name, found.storage, f"{holds} It {fate}: {found.reason}", advice)


def _title(name: str) -> str:
    """What stands for a volume, such as the container's file system, has a phrase for a name."""
    return name[0].upper() + name[1:] if " " in name else f"The volume {name}"


def _uses(pod: Pod, spec: Mapping[str, Any], inventory: Inventory) -> list[Use]:
    namespace = pod.metadata.namespace
    if "ceph" in spec:
        templates = (
            each.spec.template.spec
            for each in inventory.deployments
            if each.metadata.namespace == namespace
            if each.spec.selector.matches(pod.metadata.labels)
        )
        data = rook.data_volumes(rook.as_deployed(pod.spec, next(templates, None)))
        return [Use(each, True, "Rook keeps an OSD or a monitor there") for each in data]
    if "foundationdb" in spec and not foundationdb.keeps_data(foundationdb.class_of(pod, {})):
        return []
    layout = next((_LAYOUTS[name] for name in _LAYOUTS if name in spec), volumes.WORKLOAD)
    if "hook" in spec:
        layout = Layout(named=tuple(spec["hook"].get("volumes") or ()))
    sets = (each for each in inventory.stateful_sets if each.metadata.namespace == namespace)
    template = next(filter(None, (each.template_of(pod) for each in sets)), None)
    return volumes.uses(pod.spec, layout, template)
