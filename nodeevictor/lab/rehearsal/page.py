"""The guarded run's NodeDrains, as the page that `nodeevictor report` makes."""

import contextlib
import time
from collections.abc import AsyncIterator

from nodeevictor.kube.resources import NODE_DRAINS
from nodeevictor.lab.errors import WaitTimeoutError
from nodeevictor.lab.objects import Object
from nodeevictor.lab.rehearsal.results import Results, figures
from nodeevictor.lab.rehearsal.stage import RehearsalRun
from nodeevictor.telemetry.report.page import render_page
from nodeevictor.telemetry.report.reading import read_report

_LAST_WRITE = 15


class Page:
    """`look_on` is an onlooker, and `render` is for after the run."""

    @contextlib.asynccontextmanager
    async def look_on(self, stage: RehearsalRun) -> AsyncIterator[None]:
        yield
        lab = stage.lab

        async def have_ended() -> bool:
            drains = await lab.kube.list_all(NODE_DRAINS.path(), Object)
            return all(d.status.get("endedAt") for d in drains if d.name in stage.drainer.done)

        # The daemon writes a moment late. A drain that is still open is shown as that.
        with contextlib.suppress(WaitTimeoutError):
            await lab.until(have_ended, "the NodeDrains are up to date", _LAST_WRITE)
        self._report = await read_report(lab.kube, now=time.time())

    def render(self, results: Results) -> str:
        facts = {title: figure(results.guarded) for title, figure in figures(results).items()}
        shown = ("Rows acknowledged", "Rows lost", "Longest write pause", "Attempts")
        return render_page(
            self._report,
            title=f"Rehearsal: {results.title}",
            facts={title: fact for title, fact in facts.items() if title in shown},
        )
