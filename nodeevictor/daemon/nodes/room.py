"""Looks for somewhere that a member could go, when no drainer has asked for it."""

import asyncio
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import structlog

from nodeevictor.daemon.disks.durability import Catalog
from nodeevictor.daemon.disks.storage import lasting_affinities, nodes_of, volumes_of
from nodeevictor.daemon.nodes import fit
from nodeevictor.daemon.nodes.fit import FullPod
from nodeevictor.daemon.services import Bell, Services
from nodeevictor.kube.client import Kube
from nodeevictor.kube.errors import KubeError
from nodeevictor.kube.objects import Compact, Node, Pod, Volume
from nodeevictor.kube.resources import NODES, PODS, VOLUMES

log = structlog.get_logger()
_REFRESH_AFTER = 3.0
_GOOD_FOR = 15.0
_BUSY_SHARE = 0.2  # of the time, at most, goes on looking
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
class Traveller:
    pod: Pod
    volumes: Sequence[Volume]
    catalog: Catalog


async def find_room(
    kube: Kube,
    travellers: Iterable[Traveller],
    nodes: Mapping[str, Node],
    marked: Collection[str],
    volumes: Iterable[Volume],
) -> dict[str, str]:
    """By pod UID, why no node can take it, or "". Each place found is taken for the next pod."""
    search = _Search(kube, nodes, marked, volumes)
    return {each.pod.metadata.uid: await search.place(each) for each in travellers}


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

    async def place(self, traveller: Traveller) -> str:
        meta = traveller.pod.metadata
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
        affinities = lasting_affinities(traveller.volumes, traveller.catalog)
        classes = [v.spec.storage_class_name for v in traveller.volumes if await self._is_static(v)]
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
        """Whether its successor must exist already, as nothing makes such volumes on demand."""
        if volume.spec.local is None:
            return False
        live = await self._kube.find(VOLUMES.path(name=volume.metadata.name), _AnnotatedVolume)
        maker = live.metadata.annotations.get(_PROVISIONED_BY, "") if live else ""
        return not maker or maker.startswith(_STATIC_PROVISIONER)

    def _disks_on(self, node: Node, classes: Sequence[str]) -> list[Volume]:
        """A free one for each of these storage classes, as far as there are any."""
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


class RoomFinder:
    def __init__(self, services: Services):
        self._services = services
        self._wanted: list[Pod] = []
        self._found: dict[str, str] = {}
        self._good_until = 0.0
        self._bell = Bell()

    def why_none(self, pod_uid: str) -> str | None:
        """As `Member.no_room`."""
        return self._found.get(pod_uid) if self._services.clock() < self._good_until else None

    def want(self, pods: Iterable[Pod]) -> None:
        """A pod keeps the place that it has. One that is wanted again is looked for afresh."""
        by_uid = {pod.metadata.uid: pod for pod in pods}
        self._found = {uid: why for uid, why in self._found.items() if uid in by_uid}

        def turn(pod: Pod) -> tuple[bool, str, str]:
            meta = pod.metadata
            return self._found.get(meta.uid) != "", meta.namespace, meta.name

        self._wanted = sorted(by_uid.values(), key=turn)
        if any(self.why_none(pod.metadata.uid) is None for pod in self._wanted):
            self._bell.ring()

    async def run(self) -> None:
        services, pause = self._services, _REFRESH_AFTER
        cluster = services.cluster
        while True:
            await self._bell.wait(pause if self._wanted else None)
            if not self._wanted:
                continue
            began = services.clock()
            travellers = [
                Traveller(p, volumes_of(p, cluster), cluster.catalog) for p in self._wanted
            ]
            nodes = {node.metadata.name: node for node in cluster.nodes.items.values()}
            try:
                marked, volumes = set(cluster.marked_since), cluster.volumes.items.values()
                self._found = await find_room(services.kube, travellers, nodes, marked, volumes)
            except KubeError as error:
                log.warning("room not looked for", error=str(error))
                why = f"the nodes cannot be looked into ({error})"
                self._found = {each.pod.metadata.uid: why for each in travellers}
            pause = max(_REFRESH_AFTER, (services.clock() - began) / _BUSY_SHARE)
            self._good_until = services.clock() + max(_GOOD_FOR, 2 * pause)
            services.replan.ring()
            await asyncio.sleep(_REFRESH_AFTER / 10)
