"""Stands in for an autoscaler: adds a node for each pod that fits none, and removes unused ones."""

import asyncio

from nodeevictor.kube.resources import NODES
from nodeevictor.lab.objects import ZONE_LABEL
from tests.support.simulated import scheduler

_BOOTS_IN = 60
_UNNEEDED_FOR = 15


class Autoscaler:
    """Manages the pool with these labels. `added` has every node that it has added, in order."""

    def __init__(self, lab, labels, *, zones="abc", taints=(), **options):
        self.added, self.removed = [], []
        self._lab, self._labels, self._zones = lab, labels, zones
        self._taints, self._options = list(taints), options
        self._needed_at = {}
        self.task = lab.background.spawn(self._run(), "autoscaler")

    async def _run(self):
        while True:
            await asyncio.sleep(5)
            if zones := [
                zone for pod in self._lab.store.all("pods") if (zone := self._zone_for(pod))
            ]:
                await asyncio.sleep(_BOOTS_IN)
            for zone in zones:
                await self._add(zone)
            await self._remove_unused()

    def _zone_for(self, pod):
        if "nodeName" in pod["spec"] or not pod["status"].get("conditions"):
            return None
        suits = (z for z in self._zones if scheduler.selects(pod, self._labels | {ZONE_LABEL: z}))
        return next(suits, None)

    async def _add(self, zone):
        name = f"new-{zone}-{len(self.added) + 1}"
        self.added.append(name)
        self._needed_at[name] = self._lab.loop.now
        # It gets its labels with its taints, so that no pod of the pool comes between the two.
        await self._lab.add_node(name, None, **self._options)
        labels = {"labels": self._labels | {ZONE_LABEL: zone}}
        patch = {"metadata": labels, "spec": {"taints": self._taints or None}}
        await self._lab.kube.patch(NODES.path(name=name), patch)

    async def _remove_unused(self):
        used = {pod["spec"].get("nodeName") for pod in self._lab.store.all("pods")}
        for name, needed_at in list(self._needed_at.items()):
            if name in used or self._taints:  # whatever has tainted a node has pods there too
                self._needed_at[name] = self._lab.loop.now
            elif self._lab.loop.now - needed_at > _UNNEEDED_FOR:
                del self._needed_at[name]
                self.removed.append(name)
                await self._lab.destroy_node(name)
