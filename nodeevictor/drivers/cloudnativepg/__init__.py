from nodeevictor.drivers.cloudnativepg.discovery import DISCOVERY
from nodeevictor.drivers.cloudnativepg.driver import CloudNativePGDriver
from nodeevictor.drivers.cloudnativepg.permissions import PERMISSIONS
from nodeevictor.drivers.cloudnativepg.spec import CloudNativePGSpec
from nodeevictor.drivers.common.info import DriverInfo

DRIVER = DriverInfo(
    name="cloudnativepg",
    description="A PostgreSQL cluster under the CloudNativePG operator.",
    spec=CloudNativePGSpec,
    permissions=PERMISSIONS,
    discovery=DISCOVERY,
    create=CloudNativePGDriver,
)
