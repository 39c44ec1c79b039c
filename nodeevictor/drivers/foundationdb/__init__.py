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
    discovery=DISCOVERY,
    create=FoundationDBDriver,
)
