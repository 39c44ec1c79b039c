from nodeevictor.drivers.common.info import DriverInfo
from nodeevictor.drivers.workload.discovery import DISCOVERY
from nodeevictor.drivers.workload.driver import WorkloadDriver
from nodeevictor.drivers.workload.permissions import PERMISSIONS
from nodeevictor.drivers.workload.spec import WorkloadSpec

DRIVER = DriverInfo(
    name="workload",
    description="A StatefulSet, a Deployment, a LeaderWorkerSet or a Knative Service, "
    "judged from its pods.",
    spec=WorkloadSpec,
    permissions=PERMISSIONS,
    discovery=DISCOVERY,
    create=WorkloadDriver,
)
