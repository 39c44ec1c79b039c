"""Whether the database can do without some groups for good. Pure.

The operator checks none of this, and a removal cannot be undone.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from nodeevictor.drivers.foundationdb import health
from nodeevictor.drivers.foundationdb.placement import zones_for_replacement
from nodeevictor.drivers.foundationdb.resource import LOG_CLASSES, STORAGE
from nodeevictor.drivers.foundationdb.sample import Group
from nodeevictor.drivers.foundationdb.scene import Scene
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.units import format_bytes, format_names

_FULLEST = 0.7  # the data distributor aims to keep 30% of each disk free
_THREE_HALLS = "three_data_hall"
_ADD_A_NODE = "Add a node in another zone that can take a replacement, or add processes"


def shortfall(scene: Scene, going: Collection[str], also_leaving: Collection[str]) -> Hold | None:
    """Why `going` cannot be excluded on top of `also_leaving` and whatever is being removed."""
    asked = [scene.groups[name] for name in sorted(going)]
    outlook = _Outlook(scene, {*going, *also_leaving})
    for place in sorted({outlook.place_of(g) for g in asked if g.process_class == STORAGE}):
        if hold := outlook.storage_shortfall(place):
            return hold
    for group in asked:
        if group.process_class in LOG_CLASSES and (hold := outlook.log_shortfall(group)):
            return hold
    return outlook.coordinator_shortfall()


class _Outlook:
    def __init__(self, scene: Scene, names: set[str]):
        self._scene = scene
        self._status = scene.sample.status
        self._names = names
        self._by_hall = self._status.cluster.configuration.redundancy_mode == _THREE_HALLS
        self._by_region = (self._status.cluster.configuration.usable_regions or 1) > 1
        needed = [g for g in scene.groups.values() if not scene.records[g.id].is_retired]
        self._leaving = [g for g in needed if g.id in names or g.is_leaving]
        self._staying = [g for g in needed if g.processes and not (g.id in names or g.is_leaving)]
        self._draining = {g.pod.spec.node_name for g in self._leaving if g.pod and g.id in names}

    def place_of(self, group: Group) -> tuple[str, str]:
        """The region and the hall, each of which keeps copies of its own."""
        if not group.processes:  # it reports no locality, but shares it with the rest of its zone
            zone = self._scene.records[group.id].zone
            group = next((g for g in self._scene.groups.values() if g.reported_zone == zone), group)
        locality = group.locality
        return locality.dcid if self._by_region else "", locality.data_hall if self._by_hall else ""

    def storage_shortfall(self, place: tuple[str, str]) -> Hold | None:
        def here(groups: Sequence[Group]) -> list[Group]:
            return [g for g in groups if g.process_class == STORAGE and self.place_of(g) == place]

        staying, leaving = here(self._staying), here(self._leaving)
        where = "".join(f" in {name}" for name in reversed(place) if name)
        copies = 1 if self._by_hall else health.copies_wanted(self._status)
        zones = self._zones(staying)
        spare = self._spare_zones(zones, leaving, copies)
        if len(zones) + len(spare) < copies:
            return self._too_few(f"storage zones{where}", len(zones) + len(spare), copies)

        room: dict[str | None, float] = defaultdict(float)
        live = 0.0
        for group in staying:
            if (disk := group.disk) is None:
                return health.unknown(f"the free space of {group.id}")
            room[group.reported_zone] += disk.capacity
            live += disk.live_bytes
        for disk in filter(None, (group.disk for group in leaving)):
            live += disk.live_bytes
            # A replacement's disk counts only where the data has nowhere else to go.
            for zone in spare:
                room[zone] += disk.capacity / len(spare)
        # A zone never holds more than one copy, however large it is.
        usable = sum(min(_FULLEST * each, math.ceil(live / copies)) for each in room.values())
        if usable < live:
            return Hold(
                Reason.NO_CAPACITY,
                f"without {self._who()}, the storage servers{where} could take "
                f"{format_bytes(usable)} of {format_bytes(live)} when {_FULLEST:.0%} full",
                "Add storage processes, or give them larger disks",
            )
        return None

    def log_shortfall(self, example: Group) -> Hold | None:
        def logs(groups: Sequence[Group]) -> list[Group]:
            region = self.place_of(example)[0]
            found = (g for g in groups if g.process_class in LOG_CLASSES)
            return [group for group in found if self.place_of(group)[0] == region]

        staying, leaving = logs(self._staying), logs(self._leaving)
        generations = self._status.cluster.logs
        copies = max((each.log_replication_factor or 0 for each in generations), default=0)
        wanted = self._status.cluster.configuration.logs
        if not copies or wanted is None:
            return health.unknown("the number of logs and of their copies")
        zones = self._zones(staying)
        spare = self._spare_zones(zones, leaving, copies)
        if len(zones) + len(spare) < copies:
            return self._too_few("log zones", len(zones) + len(spare), copies)

        replaced = [group for group in leaving if self._is_replaceable(group)]
        if self._by_hall:
            halls = {(self.place_of(g), self._scene.records[g.id].zone) for g in staying + replaced}
            full = sum(count >= 2 for count in Counter(hall for hall, _ in halls).values())
            if full < 2:
                return self._too_few("data halls with two log zones", full, 2)
        left = sum(len(group.processes) or 1 for group in staying + replaced)
        # A database that makes do with fewer logs than configured may go on doing so.
        wanted = min(wanted, sum(len(group.processes) or 1 for group in staying + leaving))
        return self._too_few("log processes", left, wanted) if left < wanted else None

    def coordinator_shortfall(self) -> Hold | None:
        if not any(group.roles("coordinator") for group in self._leaving):
            return None
        classes = self._scene.sample.cluster.coordinator_classes
        wanted = len(self._status.client.coordinators.coordinators)
        zones = self._zones([g for g in self._staying if g.process_class in classes])
        leaving = [group for group in self._leaving if group.process_class in classes]
        left = len(zones) + len(self._spare_zones(zones, leaving, wanted))
        return self._too_few("zones for coordinators", left, wanted) if left < wanted else None

    def _zones(self, groups: Sequence[Group]) -> set[str]:
        return {zone for group in groups if (zone := group.reported_zone)}

    def _spare_zones(self, zones: set[str], leaving: Sequence[Group], wanted: int) -> set[str]:
        """Zones that the replacements could add, one each, as far as `wanted` needs them."""
        spare: set[str] = set()
        for group in leaving:
            if group.is_own and len(zones) + len(spare) < wanted:
                new = zones_for_replacement(self._scene, group, self._draining) - zones - spare
                spare.update(sorted(new)[:1])
        return spare

    def _is_replaceable(self, group: Group) -> bool:
        return group.is_own and bool(zones_for_replacement(self._scene, group, self._draining))

    def _who(self) -> str:
        return format_names(self._names)

    def _too_few(self, what: str, left: int, wanted: int) -> Hold:
        cause = f"without {self._who()}, the {what} would number {left}, and {wanted} are needed"
        return Hold(Reason.NO_CAPACITY, cause, _ADD_A_NODE)
