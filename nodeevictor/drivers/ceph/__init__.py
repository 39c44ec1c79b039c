from nodeevictor.drivers.ceph.discovery import DISCOVERY
from nodeevictor.drivers.ceph.driver import CephDriver
from nodeevictor.drivers.ceph.permissions import CEPH_COMMANDS, PERMISSIONS
from nodeevictor.drivers.ceph.spec import CephSpec
from nodeevictor.drivers.common.info import DriverInfo

DRIVER = DriverInfo(
    name="ceph",
    description="The OSDs and monitors of Ceph under Rook.",
    spec=CephSpec,
    permissions=PERMISSIONS,
    exec_commands=(CEPH_COMMANDS,),
    discovery=DISCOVERY,
    create=CephDriver,
)
