"""Works out each process group's status from one reading and its history. Does no I/O."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from nodeevictor.drivers.common.contract import why_not_running
from nodeevictor.drivers.foundationdb import lock, membership, updates
from nodeevictor.drivers.foundationdb.history import Record
from nodeevictor.drivers.foundationdb.identity import Identity
from nodeevictor.drivers.foundationdb.raw_status import Group, RawStatus
from nodeevictor.drivers.foundationdb.resource import STORAGE
from nodeevictor.drivers.foundationdb.status import Locality
from nodeevictor.model.holds import Hold
from nodeevictor.model.observation import Health, MemberStatus
from nodeevictor.model.units import format_names


class Place(NamedTuple):
    """A region and a data hall, each empty unless it keeps copies of its own."""

    region: str
    hall: str


@dataclass(frozen=True)
class ClusterState:
    """One reading of the database, with its process groups and the history of each."""

    raw_status: RawStatus
    groups: Mapping[str, Group]
    records: Mapping[str, Record]  # for the same groups
    watched_since: float  # see `history._watched_since`
    wake_up: str  # see `wake_up.due`

    @cached_property
    def replacements(self) -> list[Group]:
        """New groups that the operator has made for marked ones, and that have never run."""
        marked = {g.process_class for g in self.groups.values() if g.is_own and g.is_marked}
        return [
            group
            for name, group in self.groups.items()
            if group.is_own
            and group.process_class in marked
            and not group.is_leaving
            and not self.records[name].has_reported
            and self.records[name].zone is None
            and (group.pod is None or group.pod.status.phase in ("", "Pending"))
        ]

    @cached_property
    def faults(self) -> dict[str, str]:
        """For each group that the database needs and that is not whole, a phrase on why."""
        new = {group.id for group in self.replacements}
        return {
            name: fault
            for name, group in self.groups.items()
            if name not in new
            and not self.records[name].is_drained
            and (fault := _fault(group, self.records[name]))
        }

    @cached_property
    def member_statuses(self) -> dict[str, MemberStatus]:
        """The status of each process group, for the planner."""
        new = {group.id for group in self.replacements}
        member_statuses = {}
        for name, group in self.groups.items():
            record = self.records[name]
            if record.is_drained:
                state, detail = Health.DRAINED, "holds no data that the database needs"
            elif name in new:
                state, detail = Health.REPLACING, why_not_running(group.pod)
            else:
                detail = self.faults.get(name) or self.misaddressed.get(name) or _departure(group)
                state = Health.DOWN if detail else Health.UP
            identity = Identity(
                process_class=group.process_class,
                storage_ids=tuple(sorted(record.storage_ids)),
                listed_by_others=group.is_listed,
                evacuated=record.is_evacuated,
                lock_key_prefix=self.raw_status.cluster.spec.lock_options.lock_key_prefix,
                lock_owner=lock.name_of(self.raw_status.cluster)
                if self.raw_status.is_shared
                else "",
            )
            member_statuses[name] = MemberStatus(
                health=state,
                pod_uid=group.pod.metadata.uid if group.pod else "",
                detail=detail,
                zone=record.zone,
                driver_data=str(identity),
                data_bytes=group.stored_bytes,
                is_emptying=state is Health.DOWN
                and not (name in self.faults or name in self.misaddressed or group.skips_exclusion),
                is_removed=_is_removed(group, record),
            )
        return member_statuses

    @cached_property
    def misaddressed(self) -> dict[str, str]:
        """For each group that is excluded only by a removed group's address, a phrase on that.

        The operator excludes a log's address too, and Kubernetes may give it to a new pod.
        """
        servers = self.raw_status.status.cluster.configuration.excluded_servers
        excluded = {each.address for each in servers}
        owners = {
            address: group.id
            for group in self.groups.values()
            if group.entry and group.is_marked
            for address in excluded.intersection(group.entry.addresses)
        }
        return {
            group.id: f"has the address {process.host}, which stays excluded for "
            f"{owners[process.host]} until the last recovery is 10 minutes old"
            for group in self.groups.values()
            if group.is_excluded and not (group.is_marked or group.is_listed)
            for process in group.processes
            if process.host in owners
        }

    @cached_property
    def needed(self) -> list[Group]:
        """The process groups that are not proven to hold nothing."""
        return [group for name, group in self.groups.items() if not self.records[name].is_drained]

    @cached_property
    def storage(self) -> list[Group]:
        """The storage groups that may hold data."""
        new = {group.id for group in self.replacements}
        return [g for g in self.needed if g.process_class == STORAGE and g.id not in new]

    @cached_property
    def data_places(self) -> dict[str, set[Place]]:
        """The places where each storage group's data could be.

        That is all of them if it has never said.
        """
        anywhere = set(filter(self.is_known, map(self.place_of, self.storage)))
        return {
            name: {place} if self.is_known(place) else anywhere or {place}
            for name, place in self._places.items()
            if self.groups[name].process_class == STORAGE
        }

    @cached_property
    def operator_busy(self) -> Hold | None:
        """A hold if the operator is about to restart processes of this database."""
        return updates.operator_busy(self.raw_status)

    @cached_property
    def is_emptying_storage(self) -> bool:
        """Whether an excluded group still has a storage server."""
        return any(each.is_excluded and each.roles("storage") for each in self.groups.values())

    @cached_property
    def has_halls(self) -> bool:
        """Whether the redundancy mode is `three_data_hall`."""
        return self.raw_status.status.cluster.configuration.redundancy_mode == "three_data_hall"

    @cached_property
    def has_regions(self) -> bool:
        """Whether the database has more than one region, even if only one is usable."""
        configuration = self.raw_status.status.cluster.configuration
        return max(configuration.usable_regions or 1, len(configuration.regions)) > 1

    def keeps_data(self, place: Place) -> bool:
        """Whether the database keeps copies there. With one usable region, the other is idle."""
        state = self.raw_status.status.cluster
        is_elsewhere = place.region and state.active_primary_dc not in ("", place.region)
        return not (is_elsewhere and state.configuration.usable_regions == 1)

    def place_of(self, group: Group) -> Place:
        """Return the region and data hall of a process group."""
        return self._places[group.id]

    def place_of_zone(self, zone: str | None) -> Place:
        """Return the region and data hall of a zone."""
        return self._place(self._localities.get(zone) or Locality())

    def is_known(self, place: Place) -> bool:
        """Whether the place names a region and a data hall wherever the database uses them."""
        return (bool(place.region), bool(place.hall)) == (self.has_regions, self.has_halls)

    def _place(self, locality: Locality) -> Place:
        region = locality.dcid if self.has_regions else ""
        return Place(region, locality.data_hall if self.has_halls else "")

    @cached_property
    def _places(self) -> dict[str, Place]:
        """A group that we never heard from is where the rest of its zone is."""
        return {
            name: self._place(each.locality) if each.locality else self.place_of_zone(each.zone)
            for name, each in self.records.items()
        }

    @cached_property
    def _localities(self) -> dict[str | None, Locality]:
        return {
            record.zone: record.locality
            for record in self.records.values()
            if record.zone and record.locality
        }

    def has_lost_its_disk(self, name: str) -> bool:
        """Whether the group's processes are all there, and a storage server of theirs is not."""
        group, record = self.groups[name], self.records[name]
        is_bare = any(not role.has_figures for role in group.roles("storage"))
        return group.is_complete and (is_bare or bool(record.lost_storage_ids))


