"""Provisions volumes as folders: local ones under their node, zonal ones apart from it."""

import contextlib
import os
import shutil
from pathlib import Path

from nodeevictor.kube.client import Json, Kube
from nodeevictor.kube.errors import ConflictError
from nodeevictor.kube.resources import CLAIMS, NODES, VOLUMES
from nodeevictor.lab.errors import LabError
from nodeevictor.lab.objects import HOSTNAME_LABEL, ZONE_LABEL, Object, View, manifest

LOCAL = "local"
ZONAL = "zonal"
_PROVISIONERS = {LOCAL: "local.lab.nodeevictor.io", ZONAL: "zonal.lab.nodeevictor.io"}
_PROVISIONED_BY = "pv.kubernetes.io/provisioned-by"
_SELECTED_NODE = "volume.kubernetes.io/selected-node"


def storage_classes() -> list[Json]:
    """With the registration of the zonal class's CSI driver."""
    driver = manifest(
        "storage.k8s.io/v1", "CSIDriver", _PROVISIONERS[ZONAL], spec={"attachRequired": True}
    )
    classes = [
        manifest(
            "storage.k8s.io/v1",
            "StorageClass",
            name,
            provisioner=provisioner,
            volumeBindingMode="WaitForFirstConsumer",
        )
        for name, provisioner in _PROVISIONERS.items()
    ]
    return [*classes, driver]


def node_of(volume: Object) -> str | None:
    """The node that holds a volume of the class `local`."""
    if volume.metadata.annotations.get(_PROVISIONED_BY) != _PROVISIONERS[LOCAL]:
        return None
    term = volume.spec["nodeAffinity"]["required"]["nodeSelectorTerms"][0]
    return str(term["matchExpressions"][0]["values"][0])


class Volumes:
    def __init__(self, kube: Kube, view: View, folder: Path):
        self._kube = kube
        self._view = view
        self._folder = folder

    def folder_of_claim(self, namespace: str, name: str, node: str = "") -> Path:
        """Where the claim's files are. `node` places a local volume that a test made itself."""
        claim = self._view.claims.get(name, namespace)
        volume = self._view.volumes.get(claim.spec.get("volumeName", "")) if claim else None
        if not volume:
            raise LabError(f"the claim {name} is not bound")
        return self._folder_of(volume, node)

    def host_path(self, node: str, path: str) -> Path:
        return self._disk(node) / "host" / os.path.normpath("/" + path).lstrip("/")

    def wipe(self, node: str) -> None:
        shutil.rmtree(self._disk(node), ignore_errors=True)

    async def reconcile(self) -> None:
        for claim in list(self._view.claims.items.values()):
            if (
                claim.spec.get("storageClassName") in _PROVISIONERS
                and _SELECTED_NODE in claim.metadata.annotations
                and not claim.spec.get("volumeName")
                and not claim.is_terminating
                and not self._view.volumes.get(f"pvc-{claim.uid}")
            ):
                await self._provision(claim)
        for volume in list(self._view.volumes.items.values()):
            if (
                volume.metadata.annotations.get(_PROVISIONED_BY) in _PROVISIONERS.values()
                and volume.status.get("phase") == "Released"
                and volume.spec["persistentVolumeReclaimPolicy"] == "Delete"
                and not volume.is_terminating
            ):
                shutil.rmtree(self._folder_of(volume), ignore_errors=True)
                await self._kube.delete(VOLUMES.path(name=volume.name))

    async def _provision(self, claim: Object) -> None:
        selected = claim.metadata.annotations[_SELECTED_NODE]
        node = await self._kube.find(NODES.path(name=selected), Object)
        if not node:  # the scheduler chooses again once the annotation is gone
            retract = {"metadata": {"annotations": {_SELECTED_NODE: None}}}
            await self._kube.patch(CLAIMS.path(claim.namespace, claim.name), retract)
            return
        name, storage_class = f"pvc-{claim.uid}", claim.spec["storageClassName"]
        if storage_class == LOCAL:
            label, source = HOSTNAME_LABEL, {"local": {"path": f"/mnt/disks/{name}"}}
        else:
            label = ZONE_LABEL if ZONE_LABEL in node.metadata.labels else HOSTNAME_LABEL
            source = {"csi": {"driver": _PROVISIONERS[ZONAL], "volumeHandle": name}}
        place = {"key": label, "operator": "In", "values": [node.metadata.labels[label]]}
        spec = {
            **source,
            "storageClassName": storage_class,
            "capacity": claim.spec["resources"]["requests"],
            "accessModes": claim.spec["accessModes"],
            "persistentVolumeReclaimPolicy": "Delete",
            "claimRef": {"namespace": claim.namespace, "name": claim.name, "uid": claim.uid},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [place]}]}},
        }
        metadata = {"name": name, "annotations": {_PROVISIONED_BY: _PROVISIONERS[storage_class]}}
        with contextlib.suppress(ConflictError):
            await self._kube.create(VOLUMES.path(), {"metadata": metadata, "spec": spec})

    def _folder_of(self, volume: Object, node: str = "") -> Path:
        if "local" in volume.spec or "hostPath" in volume.spec:
            return self._disk(node_of(volume) or node) / volume.name
        return self._folder / "network" / volume.name

    def _disk(self, node: str) -> Path:
        return self._folder / f"node-{node}"
