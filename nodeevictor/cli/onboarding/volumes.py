"""What is concluded of each volume of a database's pods, and why, for `init` and `doctor`. Pure."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from nodeevictor.cli.onboarding.inventory import Inventory
from nodeevictor.cluster.durability import DISPOSABLE, classify, classify_inline, override_advice
from nodeevictor.cluster.storage import as_stated, is_pinned
from nodeevictor.drivers.common import volumes
from nodeevictor.drivers.common.discovery import Owners, uses_by_layout
from nodeevictor.drivers.common.info import DriverInfo
from nodeevictor.drivers.common.volumes import Use
from nodeevictor.drivers.registry import driver_of
from nodeevictor.kube.objects import Pod, PodVolume
from nodeevictor.model.snapshot import Storage

_FATES = {
    Storage.NETWORK: "outlives its node",
    Storage.EPHEMERAL: "dies with its pod",
    Storage.LOCAL: "dies with its node",
}


@dataclass(frozen=True, slots=True)
class Conclusion:
    """Whether one volume holds data, and whether that data outlives its node."""

    volume: str  # its name in the pod
    storage: Storage  # NONE if it holds no data
    text: str  # a sentence that says what and why, with no full stop
    advice: str = ""  # a sentence that names the overrides, if it is local for want of evidence

    @property
    def dies_with_node(self) -> bool:
        """Whether the volume holds data that is lost with its node."""
        return self.storage > Storage.NETWORK

    @property
    def line(self) -> str:
        """The conclusion and its advice, as text to print."""
        return f"{self.text}. {self.advice}".rstrip()


def conclude(
    pods: Iterable[Pod], spec: Mapping[str, Any], inventory: Inventory
) -> list[Conclusion]:
    """Return a conclusion for each volume of the pods, under the policy with this `spec`.

    A conclusion that several pods share is returned once.
    """
    return list(dict.fromkeys(each for pod in pods for each in _of_pod(pod, spec, inventory)))


def _of_pod(pod: Pod, spec: Mapping[str, Any], inventory: Inventory) -> Iterator[Conclusion]:
    stated = spec.get("volumes") or {}
    info = driver_of(spec)
    operator_pins = info is not None and info.discovery.pins_host_paths
    uses = {use.volume.name: use for use in _uses(pod, info, spec, inventory)}
    data = as_stated(tuple(use.volume for use in uses.values() if use.holds_data), pod, stated)
    for source in data:
        why = "the policy says so" if source.name in stated else uses[source.name].reason
        yield _of_data(source, why, pod, stated.get(source.name, ""), inventory, operator_pins)
    for name in sorted(uses.keys() - {each.name for each in data} - {volumes.SCRATCH.name}):
        why = "the policy says so" if stated.get(name) == DISPOSABLE else uses[name].reason
        yield Conclusion(name, Storage.NONE, f"{_title(name)} holds no data, since {why}")


def _of_data(
    source: PodVolume, why: str, pod: Pod, stated: str, inventory: Inventory, operator_pins: bool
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
        found = classify_inline(source, stated, is_pinned=operator_pins or is_pinned(pod))
    fate = "counts as a local disk" if found.is_doubt else _FATES[found.storage]
    return Conclusion(source.name, found.storage, f"{holds} It {fate}: {found.reason}", advice)


def _title(name: str) -> str:
    """Return a sentence's subject. A stand-in for a volume already has a phrase as its name."""
    return name[0].upper() + name[1:] if " " in name else f"The volume {name}"


def _uses(
    pod: Pod, info: DriverInfo | None, spec: Mapping[str, Any], inventory: Inventory
) -> list[Use]:
    namespace = pod.metadata.namespace
    owners = Owners(
        [each for each in inventory.stateful_sets if each.metadata.namespace == namespace],
        [each for each in inventory.deployments if each.metadata.namespace == namespace],
    )
    if info is None:
        return uses_by_layout(volumes.WORKLOAD)(pod, {}, owners)
    return info.discovery.volume_uses(pod, spec[info.name], owners)
