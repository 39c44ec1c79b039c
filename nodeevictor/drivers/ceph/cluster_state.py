"""Works out each member's status from one reading and the readings before it. Does no I/O."""

from collections import defaultdict

from nodeevictor.drivers.ceph import rook
from nodeevictor.drivers.ceph.crush import HOST
from nodeevictor.drivers.ceph.history import History
from nodeevictor.drivers.ceph.identity import Identity, sets_noout
from nodeevictor.drivers.ceph.maps import NOOUT
from nodeevictor.drivers.ceph.raw_status import RawStatus
from nodeevictor.drivers.common.contract import why_not_running
from nodeevictor.kube.objects import Pod
from nodeevictor.model.observation import Health, MemberStatus


class ClusterState:
    """One reading of the cluster with its history, and each member's status."""

    def __init__(self, raw_status: RawStatus, history: History):
        self.raw_status, self.history = raw_status, history
        self.maps, self.groups = raw_status.maps, raw_status.groups
        self.monitors = {rook.monitor_name(each.name) for each in raw_status.quorum.monmap.mons}
        self.in_quorum = self.monitors & set(map(rook.monitor_name, raw_status.quorum.quorum_names))
        self._our_noouts = {m.member for m in raw_status.moves if sets_noout(m) and m.is_set_up}
        self._moves = {move.member: move for move in raw_status.moves}
        self.osds_by_node: dict[str, set[int]] = defaultdict(set)
        for number in self.maps.osds:
            if node := self.node_of(rook.osd_name(number)):
                self.osds_by_node[node].add(number)
        members = {*raw_status.members.by_id, *self.monitors, *map(rook.osd_name, self.maps.osds)}
        self.member_statuses = {member: self._member_status(member) for member in sorted(members)}
        # Up by the map and by its pod. The map is up to half a minute late.
        self.serving = {number for number in self.maps.up if self.is_running(rook.osd_name(number))}

    def pod_of(self, member: str) -> Pod | None:
        """Return the member's pod, if it has one."""
        expected = self.raw_status.members.by_id.get(member)
        return expected.pod if expected else None

    def pin_of(self, member: str) -> tuple[str, str] | None:
        """Return the node label that ties the member to one node, if there is one."""
        expected = self.raw_status.members.by_id.get(member)
        return expected.pin if expected else None

    def node_of(self, member: str) -> str:
        """Return the node of the member's pod, or else the node that the member is tied to."""
        pod, pin = self.pod_of(member), self.pin_of(member)
        if pod and pod.spec.node_name:
            return pod.spec.node_name
        nodes = self.raw_status.nodes.items()
        found = (name for name, node in nodes if pin and pin in node.metadata.labels.items())
        return next(found, "") if pin else ""

    def is_running(self, member: str) -> bool:
        """Whether the member runs, as far as Kubernetes knows.

        For a member outside Kubernetes, only Ceph's own answer counts.
        """
        return not self._pod_trouble(member)

    def would_stop(self, member: str) -> bool:
        """Whether the member has a pod on a node, and not just a disk."""
        pod = self.pod_of(member)
        return pod is not None and bool(pod.spec.node_name) and not pod.is_terminating

    def has(self, member: str, health: Health) -> bool:
        """Whether the member is known and has this health."""
        return member in self.member_statuses and self.member_statuses[member].health is health

    def _pod_trouble(self, member: str) -> str:
        if member not in self.raw_status.members.by_id:
            return ""
        pod = self.pod_of(member)
        return why_not_running(pod) or ("" if pod and pod.is_ready else "is not Ready")

    def _member_status(self, member: str) -> MemberStatus:
        pod, number = self.pod_of(member), rook.osd_number(member)
        uid = pod.metadata.uid if pod else ""
        if number is not None:
            return self._osd(member, number, uid)
        if rook.is_monitor(member):
            return self._monitor(member, uid)
        if pod is None or rook.member_of(pod.metadata.labels) is None:
            # With no claim and nothing of its node, it cannot be one that has lost its label.
            has_no_disk = pod and not any(each.is_persistent_kind for each in pod.spec.volumes)
            health = Health.DRAINED if has_no_disk else Health.DOWN
            return MemberStatus(health=health, pod_uid=uid, detail="names no OSD or monitor")
        health = Health.DRAINED if pod.is_finished else Health.REPLACING
        return MemberStatus(health=health, pod_uid=uid, detail="is a member's second pod")

    def _osd(self, member: str, number: int, uid: str) -> MemberStatus:
        osd, is_empty = self.maps.osds.get(number), number in self.history.empty
        if osd is None and is_empty and not self.is_running(member):
            return MemberStatus(health=Health.DRAINED, pod_uid=uid, detail="has been purged")
        if osd and osd.is_destroyed:
            health = Health.DRAINED if is_empty else Health.DOWN
            detail = "has been destroyed" + ("" if is_empty else ", and its data is being rebuilt")
            return MemberStatus(
                health=health, pod_uid=uid, detail=detail, zone=self.maps.zone(number)
            )
        if osd is None or self.raw_status.uuids.get(member, osd.uuid) != osd.uuid:
            detail = (
                "is not in the OSD map, so nothing shows what it holds. If it has been purged, "
                "delete its Deployment"
            )
            return MemberStatus(health=Health.DOWN, pod_uid=uid, detail=detail)

        detail = self._pod_trouble(member) or ("" if osd.is_up else "is down")
        health = Health.DOWN if detail else Health.UP
        if is_empty:
            health, detail = Health.DRAINED, "holds no data"
        elif not osd.up_from:
            health, detail = Health.REPLACING, "has never started"
        elif not osd.is_up and (flagged := self._kept_in_by(member, number)):
            detail += f", and {NOOUT} on {flagged} keeps Ceph from rebuilding its data"
        identity = Identity(
            uuid=osd.uuid,
            epoch=osd.up_from,
            weight=self.maps.crush.weight(number),
            has_noout=self.maps.has_own_noout(number) and member not in self._our_noouts,
        )
        return MemberStatus(
            health=health,
            pod_uid=uid,
            detail=detail,
            zone=self.maps.zone(number),
            driver_data=str(identity),
            data_bytes=self.groups.bytes_on(number),
        )

    def _kept_in_by(self, member: str, number: int) -> str:
        is_moot = number in self.maps.drained or member in self._our_noouts
        return "" if is_moot else self.maps.flagged_anywhere(number, NOOUT)

    def _monitor(self, member: str, uid: str) -> MemberStatus:
        detail = self._pod_trouble(member)
        detail = detail or ("" if member in self.in_quorum else "is out of the quorum")
        health = Health.DOWN if detail else Health.UP
        if member not in self.monitors:
            health, detail = Health.REPLACING, "is not in the monitor map"
        identity = Identity(
            epoch=self.raw_status.quorum.election_epoch, monitors=len(self.monitors)
        )
        zone = self._monitor_zone(member)
        return MemberStatus(
            health=health, pod_uid=uid, detail=detail, zone=zone, driver_data=str(identity)
        )

    def _monitor_zone(self, member: str) -> str | None:
        """CRUSH has no monitors. One is in the zone of its node's OSDs, or else of its labels."""
        node, move = self.node_of(member), self._moves.get(member)
        if move and move.zone and node in ("", move.node):
            return move.zone
        if not node:
            return self.raw_status.members.driver_state.get(member)
        if zones := {zone for n in self.osds_by_node.get(node, ()) if (zone := self.maps.zone(n))}:
            return min(zones)
        kind, known = self.maps.domain_type, self.raw_status.nodes.get(node)
        labels = known.metadata.labels if known else {}
        topology = [f"topology.kubernetes.io/{kind}", f"topology.rook.io/{kind}"]
        keys = [rook.HOSTNAME] if kind == HOST else topology
        # Rook names a bucket after the label, without its dots.
        return next((labels[key] for key in keys if labels.get(key)), node).replace(".", "-")
