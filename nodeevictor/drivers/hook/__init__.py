from nodeevictor.drivers.common.info import DriverInfo
from nodeevictor.drivers.common.rbac import stateful_sets_and_secret
from nodeevictor.drivers.hook.discovery import DISCOVERY
from nodeevictor.drivers.hook.driver import HookDriver
from nodeevictor.drivers.hook.spec import HookSpec

DRIVER = DriverInfo(
    name="hook",
    description="Any other database, through a sidecar in each member's pod.",
    spec=HookSpec,
    permissions=stateful_sets_and_secret("a hook needs TLS or a token"),
    discovery=DISCOVERY,
    create=HookDriver,
)
