"""Maps each of a policy's driver fields to its driver."""

from collections.abc import Callable, Mapping
from typing import Any

from nodeevictor.drivers.foundationdb.driver import FoundationDBDriver
from nodeevictor.drivers.patroni.driver import PatroniDriver
from nodeevictor.drivers.protocol import Driver, Surroundings
from nodeevictor.drivers.workload.driver import WorkloadDriver
from nodeevictor.model.policy import FoundationDBSpec, PatroniSpec, WorkloadSpec
from nodeevictor.model.schema import Schema

DRIVERS: Mapping[str, tuple[type[Schema], Callable[[Any, Surroundings], Driver]]] = {
    "foundationdb": (FoundationDBSpec, FoundationDBDriver),
    "workload": (WorkloadSpec, WorkloadDriver),
    "patroni": (PatroniSpec, PatroniDriver),
}
