"""What one pod shows of its member. Does no I/O."""

from collections.abc import Iterable
from dataclasses import dataclass

from nodeevictor.drivers.common.contract import ExpectedMember, why_not_running
from nodeevictor.drivers.common.volumes import WORKLOAD, data_volumes
from nodeevictor.kube.objects import Pod, PodCondition, PodSpec
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.observation import Health, MemberStatus
from nodeevictor.model.units import parse_instant

_LONGEST_QUOTE = 400
_TIME_TO_CLEAR_UP = 60  # after the grace period, for the kubelet to report a pod as gone
# The scheduler gives its reasons only as text. They choose the advice, and never a decision.
_ADVICE = (
    ("Insufficient ", "Add a node with room for its requests, or lower them"),
    ("anti-affinity", "Add or uncordon a node, or make the pod's anti-affinity preferred"),
    ("volume node affinity", "Add or uncordon a node that can reach its volume"),
    ("PersistentVolume's node affinity", "Add or uncordon a node that can reach its volume"),
    ("topology spread", "Add or uncordon a node in the emptiest zone, or relax the spread"),
)
_GENERAL_ADVICE = "Add or uncordon a node that the pod fits on"


@dataclass(frozen=True, slots=True)
class ReadinessCutoff:
    """The time of a reading, and how long a pod must have been unready to count as failed."""

    taken_at: float
    broken_after: float

    def has_long_been_down(self, pod: Pod | None) -> bool:
        """Whether the pod has been unready for longer than `brokenAfter`."""
        if pod is None or pod.is_terminating or not why_down(pod):
            return False
        return self._has_passed(self.broken_after, _readiness_changed(pod))

    def warming(self, pods: Iterable[Pod | None], min_ready_seconds: int) -> frozenset[str]:
        """Return the pods that are Ready, but not yet for `minReadySeconds`."""
        return frozenset(
            pod.metadata.name
            for pod in pods
            if pod and min_ready_seconds and not why_down(pod)
            if not self._has_passed(min_ready_seconds, _readiness_changed(pod))
        )

    def is_at_rest(self, pod: Pod | None) -> bool:
        """Whether a pod that is down has had its chance: it got a node, and time to start."""
        return _is_placed(pod) and self.has_long_been_down(pod)

    def member_status(self, pod: Pod | None) -> MemberStatus:
        """Return the member's status, as far as its pod shows it."""
        detail = why_down(pod)
        if pod and not detail:
            return MemberStatus(health=Health.UP, pod_uid=pod.metadata.uid)
        if pod and self._has_passed(_TIME_TO_CLEAR_UP, pod.metadata.deletion_timestamp or ""):
            detail += ", past its grace period (look for a finalizer, or a node that is lost)"
        return MemberStatus(
            health=Health.DOWN,
            pod_uid=pod.metadata.uid if pod else "",
            detail=detail,
            failed=not _is_placed(pod) or self.has_long_been_down(pod),
            startup_blocker=_no_room(pod) if pod else None,
        )

    def _has_passed(self, seconds: float, since: str) -> bool:
        try:
            return bool(since) and self.taken_at - parse_instant(since) >= seconds
        except ValueError:
            return False


def why_down(pod: Pod | None) -> str:
    """Return why the pod is not up, as a phrase to follow its name, or an empty string."""
    return why_not_running(pod) or ("" if pod and pod.is_ready else "is not Ready")


def is_inert(pod: Pod | None) -> bool:
    """Whether no container of the pod runs.

    A pod that is merely unready may still vote in a quorum.
    """
    if pod is None or not _is_placed(pod) or pod.status.phase != "Running":
        return True
    for container in pod.status.container_statuses:
        if container.state is None or container.state.running is not None:
            return False
    return bool(pod.status.container_statuses)


def expected_member(name: str, pod: Pod | None, template: PodSpec | None = None) -> ExpectedMember:
    """Return the member for a pod name.

    `template` is the spec that the pod was or will be made from.
    """
    spec = pod.spec if pod else template or PodSpec()
    return ExpectedMember(name, name, pod, data_volumes(spec, WORKLOAD, template))


def quote(message: str) -> str:
    """Return another component's message in a form that fits into a clause of ours."""
    text = " ".join(message.split()).rstrip(".")
    return text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]} (cut short)"


def _is_placed(pod: Pod | None) -> bool:
    return pod is not None and bool(pod.spec.node_name)


def _condition(pod: Pod, kind: str) -> PodCondition | None:
    return next((each for each in pod.status.conditions if each.type == kind), None)


def _readiness_changed(pod: Pod) -> str:
    ready = _condition(pod, "Ready")
    return (ready and ready.last_transition_time) or pod.metadata.creation_timestamp


def _no_room(pod: Pod) -> Hold | None:
    member_decision = _condition(pod, "PodScheduled")
    if (
        _is_placed(pod)
        or pod.is_terminating
        or not member_decision
        or member_decision.reason != "Unschedulable"
    ):
        return None
    said = quote(member_decision.message.partition(" preemption: ")[0])
    advice = next((advice for sign, advice in _ADVICE if sign in said), _GENERAL_ADVICE)
    return Hold(Reason.NO_ROOM, f"{pod.metadata.name} cannot be scheduled: {said}", advice)
