"""Finds the Cassandra datacenters of a namespace, by the operator's label or the image. Pure."""

from collections.abc import Iterator

from nodeevictor.drivers.cassandra.datacenter import DATACENTER_LABEL
from nodeevictor.drivers.cassandra.driver import LAYOUT
from nodeevictor.drivers.common.discovery import (
    Candidate,
    Discovery,
    Namespace,
    group_by_family,
    uses_by_layout,
)
from nodeevictor.drivers.common.labels import choose_selector
from nodeevictor.kube.objects import Pod
from nodeevictor.model import names
from nodeevictor.model.selectors import Selector, workload_of

_SECRET = (
    "If Cassandra asks for a password, put username and password in a Secret labelled "
    f"{names.CREDENTIALS}=true, and name it here. Add ca.crt for TLS, or else set "
    "allowPlaintextPassword."
)


def _find(here: Namespace) -> Iterator[Candidate]:
    labels = (pod.metadata.labels.get(DATACENTER_LABEL) for pod in here.pods)
    for name in sorted(set(filter(None, labels))):
        pods = here.picked(Selector({DATACENTER_LABEL: name}))
        yield Candidate(
            name, f"CassandraDatacenter {name}", {"cassandra": {"datacenter": name}}, pods
        )
    for family, pods in group_by_family([p for p in here.pods if _is_plain(p, here)], here):
        others = [pod for pod in here.pods if workload_of(pod.metadata) not in family.workloads]
        racks = (here.workloads[each] for each in family.workloads if each in here.workloads)
        selector = (
            choose_selector(pods, others, [r.spec.selector.match_labels for r in racks]) or {}
        )
        spec = {"cassandra": selector} if selector.keys() == {"matchLabels"} else {}
        name = family.workloads[0].partition("/")[2]
        yield Candidate(name, f"Cassandra cluster {name}", spec, pods, family.ties)


def _is_plain(pod: Pod, here: Namespace) -> bool:
    workload, meta = workload_of(pod.metadata), pod.metadata
    part = here.parts.get(workload)
    return (
        bool(part and part.program == "cassandra" and workload.startswith("StatefulSet/"))
        and DATACENTER_LABEL not in meta.labels
        and meta.annotations.get(names.DISPOSABLE) != "true"
        and any(volume.is_persistent_kind for volume in pod.spec.volumes)
    )


DISCOVERY = Discovery(find=_find, volume_uses=uses_by_layout(LAYOUT), secret_advice=_SECRET)
