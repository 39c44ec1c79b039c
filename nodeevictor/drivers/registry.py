"""Maps each of a policy's driver fields to its driver."""

from collections.abc import Callable, Mapping
from typing import Any

from nodeevictor.drivers.ceph.driver import CephDriver
from nodeevictor.drivers.ceph.spec import CephSpec
from nodeevictor.drivers.common.contract import Driver, DriverContext
from nodeevictor.drivers.foundationdb.driver import FoundationDBDriver
from nodeevictor.drivers.foundationdb.spec import FoundationDBSpec
from nodeevictor.drivers.hook.driver import HookDriver
from nodeevictor.drivers.hook.spec import HookSpec
from nodeevictor.drivers.opensearch.driver import OpenSearchDriver
from nodeevictor.drivers.opensearch.spec import OpenSearchSpec
from nodeevictor.drivers.patroni.driver import PatroniDriver
from nodeevictor.drivers.patroni.spec import PatroniSpec
from nodeevictor.drivers.workload.driver import WorkloadDriver
from nodeevictor.drivers.workload.spec import WorkloadSpec
from nodeevictor.model.schema import Schema

DRIVERS: Mapping[str, tuple[type[Schema], Callable[[Any, DriverContext], Driver]]] = {
    "foundationdb": (FoundationDBSpec, FoundationDBDriver),
    "workload": (WorkloadSpec, WorkloadDriver),
    "patroni": (PatroniSpec, PatroniDriver),
    "hook": (HookSpec, HookDriver),
    "opensearch": (OpenSearchSpec, OpenSearchDriver),
    "ceph": (CephSpec, CephDriver),
}
