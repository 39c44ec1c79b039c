"""Cache transforms, which trim an object before a watch keeps it.

What nothing reads from a cache is dropped, and a name that several collections mention is interned.
"""

from collections.abc import Callable, Collection
from sys import intern

from msgspec.structs import replace

from nodeevictor.kube.objects import (
    DATA_VARIABLES,
    Claim,
    ClaimMeta,
    ClaimSpec,
    Container,
    Identity,
    Node,
    NodeCondition,
    NodeTerm,
    NodeTerms,
    Pod,
    PodCondition,
    PodVolume,
    Volume,
    VolumeAffinity,
    claim_volume,
)
from nodeevictor.model import names

_READY = (PodCondition(type="Ready", status="True"),)
_TOKEN_VOLUME = "kube-api-access-"  # each pod gets one, under a name of its own


def node(whole: Node, keep: Collection[str], is_sign: Callable[[NodeCondition], bool]) -> Node:
    """Return the node with only the annotations and conditions that are read.

    Those are nodeevictor's annotations, the ones in `keep`, and the conditions that are a sign.
    """
    meta = whole.metadata
    labels = {key: intern(value) for key, value in meta.labels.items()}
    kept = {k: v for k, v in meta.annotations.items() if k in keep or k.startswith(names.GROUP)}
    meta = replace(meta, name=intern(meta.name), labels=labels, our_annotations=kept)
    status = replace(whole.status, conditions=tuple(filter(is_sign, whole.status.conditions)))
    return replace(whole, metadata=meta, status=status)


def pod(whole: Pod) -> Pod:
    """Return the pod without its token volumes, most variables, and all conditions but Ready.

    A driver that needs more lists its pods live.
    """
    meta, spec = whole.metadata, whole.spec
    labels = {key: intern(value) for key, value in meta.labels.items()}
    tokens = {
        each.name
        for each in spec.volumes
        if each.name.startswith(_TOKEN_VOLUME) and not each.is_persistent_kind
    }
    volumes = tuple(_pod_volume(each) for each in spec.volumes if each.name not in tokens)
    spec = replace(
        spec,
        containers=tuple(_container(each, tokens) for each in spec.containers),
        init_containers=tuple(_container(each, tokens) for each in spec.init_containers),
    )
    return Pod(
        metadata=replace(meta, name=intern(meta.name), labels=labels),
        spec=replace(spec, node_name=intern(spec.node_name), volumes=volumes),
        status=replace(whole.status, conditions=_READY if whole.is_ready else ()),
    )


def claim(whole: Claim) -> Claim:
    """Return the claim with only its name, its volume and its deletion time.

    It has no UID, so whoever deletes a claim must read it live.
    """
    meta = whole.metadata
    return Claim(
        metadata=ClaimMeta(
            name=intern(meta.name),
            namespace=meta.namespace,
            deletion_timestamp=meta.deletion_timestamp,
        ),
        spec=ClaimSpec(volume_name=intern(whole.spec.volume_name)),
    )


def volume(whole: Volume) -> Volume:
    """Return the PersistentVolume with only its name and its spec."""
    spec = whole.spec
    if spec.node_affinity and spec.node_affinity.required:
        terms = tuple(map(_node_term, spec.node_affinity.required.node_selector_terms))
        affinity = VolumeAffinity(required=NodeTerms(node_selector_terms=terms))
        spec = replace(spec, node_affinity=affinity)
    return Volume(metadata=Identity(name=intern(whole.metadata.name)), spec=spec)


def _container(whole: Container, tokens: Collection[str]) -> Container:
    """Return the container with only the variables that name a data directory.

    Other variables may hold passwords.
    """
    return replace(
        whole,
        env=tuple(each for each in whole.env if each.name in DATA_VARIABLES),
        volume_mounts=tuple(each for each in whole.volume_mounts if each.name not in tokens),
    )


def _node_term(whole: NodeTerm) -> NodeTerm:
    wanted = (replace(r, values=tuple(map(intern, r.values))) for r in whole.match_expressions)
    return replace(whole, match_expressions=tuple(wanted))


def _pod_volume(whole: PodVolume) -> PodVolume:
    source = whole.persistent_volume_claim
    return claim_volume(intern(source.claim_name), whole.name) if source else whole
