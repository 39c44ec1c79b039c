"""Whether a volume outlives its node, and why. Pure, and used by the daemon and the commands.

A volume is local unless there is evidence to the contrary. A missing node affinity is no evidence,
and neither is an attachment by itself: some drivers of local disks show both.
"""

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Self

from nodeevictor.cluster import csi_drivers
from nodeevictor.kube.objects import CsiDriver, CsiSource, Node, PodVolume, StorageClass, VolumeSpec
from nodeevictor.model import names
from nodeevictor.model.snapshot import Storage

HOSTNAME = "kubernetes.io/hostname"
LOCAL, NETWORK, DISPOSABLE = "Local", "Network", "Disposable"  # what an override can state
DELETE_WITH_LOCAL = "DeleteWithLocal"  # on the network, and of no use without the local volume
# Kubernetes itself defines these labels as failure domains.
_FAILURE_DOMAINS = frozenset(
    f"{domain}/{name}"
    for domain in ("topology.kubernetes.io", "failure-domain.beta.kubernetes.io")
    for name in ("zone", "region")
)
_NETWORK_SOURCES = {
    "nfs": "an NFS share",
    "iscsi": "an iSCSI disk",
    "fc": "a Fibre Channel disk",
    "rbd": "a Ceph image",
    "cephfs": "a CephFS share",
    "glusterfs": "a GlusterFS share",
    "aws_elastic_block_store": "an EBS volume",
    "gce_persistent_disk": "a Persistent Disk",
    "azure_disk": "an Azure disk",
    "azure_file": "an Azure file share",
    "cinder": "a Cinder volume",
    "vsphere_volume": "a vSphere volume",
}


@dataclass(frozen=True, slots=True)
class Catalog:
    """What the cluster says of its storage.

    It looks up a StorageClass or a CSIDriver by name, and tells whether nodes share a label's
    value.
    """

    storage_class: Callable[[str], StorageClass | None] = lambda name: None
    csi_driver: Callable[[str], CsiDriver | None] = lambda name: None
    is_shared: Callable[[str], bool] = lambda label: False

    @classmethod
    def of(
        cls, classes: Iterable[StorageClass], drivers: Iterable[CsiDriver], nodes: Iterable[Node]
    ) -> Self:
        """Return the catalog of these listed objects."""
        return cls(
            {each.metadata.name: each for each in classes}.get,
            {each.metadata.name: each for each in drivers}.get,
            functools.cache(functools.partial(is_shared, nodes=tuple(nodes))),
        )


@dataclass(frozen=True, slots=True)
class Durability:
    """Whether a volume outlives its pod and its node, and the evidence for that."""

    storage: Storage
    reason: str  # a clause about the volume
    is_doubt: bool = False  # it counts as local only for want of evidence


def is_shared(label: str, nodes: Iterable[Node]) -> bool:
    """Whether two nodes have the same value of the label, which then cannot identify a node."""
    values = [node.metadata.labels[label] for node in nodes if label in node.metadata.labels]
    return len(set(values)) < len(values)


def classify(spec: VolumeSpec, catalog: Catalog, stated: str = "") -> Durability:
    """Return the durability of a PersistentVolume.

    `stated` is what the policy's `volumes` says of it, which overrides its StorageClass.
    """
    source, stated = "the policy", NETWORK if stated == DELETE_WITH_LOCAL else stated
    storage_class = catalog.storage_class(spec.storage_class_name)
    annotations = storage_class.metadata.annotations if storage_class else {}
    if not stated and names.STORAGE in annotations:
        source, written = f"the StorageClass {spec.storage_class_name}", annotations[names.STORAGE]
        stated = written.strip().capitalize()
        if stated not in (LOCAL, NETWORK):
            mistake = f"{names.STORAGE}: {written[:40]!r}, which is neither {LOCAL} nor {NETWORK}"
            return Durability(Storage.LOCAL, f"{source} has {mistake}", is_doubt=True)
    if stated in (LOCAL, NETWORK):
        return Durability(Storage[stated.upper()], f"{source} says so")

    if spec.host_path is not None and not spec.node_terms:
        return Durability(Storage.EPHEMERAL, "it is a path on whichever node has the pod")
    if spec.local is not None or spec.host_path is not None:
        return Durability(Storage.LOCAL, "it is a path on one node")
    if spec.csi is not None:
        found = _of_driver(spec, spec.csi, storage_class, catalog)
    elif kind := next((v for k, v in _NETWORK_SOURCES.items() if getattr(spec, k)), None):
        found = Durability(Storage.NETWORK, f"it is {kind}")
    else:
        found = _doubt("it is of an unknown kind")
    if found.storage is Storage.NETWORK and _names_nodes(spec):
        return _doubt("its node affinity names single nodes")
    return found


