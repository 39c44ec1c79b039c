"""Real servers in the lab. Every wait takes its real time."""

from collections.abc import Sequence

from nodeevictor.lab.cluster import Lab
from nodeevictor.lab.errors import LabError
from nodeevictor.lab.foundationdb.backend import Backend
from nodeevictor.lab.foundationdb.clock import Clock
from nodeevictor.lab.foundationdb.deployment import SETTLE, AnyOperator, BaseDeployment
from nodeevictor.lab.foundationdb.layout import Layout
from nodeevictor.lab.foundationdb.operator.loop import Operator
from nodeevictor.lab.foundationdb.operator.resource import Group
from nodeevictor.lab.foundationdb.real.image import RealImage
from nodeevictor.lab.foundationdb.real.programs import Programs
from nodeevictor.lab.foundationdb.real.writer import RealWriter


class RealServers(BaseDeployment):
    """Real servers under either operator."""

    def __init__(
        self,
        lab: Lab,
        namespace: str,
        layouts: Sequence[Layout],
        backend: Backend,
        operator: AnyOperator,
    ):
        if any(layout.tls for layout in layouts):
            raise LabError("the lab runs real servers without TLS")
        super().__init__(lab, namespace, layouts, backend, operator)
        self._clock = Clock()
        self._volumes: dict[str, str] = {}
        self._emptied: dict[str, float] = {}
        """When each zone last got an empty volume in place of a full one."""

    def writer(self) -> RealWriter:
        return RealWriter(self)

    @property
    def zones_down(self) -> set[str]:
        """Zones where a pod with a volume is out, or is back on a new volume and not yet rebuilt.

        Status hides a lost disk, so this follows the claims, and must be asked often.
        """
        needed = [
            group
            for group in self.groups().values()
            if group.has_volume and group.fault_domain and not group.is_excluded
        ]
        for group in needed:
            self._follow_volume(group)
        if self.operator.status.is_healthy and not self.maintenance_zone:
            self._emptied = {z: t for z, t in self._emptied.items() if self._clock.age(t) < SETTLE}
        out = {g.fault_domain for g in needed if not ((pod := self.pod_of(g.id)) and pod.is_ready)}
        return out | self._emptied.keys()

    @property
    def maintenance_zone(self) -> str | None:
        return self.operator.status.maintenance_zone

    def _follow_volume(self, group: Group) -> None:
        pod = self.pod_of(group.id)
        claim = self.lab.view.claims.get(f"{pod.name}-data", self.namespace) if pod else None
        if claim and self._volumes.setdefault(group.id, claim.uid) != claim.uid:
            self._volumes[group.id] = claim.uid
            self._emptied[group.fault_domain] = self._clock.now()


class RealFoundationDB(RealServers):
    """Real servers under the stand-in operator."""

    def __init__(self, lab: Lab, namespace: str, *layouts: Layout):
        layouts = layouts or (Layout(),)
        image = RealImage(lab, Programs.find(), lab.folder / f"fdbcli-{namespace}")
        operator = Operator(lab, namespace, [layout.name for layout in layouts], image, Clock())
        super().__init__(lab, namespace, layouts, image, operator)
