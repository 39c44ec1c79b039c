"""The permissions that the FoundationDB driver needs, and the command that it runs."""

from collections.abc import Iterator

from nodeevictor.drivers.common.exec_commands import FixedArguments
from nodeevictor.drivers.common.rbac import EXEC, Permissions, RawSpec, Rule
from nodeevictor.drivers.foundationdb.commands import PROGRAM
from nodeevictor.drivers.foundationdb.resource import CONTAINER

_CLUSTERS = "foundationdbclusters", "apps.foundationdb.org"


def _to_act(spec: RawSpec) -> Iterator[Rule]:
    """An exclusion adds process groups to the cluster's `processGroupsToRemove`."""
    if spec.get("strategy") != "Maintenance":
        yield Rule(("patch",), *_CLUSTERS, name=spec["foundationdb"].get("cluster", ""))


PERMISSIONS = Permissions(
    role=(EXEC, Rule(("get", "list", "patch"), *_CLUSTERS)),
    role_needed_where="there is a FoundationDB cluster",
    to_read=lambda _: (EXEC, Rule(("get", "list"), *_CLUSTERS)),
    to_act=_to_act,
    operator_deletes_claims=True,
)
FDBCLI = FixedArguments(
    f"fdbcli in the container {CONTAINER}", CONTAINER, (*PROGRAM, "--timeout", None, "--exec", None)
)