def classify_inline(source: PodVolume, stated: str, *, is_pinned: bool) -> Durability:
    """Return the durability of a pod's volume that is not a claim.

    `is_pinned` says that the pod can run on only one node.
    """
    if source.host_path is None:
        return Durability(Storage.EPHEMERAL, "it is made afresh for each pod")
    if stated == NETWORK:
        return Durability(Storage.NETWORK, "the policy says so")
    if is_pinned:
        return Durability(Storage.LOCAL, "it is a path on the one node that the pod can have")
    return Durability(Storage.EPHEMERAL, "it is a path on whichever node has the pod")


def is_tied_to_node(spec: VolumeSpec, catalog: Catalog) -> bool:
    """Whether the volume's node affinity may name single nodes.

    Such an affinity brings a pod back to its local disk.
    """
    return _names_nodes(spec) or not _spans_nodes(spec, catalog)


def override_advice(pod_volume: str, spec: VolumeSpec) -> str:
    """Return a sentence on how to declare that a volume of unknown kind outlives its node."""
    ways = f"set volumes: {{{pod_volume}: {NETWORK}}} in the DrainPolicy"
    if name := spec.storage_class_name:
        ways = f"annotate the StorageClass {name} with {names.STORAGE}={NETWORK}, or {ways}"
    return f"If it outlives its node, {ways}."


def _of_driver(
    spec: VolumeSpec, csi: CsiSource, storage_class: StorageClass | None, catalog: Catalog
) -> Durability:
    driver = csi.driver
    if driver in csi_drivers.LOCAL:
        return Durability(Storage.LOCAL, f"{driver} uses the node's own disks")
    if csi_drivers.is_network(driver):
        return Durability(Storage.NETWORK, f"{driver} is network storage")
    if driver in csi_drivers.ON_THE_NODES:
        said: Mapping[str, object] = {
            **(storage_class.parameters if storage_class else {}),
            **csi.volume_attributes,
        }
        copies = str(said.get(csi_drivers.ON_THE_NODES[driver]))
        if copies.isdecimal() and int(copies[:9]) > 1:
            return Durability(Storage.NETWORK, f"{driver} keeps {copies} copies of it")
        return _doubt(f"{driver} keeps it on the nodes' own disks, and shows no second copy")

    unknown = f"its driver {driver} is not known"
    if is_tied_to_node(spec, catalog):
        return _doubt(f"{unknown}, and its node affinity may name a single node")
    if "ReadWriteMany" in spec.access_modes:
        return Durability(Storage.NETWORK, "several nodes can write to it at once")
    registration = catalog.csi_driver(driver)
    if not (registration and registration.spec.attach_required):
        return _doubt(f"{unknown}, and is not registered as one that attaches volumes")
    if not spec.node_terms:
        return _doubt(f"{unknown}, and does not say which nodes can attach it")
    return Durability(Storage.NETWORK, f"{driver} attaches it to any node of its topology")


def _doubt(reason: str) -> Durability:
    return Durability(Storage.LOCAL, reason, is_doubt=True)


def _names_nodes(spec: VolumeSpec) -> bool:
    return any(
        term.match_fields
        or any(each.key == HOSTNAME and each.operator == "In" for each in term.match_expressions)
        for term in spec.node_terms
    )


def _spans_nodes(spec: VolumeSpec, catalog: Catalog) -> bool:
    """Whether each label in the volume's node affinity stands for a group of nodes."""
    return all(
        each.key in _FAILURE_DOMAINS or catalog.is_shared(each.key)
        for term in spec.node_terms
        for each in term.match_expressions
    )
