"""The cache of NodeUpgrades, each with its spec and status decoded."""

from dataclasses import dataclass
from typing import Self

from pydantic import ValidationError

from nodeevictor.kube import objects
from nodeevictor.kube.client import Kube
from nodeevictor.kube.resources import NODE_UPGRADES
from nodeevictor.kube.topics import Topic
from nodeevictor.kube.watch import Watch
from nodeevictor.model import names
from nodeevictor.model.annotations import Annotations, read_annotations
from nodeevictor.model.node_upgrade import NodeUpgradeSpec, NodeUpgradeStatus
from nodeevictor.model.schema import problems


@dataclass(frozen=True, kw_only=True)
class NodeUpgrade:
    """A NodeUpgrade, decoded. A part that cannot be read is None, and `problem` says why."""

    source: objects.NodeUpgrade
    spec: NodeUpgradeSpec | None
    status: NodeUpgradeStatus | None
    problem: str
    annotations: Annotations

    @classmethod
    def of(cls, source: objects.NodeUpgrade) -> Self:
        """Decode an object of the API server."""
        spec, status, problem = None, None, ""
        try:
            status = NodeUpgradeStatus.model_validate(source.status, extra="ignore")
        except ValidationError:
            problem = "its status is damaged, or from a newer nodeevictor"
        try:
            spec = NodeUpgradeSpec.model_validate(source.spec)
        except ValidationError as error:
            found = problems(error, NodeUpgradeSpec)
            problem = "; ".join(f"spec.{key}: {text}" for key, text in found)
        annotations = read_annotations(source.metadata.annotations, source.metadata.uid)
        return cls(
            source=source, spec=spec, status=status, problem=problem, annotations=annotations
        )

    @property
    def name(self) -> str:
        """The object's name."""
        return self.source.metadata.name

    @property
    def uid(self) -> str:
        """The object's UID."""
        return self.source.metadata.uid

    @property
    def fixed_spec(self) -> NodeUpgradeSpec | None:
        """The spec or, if an edit has spoilt it, only the fields that cannot be edited."""
        fixed = {key: self.source.spec.get(key) for key in ("nodes", "platform")}
        try:
            return self.spec or NodeUpgradeSpec.model_validate(fixed)
        except ValidationError:
            return None

    @property
    def is_deleted(self) -> bool:
        """Whether it has been deleted, and waits only for its finalizer."""
        return self.source.metadata.deletion_timestamp is not None

    @property
    def is_approved(self) -> bool:
        """Whether a person has approved it. The UID keeps a copied manifest from counting."""
        return self.source.metadata.annotations.get(names.APPROVED, "").strip() == self.uid


class NodeUpgrades:
    """The watch on NodeUpgrades. Drains do not wait for it, so the CRD may be missing."""

    def __init__(self, kube: Kube, period: float):
        self.by_name: dict[str, NodeUpgrade] = {}
        self.changed: Topic[[NodeUpgrade | None, NodeUpgrade | None]] = Topic()  # old, new
        self.listed: Topic[[]] = Topic()
        self.watch = Watch(
            kube,
            NODE_UPGRADES.path(),
            objects.NodeUpgrade,
            period=period,
            on_change=self._changed,
            on_sync=self.listed.publish,
        )

    def _changed(self, old: objects.NodeUpgrade | None, new: objects.NodeUpgrade | None) -> None:
        before = self.by_name.pop(old.metadata.name, None) if old else None
        after = NodeUpgrade.of(new) if new else None
        if after:
            self.by_name[after.name] = after
        self.changed.publish(before, after)


async def set_finalizer(kube: Kube, upgrade: objects.NodeUpgrade, *, present: bool) -> None:
    """Put our finalizer on a NodeUpgrade, or take it off."""
    meta = upgrade.metadata
    if present != (names.UPGRADE_FINALIZER in meta.finalizers):
        others = [each for each in meta.finalizers if each != names.UPGRADE_FINALIZER]
        finalizers = [*others, names.UPGRADE_FINALIZER] if present else others
        changes = {"resourceVersion": meta.resource_version, "finalizers": finalizers}
        await kube.patch(NODE_UPGRADES.path(name=meta.name), {"metadata": changes})
