"""What a member's pod says: whether it may be called. Does no I/O."""

from nodeevictor.drivers.common.contract import ExpectedMember, why_not_running
from nodeevictor.drivers.common.endpoint import is_pod_address
from nodeevictor.drivers.hook.merged_state import Fault, NoAnswer


def why_not_called(expected: ExpectedMember) -> NoAnswer | None:
    """Return why a member's sidecar cannot be called, or None if it can."""
    pod = expected.pod
    if expected.is_remembered:
        return NoAnswer("has no pod (if it was removed on purpose, set hook.members)")
    if pod is None or why_not_running(pod) or not pod.status.pod_ip:
        return NoAnswer(why_not_running(pod) or "has no address")
    if pod.spec.host_network:
        return NoAnswer("is on its node's network, where the daemon calls nothing", Fault.BROKEN)
    if not is_pod_address(pod.status.pod_ip):
        return NoAnswer("has an address that no pod can have", Fault.BROKEN)
    return None
