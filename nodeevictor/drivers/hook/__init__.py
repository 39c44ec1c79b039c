from nodeevictor.drivers.common.info import DriverInfo
from nodeevictor.drivers.hook.discovery import DISCOVERY
from nodeevictor.drivers.hook.driver import HookDriver
from nodeevictor.drivers.hook.permissions import PERMISSIONS
from nodeevictor.drivers.hook.spec import HookSpec

DRIVER = DriverInfo(
    name="hook",
    description="Any other database, through a sidecar in each member's pod, or one Service.",
    spec=HookSpec,
    permissions=PERMISSIONS,
    discovery=DISCOVERY,
    create=HookDriver,
)
