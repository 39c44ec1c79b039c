"""The databases that nodeevictor supports.

To add one, write the package `drivers/<name>` with a `DRIVER`, add its name below, and run
`make crds`. The policy's field, the CRD, the roles, the chart and `init` all follow from that.
"""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

from nodeevictor.drivers.common.info import DriverInfo

# Where two drivers recognise the same pod, `init` gives the pod to the one that is listed first.
_NAMES = (
    "foundationdb",
    "cloudnativepg",
    "workload",
    "patroni",
    "hook",
    "opensearch",
    "ceph",
    "etcd",
    "cassandra",
    "kafka",
)

DRIVERS: Mapping[str, DriverInfo] = {
    name: import_module(f"nodeevictor.drivers.{name}").DRIVER for name in _NAMES
}


def driver_of(spec: Mapping[str, Any]) -> DriverInfo | None:
    """Return the registration of the driver that a policy's spec names, if it names one."""
    return next((info for name, info in DRIVERS.items() if name in spec), None)
