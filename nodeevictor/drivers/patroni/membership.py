"""Which pods are members, and which members should exist. Does no I/O."""

from collections.abc import Collection, Mapping, Sequence

from nodeevictor.drivers.common.contract import Members
from nodeevictor.drivers.common.membership import members_of_pods
from nodeevictor.drivers.common.volumes import Layout
from nodeevictor.drivers.patroni.spec import PatroniSpec
from nodeevictor.kube.objects import Pod
from nodeevictor.kube.workloads import Workload
from nodeevictor.model.selectors import Requirement, Selector

CRUNCHY_CLUSTER = "postgres-operator.crunchydata.com/cluster"
CRUNCHY_INSTANCE = "postgres-operator.crunchydata.com/instance"
CLUSTER_NAME, CITUS_GROUP = "cluster-name", "citus-group"
# Zalando's poolers and backup jobs carry the cluster's name too.
_NOT_MEMBERS = Requirement("application", "NotIn", ("db-connection-pooler", "spilo-logical-backup"))
LAYOUT = Layout(
    ("/home/postgres/pgdata", "/pgdata", "/var/lib/postgresql/data", "/bitnami/postgresql"),
    ("/pgwal", "/tablespaces"),
)


def possible_selectors(spec: PatroniSpec) -> tuple[Selector, ...]:
    """Return the selectors to try for a cluster, with the plainest last.

    None of them names a role, because that label changes and is at times absent.
    """
    if spec.match_labels:
        return (Selector(dict(spec.match_labels)),)
    return (
        Selector({CRUNCHY_CLUSTER: spec.cluster}, (Requirement(CRUNCHY_INSTANCE, "Exists"),)),
        Selector({CLUSTER_NAME: spec.cluster}, (_NOT_MEMBERS,)),
    )


def list_members(
    pods: Sequence[Pod],
    sets: Sequence[Workload],
    driver_state: Mapping[str, str],
    size: int | None,
    has_answered: Collection[str],
) -> Members:
    """Return the cluster's members. A pod is remembered as one once it has answered."""
    return members_of_pods(pods, sets, driver_state, size=size, proven=has_answered, layout=LAYOUT)
