"""Where each operator keeps the CA of a cluster's HTTP port. Does no I/O."""

from collections.abc import Sequence

from nodeevictor.drivers.common.access import OperatorAuthority, Secret
from nodeevictor.drivers.opensearch.membership import OPERATORS
from nodeevictor.kube.workloads import Workload

_ECK = "elasticsearch.k8s.elastic.co/cluster-name"


def operator_authority(sets: Sequence[Workload]) -> OperatorAuthority | None:
    """Return where the operator of these StatefulSets keeps its CA, or None if they have none."""
    labels = sets[0].spec.template.metadata.labels if sets else {}
    label = next((key for key in OPERATORS if labels.get(key)), None)
    if label is None:
        return None
    cluster = labels[label]

    def is_genuine(secret: Secret) -> bool:
        if label == _ECK:  # ECK gives it no owner
            return secret.metadata.labels.get(_ECK) == cluster
        owner = secret.metadata.controller
        return owner is not None and (owner.kind, owner.name) == ("OpenSearchCluster", cluster)

    suffix = "es-http-certs-public" if label == _ECK else "ca"
    return OperatorAuthority(f"{cluster}-{suffix}", is_genuine)
