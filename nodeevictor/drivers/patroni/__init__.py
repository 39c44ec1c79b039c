from nodeevictor.drivers.common.info import DriverInfo
from nodeevictor.drivers.common.rbac import stateful_sets_and_secret
from nodeevictor.drivers.patroni.discovery import DISCOVERY
from nodeevictor.drivers.patroni.driver import PatroniDriver
from nodeevictor.drivers.patroni.spec import PatroniSpec

DRIVER = DriverInfo(
    name="patroni",
    description="A PostgreSQL cluster under Patroni.",
    spec=PatroniSpec,
    permissions=stateful_sets_and_secret("a Patroni cluster needs TLS or a password"),
    discovery=DISCOVERY,
    create=PatroniDriver,
)
