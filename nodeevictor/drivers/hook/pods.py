"""What a member's pod says: where its data is, and whether it may be called. Pure."""

from collections.abc import Sequence

from nodeevictor.drivers.endpoint import is_pod_address
from nodeevictor.drivers.hook.census import Fault, NoAnswer
from nodeevictor.drivers.protocol import Seat, why_not_running
from nodeevictor.drivers.seating import SCRATCH
from nodeevictor.kube.objects import PodVolume


def data_volumes(volumes: Sequence[PodVolume], named: Sequence[str]) -> tuple[PodVolume, ...]:
    persistent = tuple(volume for volume in volumes if volume.is_persistent_kind)
    if not named:
        return persistent or (SCRATCH,)
    found = tuple(volume for volume in volumes if volume.name in named)
    # With a name that the pod lacks, the data could be anywhere.
    return found if len(found) == len(set(named)) else (*persistent, SCRATCH)


def why_not_called(seat: Seat) -> NoAnswer | None:
    pod = seat.pod
    if seat.is_remembered:
        return NoAnswer("has no pod (if it was removed on purpose, set hook.members)")
    if pod is None or why_not_running(pod) or not pod.status.pod_ip:
        return NoAnswer(why_not_running(pod) or "has no address")
    if pod.spec.host_network:
        return NoAnswer("is on its node's network, where the daemon calls nothing", Fault.BROKEN)
    if not is_pod_address(pod.status.pod_ip):
        return NoAnswer("has an address that no pod can have", Fault.BROKEN)
    return None
