"""Watches an upgrade from outside the daemon."""

import asyncio
import re

from nodeevictor.lab.rehearsal.progress import Progress
from nodeevictor.lab.rehearsal.stage import NAMESPACE, RehearsalRun
from nodeevictor.lab.rehearsal.subject import Client, Narrator, OwnZones
from nodeevictor.model.holds import Reason

_INTERVAL = 0.25
_FLEETING = (Reason.CHECKING.label, Reason.STALE_READING.label)


class Observer:
    def __init__(self, stage: RehearsalRun, client: Client, progress: Progress):
        self.most_zones_down = 0
        self._view = stage.lab.view
        self._subject = stage.subject
        self._client = client
        self._drainer = stage.drainer
        self._progress = progress
        self._zones = set(stage.drainer.group.zones)
        self._down: set[str] = set()
        self._draining: str | None = None
        self._refusals: set[str] = set()
        self._first_places = self._places_now()
        self._places = set(self._first_places)

    @property
    def moves_per_member(self) -> float:
        """How often a member's pod started on a new node, on average."""
        return len(self._places - self._first_places) / self._subject.members

    def _places_now(self) -> set[tuple[str, str]]:
        pods = self._view.addressed_pods(NAMESPACE, self._subject.labels)
        return {(name, pod.node_name) for name, pod in pods.items()}

    async def run(self) -> None:
        while True:
            await self.look()
            await asyncio.sleep(_INTERVAL)

    async def look(self) -> None:
        self._places |= self._places_now()
        if isinstance(self._subject, Narrator):
            for line in await self._subject.news():
                self._progress.event(line)
        if isinstance(self._subject, OwnZones):
            down = self._subject.zones_down
        else:
            down = self._zones - await self._subject.zones_up()
        self.most_zones_down = max(self.most_zones_down, len(down))
        state = f"zones down: {', '.join(sorted(down)) or 'none'}"
        if down != self._down:
            self._progress.event(state)
        self._down = down
        self._progress.status(f"{len(self._client.acknowledged):,} rows acknowledged; {state}")
        self._report_refusal()

    def _report_refusal(self) -> None:
        """Each one once in a drain, since the node's pods take turns."""
        if self._drainer.draining != self._draining:
            self._draining, self._refusals = self._drainer.draining, set()
        said = self._drainer.complaint
        gist = re.sub(r"[\d.]+", "", said)  # a figure that moves is no news
        if said and gist not in self._refusals and not any(f"{r}: " in said for r in _FLEETING):
            self._progress.event(f"held: {said}")
        self._refusals.add(gist)
