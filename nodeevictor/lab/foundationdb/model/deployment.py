"""The model in the lab, with levers to disturb it and a view of what is really so."""

from nodeevictor.lab.cluster import Lab
from nodeevictor.lab.foundationdb.clock import Clock
from nodeevictor.lab.foundationdb.deployment import Deployment
from nodeevictor.lab.foundationdb.layout import Layout
from nodeevictor.lab.foundationdb.model.database import Data, Database
from nodeevictor.lab.foundationdb.model.image import ExecFault, ModelImage
from nodeevictor.lab.foundationdb.model.parts import GIB
from nodeevictor.lab.foundationdb.model.writer import ModelWriter
from nodeevictor.lab.foundationdb.operator.admin import decode_list


class ModelFoundationDB(Deployment):
    """Several layouts form one database, and each then needs its own name and prefix."""

    def __init__(
        self,
        lab: Lab,
        namespace: str,
        *layouts: Layout,
        speed: float = 25,
        data: Data | None = None,
        disk_capacity: int = 100 * GIB,
    ):
        clock = Clock(speed)
        self._data = data or Data()
        self._image = ModelImage(Database(clock, self._data), lab.view, disk_capacity)
        super().__init__(lab, namespace, layouts, self._image, clock)
        self.commands = self._image.commands
        """Every fdbcli call that came through exec."""

    @property
    def database(self) -> Database:
        self._image.database.catch_up()
        return self._image.database

    def writer(self) -> ModelWriter:
        return ModelWriter(self.lab, self.database)

    def stop(self, group: str) -> None:
        """Kills its processes until `start`, in any later pod too. The pod stays Ready."""
        self._image.stopped.add(group)
        self._image.containers[group].stop_servers()

    def start(self, group: str) -> None:
        self._image.stopped.discard(group)
        self._image.containers[group].start_servers()

    def wipe(self, group: str) -> None:
        """Empties its disk. Processes that were running restart on it, at their old addresses."""
        self._image.containers[group].wipe()

    def set_copy_rate(self, bytes_per_fast_second: float) -> None:
        self.database.distributor.copy_rate = bytes_per_fast_second

    def hold_copying(self) -> None:
        self.set_copy_rate(0)

    def resume_copying(self) -> None:
        self.set_copy_rate(self._data.copy_rate)

    def set_disk_capacity(self, capacity: int) -> None:
        """Of every disk, future ones included."""
        self._image.disk_capacity = capacity
        for container in self._image.containers.values():
            container.disk.capacity = capacity

    def set_data_lag(self, group: str, seconds: float) -> None:
        self.database.data_lag[group] = seconds

    def set_maintenance(self, zone: str | None, seconds: float = 3600) -> None:
        """As someone else's `maintenance on`, or with None their `maintenance off`."""
        self.database.set_maintenance(zone, seconds)

    def break_exec(self, group: str, fault: ExecFault = ExecFault.FAILS) -> None:
        self._image.exec_faults[group] = fault

    def mend_exec(self, group: str) -> None:
        self._image.exec_faults.pop(group, None)

    @property
    def copies(self) -> list[int]:
        """Of each shard, on disks that exist."""
        return [shard.copies for shard in self.database.distributor.shards]

    @property
    def lost_shards(self) -> int:
        return self.copies.count(0)

    def bytes_on(self, group: str) -> int:
        disk = self._image.containers[group].disk
        return self.database.distributor.disk_use()[disk] if disk.exists() else 0

    @property
    def bytes_copied(self) -> int:
        return self.database.distributor.bytes_copied

    @property
    def trace_files(self) -> int:
        """Those that fdbcli has left in the pods."""
        return self._image.trace_files

    @property
    def recoveries(self) -> int:
        return self.database.transactions.recoveries

    @property
    def maintenance_zone(self) -> str | None:
        return self.database.maintenance_zone

    @property
    def maintenance_list(self) -> dict[str, int]:
        """The operator's list, as it decodes it: a Unix time for each group."""
        return decode_list(self.database.keys, self.operator.clusters[self.name].maintenance_prefix)

    @property
    def zones_down(self) -> set[str]:
        return self.database.zones_down

    @property
    def most_zones_down(self) -> int:
        return self.database.most_zones_down
