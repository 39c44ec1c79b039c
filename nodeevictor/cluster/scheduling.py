"""Searches for a node that could take a pod, as the scheduler would."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from nodeevictor.cluster import fit
from nodeevictor.cluster.durability import Catalog
from nodeevictor.cluster.fit import FullPod
from nodeevictor.cluster.storage import lasting_affinities, nodes_of
from nodeevictor.kube.client import Kube
from nodeevictor.kube.objects import Compact, Node, Pod, Volume
from nodeevictor.kube.resources import NODES, PODS, VOLUMES

_PROVISIONED_BY = "pv.kubernetes.io/provisioned-by"
_STATIC_PROVISIONER = "local-volume-provisioner"


class _NodeStatus(Compact, frozen=True):
    allocatable: dict[str, str] = {}


class _Annotated(Compact, frozen=True):
    annotations: dict[str, str] = {}


class _AnnotatedVolume(Compact, frozen=True):
    metadata: _Annotated = _Annotated()


class _SizedNode(Compact, frozen=True):
    status: _NodeStatus = _NodeStatus()


@dataclass(frozen=True, slots=True)
class PodToSchedule:
    """A pod that needs another node, with its PersistentVolumes."""

    pod: Pod
    volumes: Sequence[Volume]
    catalog: Catalog


async def find_room(
    kube: Kube,
    pods_to_schedule: Iterable[PodToSchedule],
    nodes: Mapping[str, Node],
    marked: Collection[str],
    volumes: Iterable[Volume],
) -> dict[str, str]:
    """Return, by pod UID, why no unmarked node can take the pod, or "" if one can.

    The place found for one pod counts as taken for the next.
    """
    search = _Search(kube, nodes, marked, volumes)
    return {each.pod.metadata.uid: await search.place(each) for each in pods_to_schedule}


class _Search:
    def __init__(
        self,
        kube: Kube,
        nodes: Mapping[str, Node],
        marked: Collection[str],
        volumes: Iterable[Volume],
    ):
        self._kube = kube
        self._free_disks = [
            v for v in volumes if v.spec.local is not None and v.spec.claim_ref is None
        ]
        self._nodes = nodes
        self._open = [node for name, node in sorted(nodes.items()) if name not in marked]
        self._namespaces: dict[str, list[FullPod]] = {}
        self._contents: dict[str, tuple[dict[str, str], list[FullPod]]] = {}
        self._moved: dict[str, str] = {}

    async def place(self, to_schedule: PodToSchedule) -> str:
        """Reserve a node for the pod and return "", or return why no node can take it."""
        meta = to_schedule.pod.metadata
        if meta.namespace not in self._namespaces:
            listed = await self._kube.list_all(PODS.path(meta.namespace), FullPod)
            self._namespaces[meta.namespace] = listed
        pods = {pod.metadata.uid: pod for pod in self._namespaces[meta.namespace]}
        pod = pods.pop(meta.uid, None)
        if pod is None:
            return "its pod has just gone"
        if pod.metadata.controller is None:
            return "its pod has no controller, so nothing would make it again"
        peers = [
            (peer, node)
            for uid, peer in pods.items()
            if not peer.is_finished and not peer.is_terminating
            if (node := self._nodes.get(self._moved.get(uid, peer.spec.node_name)))
        ]
        refusals: Counter[str] = Counter()
        affinities = lasting_affinities(to_schedule.volumes, to_schedule.catalog)
        classes = [
            v.spec.storage_class_name for v in to_schedule.volumes if await self._is_static(v)
        ]
        for node in (each for each in self._open if each.metadata.name != pod.spec.node_name):
            disks = self._disks_on(node, classes)
            why = fit.unsuitable(pod, node, affinities)
            why = why or ("the lack of a free local disk" if len(disks) < len(classes) else "")
            why = why or fit.crowded(pod, node, peers, self._nodes.values())
            if not why:
                allocatable, residents = await self._look_into(node.metadata.name)
                if not (why := fit.lacking(pod, allocatable, residents)):
                    residents.append(pod)
                    self._free_disks = [each for each in self._free_disks if each not in disks]
                    self._moved[meta.uid] = node.metadata.name
                    return ""
            refusals[why] += 1
        ruled_out = (f"{why} rules out {count}" for why, count in refusals.most_common(3))
        return f"of the unmarked nodes, {', and '.join(ruled_out)}" if refusals else _ALL_MARKED

    async def _is_static(self, volume: Volume) -> bool:
        """Whether the volume is a local one that no provisioner makes on demand.

        A free one must then exist on the new node.
        """
        if volume.spec.local is None:
            return False
        live = await self._kube.find(VOLUMES.path(name=volume.metadata.name), _AnnotatedVolume)
        maker = live.metadata.annotations.get(_PROVISIONED_BY, "") if live else ""
        return not maker or maker.startswith(_STATIC_PROVISIONER)

    def _disks_on(self, node: Node, classes: Sequence[str]) -> list[Volume]:
        """Return a free local volume on the node for each storage class that has one."""
        wanted, found = Counter(classes), []
        for volume in self._free_disks if classes else ():
            if wanted[volume.spec.storage_class_name] and nodes_of(volume, [node]):
                wanted[volume.spec.storage_class_name] -= 1
                found.append(volume)
        return found

    async def _look_into(self, name: str) -> tuple[dict[str, str], list[FullPod]]:
        if name not in self._contents:
            node = await self._kube.find(NODES.path(name=name), _SizedNode) or _SizedNode()
            pods = await self._kube.list_all(PODS.path(), FullPod, fields=f"spec.nodeName={name}")
            self._contents[name] = node.status.allocatable, pods
        return self._contents[name]


_ALL_MARKED = "every other node is marked"
