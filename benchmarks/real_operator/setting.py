"""A database that has been guarded and at rest for a while, and a record of what then happens."""

import asyncio
import contextlib
import dataclasses
import os
import sys
import time
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from benchmarks.real_operator import last_release
from benchmarks.stage import NAME, BenchmarkError
from nodeevictor.lab.cluster import Lab
from nodeevictor.lab.daemon import Daemon
from nodeevictor.lab.daemon.rights import install_rights
from nodeevictor.lab.foundationdb import Layout, OperatedFoundationDB
from nodeevictor.lab.foundationdb.deployment import SETTLE
from nodeevictor.lab.foundationdb.real.programs import OperatorPrograms
from nodeevictor.lab.node_group import NodeGroup
from nodeevictor.lab.rehearsal.guarding import apply_policy
from nodeevictor.lab.tasks import cancel

NAMESPACE = "db"
PATIENCE = 3 * 3600
_ROWS = 2000
_QUIET = 120  # seconds since the last recovery, which the operator and both releases wait for
_INTERVAL = 0.25


@dataclasses.dataclass
class Site:
    lab: Lab
    database: OperatedFoundationDB
    nodes: NodeGroup
    title: str
    began: float = dataclasses.field(default_factory=time.monotonic)
    events: list[tuple[float, str]] = dataclasses.field(default_factory=list)

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.began

    def note(self, text: str) -> None:
        self.events.append((self.elapsed, text))
        print(f"{self.title} {self.elapsed:5.0f} s  {text}", file=sys.stderr, flush=True)

    def times_of(self, words: str) -> list[float]:
        return [at for at, text in self.events if words in text]

    async def follow(self) -> None:
        """Notes what the operator does, and the zones that are down."""
        database = self.database
        read, down = len(database.operator.journal), set[str]()
        while True:
            for line in database.operator.journal[read:]:
                self.note(f"the operator {line}")
                read += 1
            if (now := database.zones_down) != down:
                down = now
                self.note(f"down: {', '.join(sorted(down))}" if down else "every zone is up")
            if len(down) > 1:
                raise BenchmarkError(f"{self.title} took two zones down")
            await asyncio.sleep(_INTERVAL)


@contextlib.asynccontextmanager
async def at_rest(
    part: str, layout: Layout, zones: Sequence[str], *, is_last_release: bool
) -> AsyncIterator[Site]:
    """Leaving reads the rows back, and fails if any is lost."""
    OperatorPrograms.find()
    title = last_release.COMMIT if is_last_release else "this code"
    folder = os.environ.get("BENCH_LOGS")
    logs = Path(folder, part, title.replace(" ", "-")) if folder else None
    async with contextlib.AsyncExitStack() as stack:
        tree = stack.enter_context(last_release.checked_out()) if is_last_release else None
        lab = await stack.enter_async_context(Lab(logs=logs))
        nodes = NodeGroup(lab, "old", zones)
        await nodes.create()
        await lab.create_namespace(NAMESPACE)
        database = await stack.enter_async_context(OperatedFoundationDB(lab, NAMESPACE, layout))
        daemon = await _start_daemon(lab, tree)
        await apply_policy(lab, daemon, NAMESPACE, NAME, database.policy())
        settled = time.monotonic() + SETTLE
        async with database.writer() as writer:
            await lab.until(lambda: len(writer.acknowledged) >= _ROWS, "rows are written", PATIENCE)
        await lab.until(
            lambda: time.monotonic() > settled and database.operator.status.recovery_age > _QUIET,
            "the database is at rest",
            PATIENCE,
        )
        site = Site(lab, database, nodes, title)
        stack.push_async_callback(cancel, lab.background.spawn(site.follow(), "benchmark"))
        yield site
        daemon.check()
        if lost := (await writer.read_back()).rows:
            raise BenchmarkError(f"{title} lost {lost} rows")


async def _start_daemon(lab: Lab, tree: Path | None) -> Daemon:
    if tree:
        return await last_release.start_daemon(lab, NAMESPACE, tree)
    daemon = lab.daemon(kubeconfig=await install_rights(lab, NAMESPACE, "foundationdb"))
    await daemon.start()
    return daemon
