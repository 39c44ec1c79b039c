"""Finds the etcd clusters of a namespace: StatefulSets with disks, whose first image is etcd. Pure.

The static pods of Kubernetes' own etcd have no StatefulSet, and no drain evicts them.
"""

from collections import defaultdict
from collections.abc import Iterator

from nodeevictor.drivers.common.discovery import Candidate, Discovery, Namespace, uses_by_layout
from nodeevictor.drivers.common.labels import choose_selector
from nodeevictor.drivers.etcd.driver import LAYOUT
from nodeevictor.kube.objects import Pod
from nodeevictor.model import names
from nodeevictor.model.selectors import workload_of

_SECRET = (
    "If etcd serves clients over TLS, put ca.crt, and tls.crt and tls.key if it asks for a client "
    f"certificate, in a Secret labelled {names.CREDENTIALS}=true, and name it here."
)


def _find(here: Namespace) -> Iterator[Candidate]:
    # Members find each other through their StatefulSet's Service, so that names the cluster.
    clusters = defaultdict(list)
    for pod in here.pods:
        part = here.parts.get(workload := workload_of(pod.metadata))
        is_etcd = part and part.program == "etcd" and workload.startswith("StatefulSet/")
        if part and is_etcd and _keeps_data(pod):
            clusters[part.service or workload].append(pod)
    for pods in clusters.values():
        workloads = sorted({workload_of(pod.metadata) for pod in pods})
        others = [pod for pod in here.pods if workload_of(pod.metadata) not in workloads]
        fixed = [
            here.workloads[w].spec.selector.match_labels for w in workloads if w in here.workloads
        ]
        selector = choose_selector(pods, others, fixed) or {}
        spec = {"etcd": selector} if selector.keys() == {"matchLabels"} else {}
        name = workloads[0].partition("/")[2]
        yield Candidate(name, f"etcd cluster {name}", spec, pods)


def _keeps_data(pod: Pod) -> bool:
    is_disposable = pod.metadata.annotations.get(names.DISPOSABLE) == "true"
    return not is_disposable and any(volume.is_persistent_kind for volume in pod.spec.volumes)


DISCOVERY = Discovery(find=_find, volume_uses=uses_by_layout(LAYOUT), secret_advice=_SECRET)
