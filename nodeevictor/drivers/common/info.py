"""The registration of one kind of database."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from nodeevictor.drivers.common.contract import Driver, DriverContext
from nodeevictor.drivers.common.discovery import Discovery
from nodeevictor.drivers.common.exec_commands import ExecCommand
from nodeevictor.drivers.common.rbac import Permissions
from nodeevictor.model.schema import Schema


@dataclass(frozen=True, slots=True, kw_only=True)
class DriverInfo:
    """Everything that the rest of nodeevictor knows about one kind of database."""

    name: str  # of its package, its field in a policy, and its entry in the chart's `namespaces`
    description: str  # of that field, in the CRD
    spec: type[Schema]  # the model of that field
    permissions: Permissions
    exec_commands: tuple[ExecCommand, ...] = ()  # all that the driver may run in a pod
    discovery: Discovery
    create: Callable[[Any, DriverContext], Driver]  # takes an instance of `spec`

    @property
    def role_name(self) -> str:
        """The name of the ClusterRole with `permissions.role`, which exists if that has rules."""
        return f"nodeevictor-{self.name}"

    def build(self, spec: Schema, context: DriverContext) -> Driver:
        """Return the driver for one policy."""
        return self.create(spec, context)
