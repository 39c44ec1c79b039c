"""Real servers under the real operator. Every wait takes its real time."""

from collections.abc import Sequence

from nodeevictor.kube.client import Json
from nodeevictor.lab.cluster import Lab
from nodeevictor.lab.foundationdb.layout import Layout
from nodeevictor.lab.foundationdb.real import manifests
from nodeevictor.lab.foundationdb.real.deployment import RealServers
from nodeevictor.lab.foundationdb.real.operator import RealOperator
from nodeevictor.lab.foundationdb.real.programs import OperatorPrograms
from nodeevictor.lab.foundationdb.real.unified_image import UnifiedImage
from nodeevictor.lab.machines.dns import Dns
from nodeevictor.lab.machines.isolation import Isolation

_TIME_TO_FORM = 900


class OperatedFoundationDB(RealServers):
    """One FoundationDBCluster, with the unified image and DNS names in its cluster file."""

    def __init__(self, lab: Lab, namespace: str, layout: Layout):
        programs = self._programs = OperatorPrograms.find()
        self._dns = Dns(lab.view, lab.folder / f"etc-{namespace}")
        isolation = Isolation(programs.bwrap, self._dns.folder, programs.folders)
        image = UnifiedImage(lab, programs, isolation, lab.folder / f"fdbcli-{namespace}")
        operator = RealOperator(lab, namespace, programs, isolation, image)
        super().__init__(lab, namespace, [layout], image, operator)

    async def wait_healthy(self, timeout: float = _TIME_TO_FORM) -> None:
        await super().wait_healthy(timeout)

    async def _install(self) -> Sequence[Json]:
        lab, programs = self.lab, self._programs
        await lab.install_definitions(programs.definition, *manifests.other_definitions())
        await lab.apply(*manifests.accounts(self.namespace))
        self._tasks.append(lab.background.spawn(lab.view.keep(self._dns.reconcile), "DNS"))
        (layout,) = self.layouts
        return [manifests.cluster(layout, self.namespace, self._image_name, programs.version)]

    async def _wait_until_formed(self) -> None:
        """New groups have conditions, which hold a drain until the operator clears them."""

        def is_reconciled() -> bool:
            cluster = self.operator.clusters.get(self.name)
            return bool(
                cluster
                and cluster.status.get("generations", {}).get("reconciled")
                and not any(group.conditions for group in cluster.groups)
            )

        await self.lab.until(is_reconciled, f"the operator reconciles {self.name}", _TIME_TO_FORM)
        await self.wait_healthy()
