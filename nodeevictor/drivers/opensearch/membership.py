"""Which pods are the cluster's nodes. Does no I/O."""

from nodeevictor.drivers.common.volumes import Layout
from nodeevictor.drivers.opensearch.spec import OpenSearchSpec
from nodeevictor.model.selectors import Requirement, Selector

# The label that names the cluster, and one that only its lasting nodes have: an operator's
# bootstrap pod carries the first alone.
OPERATORS = {
    "opster.io/opensearch-cluster": "opster.io/opensearch-nodepool",
    "elasticsearch.k8s.elastic.co/cluster-name": "elasticsearch.k8s.elastic.co/statefulset-name",
    "opensearch.org/opensearch-cluster": "opensearch.org/opensearch-nodepool",
}
LAYOUT = Layout(
    tuple(
        f"{home}/{name}/data"
        for home in ("/usr/share", "/bitnami")
        for name in ("opensearch", "elasticsearch")
    )
)


def possible_selectors(spec: OpenSearchSpec) -> tuple[Selector, ...]:
    """Return the selectors to try: the policy's own labels, or else each operator's."""
    if spec.cluster is None:
        return (Selector(dict(spec.match_labels or {})),)
    return tuple(
        Selector({cluster: spec.cluster}, (Requirement(pool, "Exists"),))
        for cluster, pool in OPERATORS.items()
    )
