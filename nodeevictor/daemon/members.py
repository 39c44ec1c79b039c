"""Works out where each member is, and remembers what its pod no longer shows once it is gone."""

from collections.abc import Iterable, Mapping

from nodeevictor.daemon.cluster import Cluster
from nodeevictor.daemon.state import Departure, Disk
from nodeevictor.daemon.storage import locate
from nodeevictor.drivers.protocol import Seat
from nodeevictor.model.snapshot import Member, Storage


class Placements:
    def __init__(
        self,
        cluster: Cluster,
        namespace: str,
        disks: Mapping[str, Disk],
        departures: Mapping[str, Departure],
    ):
        self.disks = dict(disks)
        self.departures = dict(departures)
        self._cluster = cluster
        self._namespace = namespace

    def place(
        self, seats: Iterable[Seat], zone_label: str, *, complete: bool, trusted: bool
    ) -> dict[str, Member]:
        """Seats that are not `complete` may lack members, and only `trusted` caches may forget."""
        by_id = {seat.id: seat for seat in seats}
        if not (complete and trusted):
            for member, disk in self.disks.items():
                by_id.setdefault(member, Seat(member, disk.pod, None, ()))
        members = {name: self._member(seat, zone_label, trusted) for name, seat in by_id.items()}
        if trusted:
            self.disks = {
                member.id: Disk(pod=member.pod, node=member.node, node_uid=node.metadata.uid)
                for member in members.values()
                if member.storage is Storage.LOCAL
                and member.node
                and (node := self._cluster.nodes.get(member.node))
            }
        return members

    def departed(self, pod: str, pod_uid: str, node_name: str, now: float) -> None:
        node = self._cluster.nodes.get(node_name)
        if node and node_name in self._cluster.marked_since:
            self.departures[pod] = Departure(
                pod_uid=pod_uid, node=node_name, node_uid=node.metadata.uid, at=now
            )

    def forget_departures(self, before: float, requested_nodes: Iterable[str]) -> None:
        """A departure matters while its node's drain may still be running."""
        requested = set(requested_nodes)
        self.departures = {
            pod: departure
            for pod, departure in self.departures.items()
            if self._exists(departure.node, departure.node_uid)
            and departure.node in self._cluster.marked_since
            and (departure.at > before or departure.node in requested)
        }

    def _exists(self, name: str, uid: str) -> bool:
        node = self._cluster.nodes.get(name)
        return node is not None and node.metadata.uid == uid

    def _member(self, seat: Seat, zone_label: str, trusted: bool) -> Member:
        pod = seat.pod
        where = locate(seat, self._namespace, self._cluster)
        scheduled_on = pod.spec.node_name if pod else ""
        storage, name = where.storage, scheduled_on or where.disk_node
        disk = self.disks.get(seat.id)
        if (
            not name
            and disk
            and (not trusted or (not where.traceable and self._exists(disk.node, disk.node_uid)))
        ):
            storage, name = Storage.LOCAL, disk.node
        node = self._cluster.nodes.get(name) if name else None
        return Member(
            id=seat.id,
            pod=seat.pod_name,
            pod_uid=pod.metadata.uid if pod else "",
            scheduled=bool(scheduled_on),
            ready=bool(pod and pod.is_ready),
            terminating=bool(pod and pod.is_terminating),
            node=name,
            zone=(node.metadata.labels.get(zone_label) or name) if node else None,
            storage=storage,
            loses_data_with_pod=where.loses_data_with_pod,
        )
