"""Which of Rook's pods are members, and which members should exist. Does no I/O."""

import re
from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from nodeevictor.drivers.common.contract import ExpectedMember, Members
from nodeevictor.drivers.common.volumes import DataDirectory
from nodeevictor.kube.objects import Compact, HostPath, Named, Pod, PodSpec, PodVolume
from nodeevictor.kube.workloads import TemplateMeta
from nodeevictor.model.selectors import PodSelector, Requirement, Selector

KIND = "CephCluster"
HOSTNAME = "kubernetes.io/hostname"
_MONITORS = ("rook-ceph-floating-mon", "rook-ceph-mon")
SELECTOR = Selector(
    match_expressions=(
        Requirement("app", "In", (*_MONITORS, "rook-ceph-osd")),
        Requirement("mon_canary", "DoesNotExist"),  # it only tries out a node for a monitor
    )
)
SCOPE = PodSelector(selector=SELECTOR, name_prefix="rook-ceph-")
_TOPOLOGY = "topology.kubernetes.io/"
_STRAY = "pod/"
_OWN_NODE = DataDirectory(name="its node's own disks", host_path=HostPath())


class _Template(Compact, frozen=True):
    metadata: TemplateMeta
    spec: PodSpec = PodSpec()


class _Spec(Compact, frozen=True):
    template: _Template


class Deployment(Named, frozen=True):
    """The Deployment that Rook makes for one OSD or monitor."""

    spec: _Spec

    @property
    def member(self) -> str | None:
        """The name of the Deployment's OSD or monitor, if its labels give one."""
        return member_of(self.spec.template.metadata.labels)

    @property
    def osd_uuid(self) -> str:
        """The UUID of the Deployment's OSD, or an empty string."""
        variables = (each for c in self.spec.template.spec.containers for each in c.env)
        return next((each.value for each in variables if each.name == "ROOK_OSD_UUID"), "")


def cluster_name(deployments: Iterable[Named]) -> str | None:
    """Return the name of the CephCluster of these Deployments. Rook allows one in a namespace."""
    owners = (each.metadata.controller for each in deployments)
    return next((owner.name for owner in owners if owner and owner.kind == KIND), None)


def member_of(labels: Mapping[str, str]) -> str | None:
    """Return the name of the OSD or monitor that has these labels, if they give one."""
    if labels.get("app") in _MONITORS:
        return monitor_name(labels["mon"]) if labels.get("mon") else None
    number = labels.get("ceph-osd-id", "")
    return osd_name(int(number)) if re.fullmatch(r"[0-9]{1,9}", number) else None


def osd_name(number: int) -> str:
    """Return an OSD's member name, such as "osd.3"."""
    return f"osd.{number}"


def monitor_name(name: str) -> str:
    """Return a monitor's member name, such as "mon.a"."""
    return f"mon.{name}"


def osd_number(member: str) -> int | None:
    """Return the number of the OSD with this name, or None if the member is no OSD."""
    return int(member[4:]) if re.fullmatch(r"osd\.[0-9]{1,9}", member) else None


def is_monitor(member: str) -> bool:
    """Whether the member is a monitor."""
    return member.startswith("mon.")


def is_stray(member: str) -> bool:
    """Whether this ID stands for a pod that names no member, or names the member of another pod."""
    return member.startswith(_STRAY)


def list_members(
    pods: Sequence[Pod], deployments: Sequence[Deployment], driver_state: Mapping[str, str]
) -> Members:
    """Return a member for each of Rook's pods, and for each Deployment that has no pod."""
    expected_members: dict[str, ExpectedMember] = {}
    templates = {each.member: each.spec.template.spec for each in deployments}
    for pod in sorted(pods, key=_precedence):
        name, member = pod.metadata.name, member_of(pod.metadata.labels)
        if member is None:
            expected_members[_STRAY + name] = ExpectedMember(
                _STRAY + name, name, pod, data_volumes(pod.spec)
            )
        elif member in expected_members:
            expected_members[_STRAY + name] = ExpectedMember(_STRAY + name, name, pod, ())
        else:
            expected_members[member] = _expected_member(
                member, name, pod, as_deployed(pod.spec, templates.get(member))
            )
    for each in deployments:
        if (member := each.member) and member not in expected_members:
            expected_members[member] = _expected_member(
                member, each.metadata.name, None, each.spec.template.spec
            )
    return Members(
        expected_members, sum(not is_stray(member) for member in expected_members), driver_state
    )


def _expected_member(member: str, pod_name: str, pod: Pod | None, spec: PodSpec) -> ExpectedMember:
    is_osd = not is_monitor(member)
    return ExpectedMember(
        member, pod_name, pod, data_volumes(spec), is_excludable=is_osd, pin=_pin(spec)
    )


def _pin(spec: PodSpec) -> tuple[str, str] | None:
    """Rook selects a node only to tie a pod to it, and by a label that users can choose."""
    wanted = sorted((spec.node_selector or {}).items(), key=lambda each: each[0] != HOSTNAME)
    return next((each for each in wanted if not each[0].startswith(_TOPOLOGY)), None)


def _precedence(pod: Pod) -> tuple[bool, bool, str, str]:
    """A ReplicaSet makes the next pod while the last one stops, and keeps those that failed."""
    is_left_over, meta = pod.is_finished and not pod.is_terminating, pod.metadata
    return is_left_over, not pod.spec.node_name, meta.creation_timestamp, meta.name


def as_deployed(spec: PodSpec, template: PodSpec | None) -> PodSpec:
    """Return the pod's spec without the node selector that admission added for its namespace.

    Such a selector ties the pod to no single node.
    """
    return replace(spec, node_selector=template.node_selector) if template else spec


def data_volumes(spec: PodSpec) -> tuple[PodVolume, ...]:
    """Return the volumes that hold a member's data.

    Every pod has host paths, for its logs. They count only if the pod is tied to its node.
    """
    claims = tuple(volume for volume in spec.volumes if volume.persistent_volume_claim)
    return claims if claims and not _pin(spec) else (*claims, _OWN_NODE)
