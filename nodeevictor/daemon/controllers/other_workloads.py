"""Lists the workloads beside a database whose members' names cannot be told from its policy."""

from collections.abc import Iterable, Mapping, Sequence

import tenacity

from nodeevictor.daemon.policy.registry import PolicyRegistry
from nodeevictor.daemon.runtime.controller import Controller, Unsubscribe
from nodeevictor.daemon.webhook.pod_names import is_exact
from nodeevictor.kube.client import Kube
from nodeevictor.kube.objects import Meta, Owner, Pod
from nodeevictor.kube.resources import DEPLOYMENTS, STATEFUL_SETS
from nodeevictor.kube.workloads import Workload

_LIST_EVERY = 120.0
_REVISION = "any"


class OtherWorkloadsLister(Controller[str]):
    """Keeps a sample pod of each StatefulSet and Deployment in a namespace, which is the key.

    The webhook is then not called for those that no policy selects, so that they can be drained
    while the daemon is down.
    """

    failure_message = "workloads not listed"
    backoff = tenacity.wait_fixed(_LIST_EVERY)

    def __init__(self, kube: Kube, policies: PolicyRegistry):
        super().__init__()
        self._kube = kube
        self._policies = policies
        self._samples: dict[str, Sequence[Pod]] = {}

    @property
    def samples(self) -> Mapping[str, Sequence[Pod]]:
        """The sample pods, by namespace."""
        return self._samples

    def start(self) -> Iterable[Unsubscribe]:
        """Forget the last term, and look for new namespaces after each plan."""
        self._samples = {}
        return [self._policies.subscribe(self._queue_new)]

    async def reconcile(self, key: str) -> float | None:
        """List one namespace's workloads, for as long as it has such a policy."""
        if not any(
            view.uses_webhook and not is_exact(view) for view in self._policies.views_in(key)
        ):
            self._samples.pop(key, None)
            return None
        sets = await self._kube.list_all(STATEFUL_SETS.path(key), Workload)
        deployments = await self._kube.list_all(DEPLOYMENTS.path(key), Workload)
        samples = [
            *(_sample(each, "StatefulSet", each.metadata.name) for each in sets),
            *(_sample(d, "ReplicaSet", f"{d.metadata.name}-{_REVISION}") for d in deployments),
        ]
        if samples != self._samples.get(key):
            self._samples[key] = samples
            self._policies.replan()  # the registration is looked at after each plan
        return _LIST_EVERY

    def _queue_new(self) -> None:
        for view in self._policies.views():
            if view.namespace not in self._samples and view.uses_webhook and not is_exact(view):
                self._samples[view.namespace] = ()
                self.queue.add(view.namespace)


def _sample(workload: Workload, kind: str, owner: str) -> Pod:
    meta = Meta(
        name=f"{owner}-0",
        namespace=workload.metadata.namespace,
        labels=workload.spec.template.metadata.labels | {"pod-template-hash": _REVISION},
        owner_references=(Owner(kind=kind, name=owner, controller=True),),
    )
    return Pod(metadata=meta)
