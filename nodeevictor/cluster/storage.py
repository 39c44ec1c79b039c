"""Finds out where a member's data lives: on which kind of volume, and on which node."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from nodeevictor.cluster.caches import Cluster
from nodeevictor.cluster.durability import (
    DELETE_WITH_LOCAL,
    DISPOSABLE,
    HOSTNAME,
    LOCAL,
    NETWORK,
    Catalog,
    Durability,
    classify,
    classify_inline,
    is_tied_to_node,
    override_advice,
)
from nodeevictor.drivers.common.contract import ExpectedMember
from nodeevictor.drivers.common.volumes import SCRATCH, DataDirectory, as_data_directory
from nodeevictor.kube.objects import Node, NodeTerm, Pod, PodVolume, Volume
from nodeevictor.model.schema import nearest
from nodeevictor.model.snapshot import Storage


@dataclass(slots=True)
class DataLocation:
    """Where one member's data lives. A field that `Member` also has means the same here."""

    storage: Storage = Storage.NONE
    loses_data_with_pod: bool = False
    disk_node: str | None = None  # only looked for while the pod is on no node
    traceable: bool = False  # False if the volumes cannot tell which node has the disk
    is_stranded: bool = False  # a claim is bound to a volume that no node can reach
    data_claims: list[str] = field(default_factory=list)
    local_claims: list[str] = field(default_factory=list)
    local_volumes: list[str] = field(default_factory=list)
    untied_claims: list[str] = field(default_factory=list)  # local ones that name no node
    network_claims: list[str] = field(default_factory=list)
    disposable_claims: list[str] = field(default_factory=list)
    is_known_local_untied: bool = False  # one of those is local on evidence
    claims_obstacle: str = ""
    doubts: list[str] = field(default_factory=list)
    volumes: list[str] = field(default_factory=list)  # those that its claims name, even if gone

    def add(self, storage: Storage) -> None:
        """Count one more volume of this kind. The kind that is tied most to the node prevails."""
        self.storage = max(self.storage, storage)
        self.loses_data_with_pod |= storage is Storage.EPHEMERAL


def locate(
    expected: ExpectedMember,
    namespace: str,
    cluster: Cluster,
    stated: Mapping[str, str] | None = None,
    shared: Collection[str] = (),
) -> DataLocation:
    """Return where a member's data lives, from its volumes and the caches.

    `stated` is the policy's `volumes`, and `shared` has the claims that several members use.
    """
    stated = stated or {}
    data = as_stated(expected.volumes, expected.pod, stated)
    found = DataLocation(traceable=bool(data))
    scheduled = bool(expected.pod and expected.pod.spec.node_name)
    stays = bool(expected.pin) or expected.pod is None or is_pinned(expected.pod)
    network: list[tuple[PodVolume, str, Volume]] = []
    for source in data:
        if source.persistent_volume_claim:
            name = source.persistent_volume_claim.claim_name
            kind = stated.get(source.name, "")
            if volume := _add_claim(found, source, name, namespace, cluster, kind, scheduled):
                network.append((source, name, volume))
            elif stays and _is_bare_host_path(name, namespace, cluster):
                found.add(Storage.LOCAL)  # the pod's own pin brings it back to that path
                found.traceable = False
            continue
        storage = classify_inline(source, stated.get(source.name, ""), is_pinned=stays).storage
        found.add(storage)
        if source.host_path is not None and storage is not Storage.NETWORK:
            pinned = cluster.nodes_labelled(*expected.pin) if expected.pin and not scheduled else []
            found.disk_node = found.disk_node or _only(pinned)
            found.traceable = False
        if storage is not Storage.NETWORK:
            _doubt_its_use(found, source)
    for source, name, volume in network if found.local_claims else ():
        is_consented = stated.get(source.name) == DELETE_WITH_LOCAL
        _add_companion(found, source, name, volume, name in shared, is_consented)
    if 0 < len(found.untied_claims) < len(found.local_claims):
        found.claims_obstacle = (
            f"Nothing shows which node has its claim {found.untied_claims[0]}, which would have "
            f"to be deleted too. Say under volumes in the DrainPolicy that it is {NETWORK} or "
            f"{DISPOSABLE}, or set deleteClaims: false"
        )
    if expected.pod and found.is_known_local_untied and not scheduled:
        found.is_stranded |= fits_no_node(expected.pod, cluster.nodes.items.values())
    for source in expected.pod.spec.volumes if expected.pod and stated else ():
        if stated.get(source.name) == DISPOSABLE and source.persistent_volume_claim:
            name = source.persistent_volume_claim.claim_name
            _add_disposable(found, name, namespace, cluster, scheduled)
    return found


