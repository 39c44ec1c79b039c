"""Watches an upgrade from outside the daemon."""

import asyncio
import re

from nodeevictor.lab.drainers import Drainer
from nodeevictor.lab.rehearsal.progress import Progress
from nodeevictor.lab.rehearsal.subject import Client, LabDatabase, Narrator, OwnZones
from nodeevictor.model.holds import Reason

_INTERVAL = 0.25
_FLEETING = (Reason.CHECKING.label, Reason.STALE_READING.label)


class Observer:
    def __init__(self, subject: LabDatabase, client: Client, drainer: Drainer, progress: Progress):
        self.most_zones_down = 0
        self._subject = subject
        self._client = client
        self._drainer = drainer
        self._progress = progress
        self._zones = set(drainer.group.zones)
        self._down: set[str] = set()
        self._draining: str | None = None
        self._refusals: set[str] = set()

    async def run(self) -> None:
        while True:
            await self.look()
            await asyncio.sleep(_INTERVAL)

    async def look(self) -> None:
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
