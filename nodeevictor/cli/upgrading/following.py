"""Follows a NodeUpgrade: a line for each change, and at a terminal a progress bar under them."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator

from rich.console import Group
from rich.live import Live

from nodeevictor.cli.exits import Exit, fail
from nodeevictor.cli.on_call import upgrade_lines
from nodeevictor.cli.on_call.drain_lines import time_left
from nodeevictor.cli.on_call.overview import Upgrade
from nodeevictor.cli.planning.progress import STAMP_WIDTH, ChangeLog
from nodeevictor.cli.screen import WARN, Page
from nodeevictor.cli.session import Session, describe
from nodeevictor.cluster.upgrades import NodeUpgrade
from nodeevictor.kube import objects
from nodeevictor.kube.errors import ApiError, UnreachableError
from nodeevictor.kube.resources import NODE_UPGRADES
from nodeevictor.model.units import format_duration
from nodeevictor.upgrade.live.listing import ATTEMPTS, Refusals
from nodeevictor.upgrade.live.published import read_daemon, server_time
from nodeevictor.upgrade.published import PublishedDaemon, PublishedState

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.5, 5.0
_DAEMON_RETURNS_WITHIN = 120.0  # its own node may be among those that are upgraded


async def follow(
    session: Session, page: Page, published: PublishedState, upgrade: NodeUpgrade
) -> NodeUpgrade:
    """Return the upgrade once it has succeeded. If it will not by itself, end the command."""
    if problem := _not_acting(published.daemon):
        fail(f"{upgrade.name} cannot be followed: {problem}", Exit.CLUSTER)
    follower, began = _Follower(session, page, published, upgrade), time.monotonic()
    with _bar(page) as draw:
        while not await follower.look():
            draw(follower.shown, follower.now)
            patience = (time.monotonic() - began) / 60
            await asyncio.sleep(max(_SHORTEST_PAUSE, min(patience, _LONGEST_PAUSE)))
    return follower.upgrade


class _Follower:
    """Polls one upgrade and the daemon's Lease, and prints what has changed."""

    def __init__(
        self, session: Session, page: Page, published: PublishedState, upgrade: NodeUpgrade
    ):
        self.upgrade, self.now = upgrade, published.now
        self.shown = upgrade_lines.upgrade_of(upgrade, session.target)
        self._session = session
        self._page = page
        self._log = ChangeLog(page)
        self._home = published.daemon.namespace
        self._read_at = time.monotonic()
        self._refusals = Refusals()
        self._idle_since: float | None = None
        self._command = ""  # the one that was last asked for

    async def look(self) -> bool:
        """Poll once, and return whether the upgrade has succeeded."""
        try:
            daemon = await self._read()
        except (UnreachableError, ApiError) as error:
            self._refusals.raise_if_lasting(error)
            self._idle_since = None  # the daemon could not renew its Lease either
            self._warn(f"{describe(error)}; still trying")
            return False
        self._refusals.clear()
        if problem := _not_acting(daemon) or self.shown.stale:
            self._wait_for_the_daemon(problem)
            return False
        self._idle_since = None
        self._show()
        if self.shown.phase == "Halted" and not upgrade_lines.is_resumed(self.upgrade):
            again = "Run this again once you have resumed it"
            fail(f"{self.upgrade.name} is halted: {self.shown.reason}. {again}", Exit.NO)
        return self.shown.has_succeeded

    async def _read(self) -> PublishedDaemon:
        kube, name = self._session.kube, self.upgrade.name
        now = await server_time(kube)
        daemon = await read_daemon(kube, self._home, now)
        path = NODE_UPGRADES.path(name=name)
        source = await kube.find(path, objects.NodeUpgrade, attempts=ATTEMPTS)
        found = NodeUpgrade.of(source) if source else None
        if found is None or found.uid != self.upgrade.uid or found.is_deleted:
            fail(f"NodeUpgrade {name} was deleted, with {self.shown.progress}", Exit.NO)
        self._show_history(found)
        self.upgrade, self.now, self._read_at = found, now, time.monotonic()
        self.shown = upgrade_lines.upgrade_of(found, self._session.target)
        return daemon

    def _wait_for_the_daemon(self, problem: str) -> None:
        self._idle_since = self._idle_since or time.monotonic()
        idle = time.monotonic() - self._idle_since
        if idle > _DAEMON_RETURNS_WITHIN:
            doctor = self._session.target.command("nodeevictor", "doctor")
            stood = f"{self.upgrade.name} has stood still for {format_duration(idle)}"
            fail(f"{stood}: {problem}. Run {doctor}", Exit.CLUSTER)
        if problem != self.shown.stale or idle > _LONGEST_PAUSE:  # a new spec takes a moment
            self._warn(problem)

    def _warn(self, clause: str) -> None:
        now = self.now + time.monotonic() - self._read_at
        self._log.say(now, "", ("Waiting", WARN), f": {clause}.")
        self._page.show()

    def _show_history(self, found: NodeUpgrade) -> None:
        """Print what people have done since the last poll. The phase shows the rest."""
        known = self.upgrade.status.history if self.upgrade.status else []
        for entry in found.status.history if found.status else ():
            if entry.user and entry not in known:
                self._log.line(self.now, entry.message)

    def _show(self) -> None:
        shown = self.shown
        count = f" [{shown.progress}]" if shown.started_at else " [not started]"
        said = f"{count} {shown.message.rstrip('.')}."
        self._log.say(self.now, "", upgrade_lines.state_of(shown), said)
        command = shown.next.command if shown.next else ""
        if shown.next and command != self._command:
            self._page.line(f"{shown.next.purpose}:", indent=STAMP_WIDTH)
            self._page.command(command, indent=STAMP_WIDTH + 2)
        self._command = command
        self._page.show()


def _not_acting(daemon: PublishedDaemon) -> str:
    return daemon.problem or daemon.standing_down


@contextlib.contextmanager
def _bar(page: Page) -> Iterator[Callable[[Upgrade, float], None]]:
    """Yield a function that redraws the progress bar. In a pipe it draws nothing."""
    if not page.console.is_interactive:
        yield lambda upgrade, now: None
        return
    with Live(console=page.console, auto_refresh=False, transient=True) as live:

        def draw(upgrade: Upgrade, now: float) -> None:
            left = f", {time_left(upgrade.estimate, now)}" if upgrade.estimate else ""
            page.line(*upgrade_lines.progress_of(page, upgrade), left)
            live.update(Group(*page.take()), refresh=True)

        yield draw