def as_stated(
    data: tuple[PodVolume, ...], pod: Pod | None, stated: Mapping[str, str]
) -> tuple[PodVolume, ...]:
    """Return the volumes that hold data: the driver's choice, corrected by the policy's."""
    if not stated:
        return data
    known = {each.name: each for each in (*(pod.spec.volumes if pod else ()), *data)}
    named = [known[name] for name, kind in stated.items() if name in known and kind != DISPOSABLE]
    rest = (v for v in data if v.name not in stated and not (named and v.name == SCRATCH.name))
    return (*(v if stated[v.name] == NETWORK else as_data_directory(v) for v in named), *rest)


def unknown_volume(stated: Mapping[str, str], pods: Collection[Pod]) -> str:
    """Return a complaint if the policy calls a volume local that no pod has, else "".

    The name may be mistyped, and the volume that was meant would then be at risk.
    """
    local = sorted(name for name, kind in stated.items() if kind == LOCAL)
    names = sorted({each.name for pod in pods for each in pod.spec.volumes}) if local else []
    for name in local if names else ():
        if name not in names:
            hint = f"the nearest is {nearest(name, names)}"
            return f"spec.volumes: no member has a volume named {name}; {hint}"
    return ""


def _add_claim(
    found: DataLocation,
    source: PodVolume,
    name: str,
    namespace: str,
    cluster: Cluster,
    stated: str,
    scheduled: bool,
) -> Volume | None:
    """Add a claim to `found`, and return its volume if that outlives the node."""
    claim = cluster.claims.get(name, namespace)
    volume = cluster.volumes.get(claim.spec.volume_name) if claim else None
    found.data_claims.append(name)
    found.volumes += [claim.spec.volume_name] if claim else []
    if scheduled and claim and claim.metadata.deletion_timestamp:
        found.add(Storage.EPHEMERAL)  # only the pod keeps the claim from going
    if volume is None:
        found.add(Storage.LOCAL)
        found.traceable &= scheduled or not (claim and claim.spec.volume_name)
        return None
    durability = classify(volume.spec, cluster.catalog, stated)
    found.add(durability.storage)
    if durability.storage is Storage.NETWORK:
        return volume
    if durability.is_doubt:
        advice = override_advice(source.name, volume.spec)
        found.doubts.append(f"{_counts_as_local(name, durability)} {advice}")
    if durability.storage is not Storage.LOCAL:
        return None
    found.local_claims.append(name)
    found.local_volumes.append(volume.metadata.name)
    if not is_tied_to_node(volume.spec, cluster.catalog):
        found.add(Storage.EPHEMERAL)  # on another node, the pod would get an empty disk
        found.traceable = False
        found.untied_claims.append(name)
        if not durability.is_doubt:
            found.is_known_local_untied = True
            found.doubts.append(
                f"{_counts_as_local(name, durability)} Nothing keeps its pod there."
            )
    elif not scheduled:
        homes = nodes_of(volume, _candidates(volume, cluster)) or []
        found.disk_node = found.disk_node or _only(homes)
        found.traceable &= len(homes) == 1
        found.is_stranded |= not homes
    return None


def _is_bare_host_path(name: str, namespace: str, cluster: Cluster) -> bool:
    """Whether a claim's volume is a host path that names no node."""
    claim = cluster.claims.get(name, namespace)
    volume = cluster.volumes.get(claim.spec.volume_name) if claim else None
    return volume is not None and volume.spec.host_path is not None and not volume.spec.node_terms


def _counts_as_local(claim: str, durability: Durability) -> str:
    return f"The claim {claim} counts as a local disk, since {durability.reason}."


def _doubt_its_use(found: DataLocation, source: PodVolume) -> None:
    if source.name == SCRATCH.name:
        found.doubts.append(
            "No volume is known to take what the database writes. If one does, name it under "
            "volumes in the DrainPolicy."
        )
    elif not isinstance(source, DataDirectory):
        found.doubts.append(
            f"The volume {source.name} counts as data, since the database may write to it. If "
            f"it holds none, set volumes: {{{source.name}: {DISPOSABLE}}} in the DrainPolicy."
        )


