"""What the monitors know of the OSDs: the OSD map and the CRUSH map, read together. Does no I/O."""

from nodeevictor.drivers.ceph.crush import Crush
from nodeevictor.drivers.ceph.responses import OsdMap

NOOUT = "noout"


class Maps:
    """The OSD map and the CRUSH map of one moment."""

    def __init__(self, dump: OsdMap, crush: Crush):
        self.dump = dump
        self.crush = crush
        self.osds = {osd.osd: osd for osd in dump.osds}
        self.pools = {pool.pool: pool for pool in dump.pools}
        self.flags = frozenset(dump.flags.split(","))
        self.domain_type = crush.domain_type(dump.pools)
        self.up = frozenset(number for number, osd in self.osds.items() if osd.is_up)
        # Those that Ceph is to keep no data on.
        self.drained = frozenset(
            number for number, osd in self.osds.items() if not (osd.is_in and crush.weight(number))
        )
        carriers = (*dump.crush_node_flags.values(), *dump.device_class_flags.values())
        self.flags_in_use = self.flags.union(*carriers, *(osd.state for osd in dump.osds))
        self.noouts = [(n, where) for n in sorted(self.osds) for where in self._places(n, NOOUT)]

    @property
    def layout(self) -> int:
        """A value that changes whenever data is sent elsewhere, or OSDs have to peer again."""
        osds = ((o.osd, o.uuid, o.is_up, o.is_in, o.up_from) for o in self.dump.osds)
        return hash((self.dump.fsid, self.dump.crush_version, *osds))

    def zone(self, number: int) -> str | None:
        """Return the OSD's failure domain, if the CRUSH map has one for it."""
        return self.crush.zone(number, self.domain_type)

    def has_own_noout(self, number: int) -> bool:
        """Whether `noout` is set on the OSD itself, and not just on something above it."""
        return number in self.osds and NOOUT in self.osds[number].state

    def flagged_anywhere(self, number: int, flag: str) -> str:
        """Return where a flag that applies to this OSD is set, or an empty string."""
        if flag in self.flags:
            return "the cluster"
        kind = self.crush.device_class(number)
        by_class = f"the class {kind}" if flag in self.dump.device_class_flags.get(kind, ()) else ""
        return next(iter(self._places(number, flag)), by_class)

    def _places(self, number: int, flag: str) -> list[str]:
        """What has the flag, of the OSD itself and the buckets above it."""
        found = [f"osd.{number}"] if flag in self.osds[number].state else []
        for bucket in self.crush.ancestors(number):
            if flag in self.dump.crush_node_flags.get(bucket.name, ()):
                found.append(f"the {bucket.type_name} {bucket.name}")
        return found
