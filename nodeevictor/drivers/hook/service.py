"""Finds the pods of a hook that is one Service.

The daemon calls those pods and never the Service's address, which its owner could point anywhere.
"""

from collections.abc import Mapping

from nodeevictor.drivers.common.contract import DriverContext, DriverError, why_not_running
from nodeevictor.drivers.common.kinship import SERVICES, Service
from nodeevictor.drivers.hook.merged_state import Answer, NoAnswer
from nodeevictor.kube.objects import Pod
from nodeevictor.kube.resources import PODS
from nodeevictor.model.selectors import Selector

_MOST_PODS = 16


async def ready_pods(name: str, context: DriverContext) -> list[Pod]:
    """Return the Ready pods that the Service selects. Raises `DriverError` if there are none."""
    kube, namespace = context.kube, context.namespace
    found = await kube.list_all(
        SERVICES.path(namespace), Service, fields=f"metadata.name={name}", attempts=1
    )
    if not found:
        raise DriverError(f"the hook's Service {name} does not exist")
    if not found[0].spec.selector:
        raise DriverError(f"the hook's Service {name} has no selector")
    selector = Selector(found[0].spec.selector).as_query()
    pods = await kube.list_all(PODS.path(namespace), Pod, selector=selector, attempts=1)
    ready = [pod for pod in pods if pod.is_ready and not why_not_running(pod)]
    if not ready:
        raise DriverError(f"the hook's Service {name} has no Ready pod")
    if len(ready) > _MOST_PODS:
        raise DriverError(f"the hook's Service {name} selects more than {_MOST_PODS} pods")
    return ready


def require_usable(name: str, answers: Mapping[str, Answer]) -> None:
    """Raise `DriverError` unless every Ready pod has answered for the Service.

    No peer can vouch for one that is silent, and it may be the one that knows of a failure.
    """
    for pod, answer in sorted(answers.items()):
        if isinstance(answer, NoAnswer):
            raise DriverError(f"{pod} of the hook's Service {name} {answer.why}")
        if answer.is_member:
            raise DriverError(f"{pod} of the hook's Service {name} does not say isMember: false")
