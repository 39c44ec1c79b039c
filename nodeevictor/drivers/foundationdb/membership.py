"""Which pods are process groups, and which groups should exist. Does no I/O."""

from collections.abc import Collection, Mapping, Sequence

from nodeevictor.drivers.common.contract import ExpectedMember, Members
from nodeevictor.drivers.common.volumes import Layout, data_volumes
from nodeevictor.drivers.foundationdb import resource
from nodeevictor.drivers.foundationdb.resource import Cluster
from nodeevictor.kube.objects import ClaimSource, Pod, PodVolume
from nodeevictor.model.selectors import PodSelector, Selector

_DATA_VOLUME = "data"
_EMPTIED = "emptied"
_STRAY = "pod/"  # no group ID has a slash
LAYOUT = Layout(("/var/fdb/data",))


def selector_of(name: str, cluster: Cluster | None) -> Selector:
    """Return the labels of the cluster's pods: those in its spec, or the operator's default."""
    chosen = cluster.spec.labels.match_labels if cluster else None
    return Selector(dict(chosen or {resource.CLUSTER_LABEL: name}))


def pod_selector_of(name: str, cluster: Cluster | None) -> PodSelector:
    """Return the selector of the cluster's pods, with their owner and the prefix of their names."""
    return PodSelector(
        selector=selector_of(name, cluster),
        owner_kind=resource.KIND,
        owner_name=name,
        name_prefix=f"{name}-",
    )


def is_stray(seat_id: str) -> bool:
    """Whether this ID stands for a pod that names no group, or names the group of another pod."""
    return seat_id.startswith(_STRAY)


def class_of(pod: Pod, driver_state: Mapping[str, str]) -> str:
    """Return the pod's process class, or an empty string."""
    return pod.metadata.labels.get(driver_state.get("classLabel", resource.CLASS_LABEL), "")


def emptied_in(driver_state: Mapping[str, str]) -> frozenset[str]:
    """The groups that were proven to hold nothing, and whose pods are gone for good."""
    return frozenset(driver_state.get(_EMPTIED, "").split())


def with_emptied(driver_state: Mapping[str, str], groups: Collection[str]) -> dict[str, str]:
    """Return the state to store, with these groups noted as proven to be empty."""
    rest = {key: note for key, note in driver_state.items() if key != _EMPTIED}
    return rest | ({_EMPTIED: " ".join(sorted(groups))} if groups else {})


def members_of_groups(
    pods: Sequence[Pod], cluster: Cluster | None, driver_state: Mapping[str, str]
) -> Members:
    """Return a member for each process group, and for each stray pod.

    `driver_state` keeps the cluster's own label names, so that members keep their IDs while the
    FoundationDBCluster cannot be read.
    """
    emptied = emptied_in(driver_state)
    driver_state = with_emptied(_label_names(cluster), emptied) if cluster else driver_state
    groups = {group.id: group for group in cluster.status.process_groups} if cluster else {}
    expected_members: dict[str, ExpectedMember] = {}
    for pod in sorted(pods, key=lambda each: each.metadata.creation_timestamp):
        name = pod.metadata.name
        group_id = pod.metadata.labels.get(driver_state.get("groupLabel", resource.GROUP_LABEL))
        if not group_id or group_id in expected_members:
            group_id = _STRAY + name
        kind = groups[group_id].process_class if group_id in groups else class_of(pod, driver_state)
        data = data_volumes(pod.spec, LAYOUT) if keeps_data(kind) else ()
        expected_members[group_id] = ExpectedMember(group_id, name, pod, data)

    for group in groups.values():
        is_spent = group.id in emptied and group.is_marked and group.is_confirmed_empty
        if cluster and group.id not in expected_members and not is_spent:
            name = cluster.pod_name(group)
            claim = ClaimSource(claim_name=f"{name}-{_DATA_VOLUME}")
            data = (PodVolume(name=_DATA_VOLUME, persistent_volume_claim=claim),)
            expected_members[group.id] = ExpectedMember(
                group.id, name, None, data if keeps_data(group.process_class) else ()
            )

    size = sum(not group.is_marked for group in groups.values()) or len(expected_members)
    return Members(expected_members, size, driver_state)


def keeps_data(process_class: str) -> bool:
    """Whether processes of this class keep data. A class that is not known is taken to."""
    return not process_class or process_class in resource.STATEFUL_CLASSES


def _label_names(cluster: Cluster) -> dict[str, str]:
    labels = cluster.spec.labels
    chosen = {"groupLabel": labels.group_labels, "classLabel": labels.process_class_labels}
    return {use: names[0] for use, names in chosen.items() if names}
