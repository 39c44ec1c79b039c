"""Judges each eviction of a FoundationDB pod by the other zones' pods, and by which were killed.

Status is no witness here, since it hides a dead server for a minute.
"""

import asyncio

from nodeevictor.lab.foundationdb import ModelFoundationDB
from nodeevictor.lab.foundationdb.layout import CLASS_LABEL, GROUP_LABEL
from nodeevictor.lab.foundationdb.real.deployment import RealServers
from nodeevictor.lab.foundationdb.redundancy import MODES
from nodeevictor.lab.machines import volumes
from nodeevictor.lab.objects import Object
from nodeevictor.lab.rehearsal.chaos.witness import Death, deleted_at

_INTERVAL = 0.25
# A reading may be 20 s old, and the cluster controller takes a few seconds to miss a process.
UNKNOWABLE = 25.0


class FoundationDBWitness:
    def __init__(self, database: ModelFoundationDB | RealServers):
        layout = database.layouts[0]
        self.deaths: list[Death] = []
        self.evicted: set[str] = set()
        self.violations: list[str] = []
        self.fewest_copies = self._copies = MODES[layout.redundancy].storage_copies
        self._database = database
        self._is_local = layout.storage_class == volumes.LOCAL
        self._nodes: set[str] = set()

    @property
    def nodes_reached(self) -> int:
        return len(self._nodes)

    @property
    def is_whole(self) -> bool:
        return self._database.is_healthy()

    async def run(self) -> None:
        while True:
            await self.look()
            await asyncio.sleep(_INTERVAL)

    async def look(self) -> None:
        """Judges no eviction: it only keeps `zones_down`, which must be asked often, current."""
        self._zones_down()

    def pod_changed(self, old: Object | None, new: Object | None) -> None:
        pod = new or old
        if not pod or pod.uid in self.evicted or (new and not new.is_terminating):
            return
        if pod.node_name:
            self.evicted.add(pod.uid)
            self._nodes.add(pod.node_name)
            if zone := self._zone_of(pod):
                self._judge(pod, zone)

    async def member_to_kill(self, *, is_severe: bool) -> tuple[Object, str] | None:
        """The loss of a log causes a recovery, so that is the severe fault."""
        process_class = "log" if is_severe else "storage"
        for group in self._database.groups(process_class).values():
            pod = self._database.pod_of(group.id)
            if pod and pod.is_ready and not pod.is_terminating and self._zone_of(pod):
                return pod, f"a {pod.metadata.labels[CLASS_LABEL]} pod"
        return None

    def _judge(self, pod: Object, zone: str) -> None:
        others = self._zones_down() - {zone}
        self.fewest_copies = min(self.fewest_copies, max(0, self._copies - 1 - len(others)))
        if self._is_local:
            self.violations.append(f"{pod.name} left its local disk before it was empty")
        if others:
            self.violations.append(f"{pod.name} was evicted while zone {min(others)} was down")
        at = deleted_at(pod)
        for death in self.deaths:
            is_elsewhere = self._zone_of(death.pod) not in ("", zone)
            if is_elsewhere and death.began + UNKNOWABLE < at < death.ended:
                self.violations.append(
                    f"{pod.name} was evicted {at - death.began:.0f} s after {death.pod.name} died"
                )

    def _zones_down(self) -> set[str]:
        """Those that an eviction took down. A killed pod's zone is judged by its `Death`."""
        killed = (d.pod for d in self.deaths if d.is_current and d.pod.uid not in self.evicted)
        return self._database.zones_down - set(map(self._zone_of, killed))

    def _zone_of(self, pod: Object) -> str:
        """Empty for a pod whose data the database does not need."""
        group = self._database.groups().get(pod.metadata.labels[GROUP_LABEL])
        return group.fault_domain if group and group.has_volume and not group.is_excluded else ""