def _fault(group: Group, record: Record) -> str:
    if membership.is_stray(group.id):
        return "has no process group label, or that of another pod"
    if group.is_own and (why := why_not_running(group.pod)):
        return why
    if not group.processes:
        return "does not report to the database"
    if group.process_count is None:
        return "runs an unknown number of processes"
    expected = max(group.process_count, len(record.processes))
    if len(group.process_names) < expected:
        return f"has {len(group.process_names)} of its {expected} processes reporting"
    if any(None in (each.roles, each.excluded, each.uptime_seconds) for each in group.processes):
        return "reports incompletely"
    if any(not role.has_figures for role in group.roles("storage")):
        if group.is_excluded:  # an emptied server stops a few seconds before its role goes
            return "is being excluded"
        return "has a storage server that reports no figures, as on a wiped disk"
    if record.missing:
        return f"does not report {format_names(record.missing)}, which it had before"
    if record.zone is None:
        return "reports no zone"
    return "has just restarted" if record.has_restarted else ""


def _departure(group: Group) -> str:
    """A group on its way out keeps its zone open, whoever asked for that."""
    if group.skips_exclusion:
        return "is being removed without an exclusion"
    if group.is_marked or (group.is_excluded and not group.reports_nothing_held):
        return "is being excluded"
    return "is listed in processGroupsToRemove" if group.is_listed else ""


def _is_removed(group: Group, record: Record) -> bool:
    """Return whether the operator has excluded the group and calls it empty.

    It forgets a marked group only after that, which can all happen between two readings.
    """
    if group.entry:
        return group.is_marked and group.entry.is_confirmed_empty
    return record.was_marked and not (record.skipped_exclusion or group.pod or group.processes)
