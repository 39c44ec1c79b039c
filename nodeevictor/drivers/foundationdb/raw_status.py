"""One look at the database, and the process groups that it shows. Does no I/O."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from nodeevictor.drivers.common.contract import ExpectedMember, Members
from nodeevictor.drivers.foundationdb import commands, membership
from nodeevictor.drivers.foundationdb.commands import Slot
from nodeevictor.drivers.foundationdb.resource import Cluster, GroupStatus, PodDetails
from nodeevictor.drivers.foundationdb.status import Locality, Process, Role, Status
from nodeevictor.kube.objects import Node, Pod, Volume
from nodeevictor.model.drain_state import Move


@dataclass(frozen=True, kw_only=True)
class RawStatus:
    """The database's answers in one reading, with what Kubernetes showed at the same time."""

    taken_at: float
    ended_at: float
    status: Status
    cluster: Cluster
    members: Members
    siblings: Sequence[Cluster] = ()  # the namespace's other CRs of this database
    details: Mapping[str, PodDetails] = field(default_factory=dict)  # by pod UID
    maintenance_list: Mapping[str, int] = field(default_factory=dict)
    is_shared: bool = False  # with a CR elsewhere, which another daemon may guard
    locks: Mapping[str, int] = field(default_factory=dict)  # by owner: when each lapses
    moves: Sequence[Move] = ()
    nodes: Sequence[tuple[Node, bool]] = ()  # each with whether it is marked
    volumes: Mapping[str, Sequence[Volume]] = field(default_factory=dict)  # by group
    database: str = ""

    @property
    def slot(self) -> Slot:
        """The maintenance zone that the status shows."""
        state = self.status.cluster
        if state.data_distribution_disabled_for_ss_failures:
            return Slot(commands.IGNORE_FAILURES)
        if state.maintenance_zone is None:
            return Slot()
        zone = commands.unescape(state.maintenance_zone.encode()).decode(errors="replace")
        return Slot(zone, state.maintenance_seconds_remaining or 0)


@dataclass(frozen=True, slots=True)
class Disk:
    """The bytes that a group stores, and the bytes that it could store."""

    live_bytes: float  # without the space that the files can reuse
    capacity: float


@dataclass(kw_only=True)
class Group:
    """A process group, as Kubernetes and the database each show it. Only `find_groups` sets it."""

    id: str
    process_class: str = ""
    expected: ExpectedMember | None = None
    is_own: bool = False  # of the policy's CR
    entry: GroupStatus | None = None  # from its CR's status
    processes: tuple[Process, ...] = ()
    process_count: int | None = 1  # how many its pod runs
    is_listed: bool = False  # in processGroupsToRemove
    skips_exclusion: bool = False

    @property
    def pod(self) -> Pod | None:
        """The group's pod, if it has one."""
        return self.expected.pod if self.expected else None

    @property
    def locality(self) -> Locality:
        """The locality of the group's first process, or an empty one."""
        return (self.processes[0].locality if self.processes else None) or Locality()

    @cached_property
    def reported_zone(self) -> str | None:
        """The zone that the group's processes report, or None if they report none or several."""
        zones = {each.locality.zone for each in self.processes if each.locality}
        return zones.pop() or None if len(zones) == 1 else None

    @cached_property
    def process_names(self) -> set[str]:
        """The names of the group's processes that are in the status."""
        return {each.locality.process_id or self.id for each in self.processes if each.locality}

    @property
    def is_complete(self) -> bool:
        """Whether all the processes that the group should have are in the status."""
        return self.process_count is not None and len(self.process_names) >= self.process_count

    @property
    def is_marked(self) -> bool:
        """Whether the operator has marked the group for removal."""
        return self.entry is not None and self.entry.is_marked

    @property
    def is_unschedulable(self) -> bool:
        """Whether the scheduler has found no node for the group's pod."""
        conditions = self.pod.status.conditions if self.pod else ()
        return any((each.type, each.status) == ("PodScheduled", "False") for each in conditions)

    @property
    def is_being_cleared_up(self) -> bool:
        """Whether the operator calls the group empty, and has deleted its pod for good."""
        is_confirmed = self.entry is not None and self.entry.is_confirmed_empty
        return self.is_marked and is_confirmed and not (self.pod or self.processes)

    @cached_property
    def is_excluded(self) -> bool:
        """Whether the configuration excludes the group. This says nothing about its data."""
        return any(process.excluded for process in self.processes)

    @cached_property
    def is_leaving(self) -> bool:
        """Whether the group is listed for removal, marked or excluded."""
        return self.is_marked or self.is_listed or self.skips_exclusion or self.is_excluded

    @property
    def reports_nothing_held(self) -> bool:
        """Whether every process of the group is excluded and has no role.

        This is also true of a group that does not report at all.
        """
        return all(process.excluded and process.roles == () for process in self.processes)

    @property
    def stored_bytes(self) -> int:
        """The bytes that the group's storage servers hold."""
        return int(sum(max(role.stored_bytes or 0, 0) for role in self.roles("storage")))

    @cached_property
    def disk(self) -> Disk | None:
        """The usage of the group's disk, or None if a storage server lacks its figures."""
        if any(each.roles is None for each in self.processes):
            return None
        live = used = 0.0
        frees = []
        for role in self.roles("storage"):
            size, free = role.kvstore_used_bytes, role.kvstore_free_bytes
            if size is None or free is None or role.kvstore_available_bytes is None:
                return None
            live += max(0, size - (role.kvstore_available_bytes - free))
            used += size
            frees.append(free)
        # The processes of a pod share one disk, and each reports all of its free space.
        return Disk(live, used + min(frees, default=0))

    def roles(self, name: str) -> Sequence[Role]:
        """Return the group's roles of one kind, such as "storage"."""
        return self._roles.get(name, ())

    @cached_property
    def _roles(self) -> dict[str, list[Role]]:
        by_name = defaultdict(list)
        for process in self.processes:
            for role in process.roles or ():
                by_name[role.role].append(role)
        return by_name


def find_groups(raw_status: RawStatus, remembered: Iterable[str]) -> dict[str, Group]:
    """Return the process groups, by matching each pod's group label with the processes'
    `instance_id`.

    Names and addresses can both mislead.
    """
    groups = {name: Group(id=name) for name in remembered}
    for cluster in (*raw_status.siblings, raw_status.cluster):
        listed = set(cluster.spec.process_groups_to_remove)
        unexcluded = set(cluster.spec.process_groups_to_remove_without_exclusion)
        for entry in cluster.status.process_groups:
            groups[entry.id] = Group(
                id=entry.id,
                process_class=entry.process_class,
                is_own=cluster is raw_status.cluster,
                entry=entry,
                process_count=cluster.process_count(entry.process_class),
                is_listed=entry.id in listed,
                skips_exclusion=entry.exclusion_skipped or entry.id in unexcluded,
            )

    for name, expected in raw_status.members.by_id.items():
        group = groups.setdefault(name, Group(id=name))
        group.expected, group.is_own = expected, True
        if pod := expected.pod:
            labelled = membership.class_of(pod, raw_status.members.driver_state)
            group.process_class = group.process_class or labelled
            details = raw_status.details.get(pod.metadata.uid)
            group.process_count = details.process_count(group.process_class) if details else None

    reporting = defaultdict(list)
    for process in (raw_status.status.cluster.processes or {}).values():
        if process.locality:
            reporting[process.locality.instance_id or process.address].append(process)
    for name, processes in reporting.items():
        group = groups.setdefault(name, Group(id=name))
        group.processes = tuple(processes)
        group.process_class = group.process_class or processes[0].class_type
    return groups
