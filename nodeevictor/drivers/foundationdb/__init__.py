from nodeevictor.drivers.common.info import DriverInfo
from nodeevictor.drivers.foundationdb.discovery import DISCOVERY
from nodeevictor.drivers.foundationdb.driver import FoundationDBDriver
from nodeevictor.drivers.foundationdb.permissions import FDBCLI, PERMISSIONS
from nodeevictor.drivers.foundationdb.spec import FoundationDBSpec

DRIVER = DriverInfo(
    name="foundationdb",
    description="A FoundationDB cluster under its Kubernetes operator.",
    spec=FoundationDBSpec,
    permissions=PERMISSIONS,
    exec_commands=(FDBCLI,),
    # It deletes a removed group's claim even if it could not delete the pod.
    operator_users=(
        "system:serviceaccount:*:*fdb*operator*",
        "system:serviceaccount:*:*foundationdb*operator*",
    ),
    discovery=DISCOVERY,
    create=FoundationDBDriver,
)