def _add_companion(
    found: DataLocation,
    source: PodVolume,
    name: str,
    volume: Volume,
    is_shared: bool,
    is_consented: bool,
) -> None:
    """Decide whether a network claim is deleted together with the member's local claims.

    A member cannot start on half of its files. But a claim may also hold its only backups.
    """
    is_share = "ReadWriteMany" in volume.spec.access_modes and not is_consented
    has_its_files = isinstance(source, DataDirectory)
    if has_its_files and is_shared:
        found.claims_obstacle = (
            f"Its network claim {name} would have to be deleted with its local one, and other "
            "members use it too. Set deleteClaims: false, and clear the member's files yourself"
        )
    elif has_its_files and not is_share:
        found.network_claims.append(name)
    elif has_its_files or not (is_shared or is_share):
        remedy = (
            f"Set volumes: {{{source.name}: {DELETE_WITH_LOCAL}}} in the DrainPolicy to have it "
            f"deleted, or {{{source.name}: {DISPOSABLE}}} if the database starts without its files"
            ", and it is left alone"
        )
        found.claims_obstacle = (
            f"Nothing shows whether its network claim {name} must be deleted with its local "
            f"one. {remedy if source.name else 'That is judged again once it has a pod'}"
        )


def _add_disposable(
    found: DataLocation, name: str, namespace: str, cluster: Cluster, scheduled: bool
) -> None:
    """Note a local claim that holds no data, since it still ties its pod to the node."""
    claim = cluster.claims.get(name, namespace)
    volume = cluster.volumes.get(claim.spec.volume_name) if claim else None
    found.volumes += [claim.spec.volume_name] if claim else []
    if volume and is_node_local(volume, cluster.catalog):
        found.disposable_claims.append(name)
        found.is_stranded |= not scheduled and not nodes_of(volume, _candidates(volume, cluster))


def _only(nodes: list[Node]) -> str | None:
    return nodes[0].metadata.name if len(nodes) == 1 else None


def is_node_local(volume: Volume, catalog: Catalog, stated: str = "") -> bool:
    """Whether the volume is a local disk whose node affinity says which node has it."""
    is_local = classify(volume.spec, catalog, stated).storage is Storage.LOCAL
    return is_local and is_tied_to_node(volume.spec, catalog)


def volumes_of(pod: Pod, cluster: Cluster) -> list[Volume]:
    """Return the cached PersistentVolumes that are bound to the pod's claims."""
    sources = (volume.persistent_volume_claim for volume in pod.spec.volumes)
    claims = (cluster.claims.get(s.claim_name, pod.metadata.namespace) for s in sources if s)
    volumes = (cluster.volumes.get(claim.spec.volume_name) for claim in claims if claim)
    return [volume for volume in volumes if volume]


def lasting_affinities(volumes: Iterable[Volume], catalog: Catalog) -> list[tuple[NodeTerm, ...]]:
    """Return the node affinity of each volume that a pod keeps when it moves."""
    return [each.spec.node_terms for each in volumes if not is_node_local(each, catalog)]


def is_pinned(pod: Pod) -> bool:
    """Whether the pod can only ever run on one node."""
    if HOSTNAME in (pod.spec.node_selector or {}):
        return True
    terms = pod.spec.node_terms or ()
    if len(terms) != 1:
        return False
    (term,) = terms
    return any(
        each.key in (HOSTNAME, "metadata.name") and each.operator == "In" and len(each.values) == 1
        for each in (*term.match_expressions, *term.match_fields)
    )


def fits_no_node(pod: Pod, nodes: Iterable[Node]) -> bool:
    """Whether the pod's node affinity matches none of the nodes.

    AKS's local driver writes a disk's node into the pod's affinity, and not into the volume's.
    """
    return bool(pod.spec.node_terms) and not any(map(pod.spec.selects, nodes))


def _candidates(volume: Volume, cluster: Cluster) -> Iterable[Node]:
    """Return every node that can reach the volume, and few others."""
    found: dict[str, Node] = {}
    for term in volume.spec.node_terms:
        wanted = next((each for each in term.match_expressions if each.operator == "In"), None)
        if wanted is None:
            return cluster.nodes.items.values()
        for value in wanted.values:
            found |= {n.metadata.name: n for n in cluster.nodes_labelled(wanted.key, value)}
    return found.values()


def nodes_of(volume: Volume, nodes: Iterable[Node]) -> list[Node] | None:
    """Return the nodes that can reach the volume, or None if it has no node affinity."""
    terms = volume.spec.node_terms
    return [n for n in nodes if any(term.matches(n) for term in terms)] if terms else None
