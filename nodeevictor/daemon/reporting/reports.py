"""Writes the NodeDrain objects. They only report: no decision reads them."""

import asyncio
import contextlib
from collections.abc import Sequence

import structlog
from pydantic import ValidationError

from nodeevictor.daemon.loop import Loop
from nodeevictor.daemon.policy.guard import Guard
from nodeevictor.daemon.reporting import drain_status
from nodeevictor.daemon.reporting.events import FLEETING
from nodeevictor.daemon.services import Bell, Services
from nodeevictor.kube.errors import KubeError
from nodeevictor.kube.objects import NodeDrain
from nodeevictor.kube.resources import NODE_DRAINS
from nodeevictor.model import names
from nodeevictor.model.holds import Hold, Phase, Reason
from nodeevictor.model.node_drain import (
    TIMELINE_LENGTH,
    Incident,
    NodeDrainStatus,
    TimelineEntry,
)
from nodeevictor.model.plan import MemberDecision
from nodeevictor.model.text import as_plain_text
from nodeevictor.model.units import format_instant, parse_instant

log = structlog.get_logger()
_KEPT_AFTER_NODE = 7 * 24 * 3600.0
_SWEEP_EVERY = 3600.0
_WRITE_LANDS_WITHIN = 65.0  # the API server gives a request a minute
_FIGURES_EVERY = 5.0
_READ_AT_EVERY = 30.0  # when a new reading has changed nothing
_SHORTEST_GAP = 0.25
_RETRY_AFTER = 5.0
_LEADERLESS_AT_MOST = 60.0
_OBSERVING = "The daemon only observes: these are the holds that it would have made."
_BUDGET_GATE = (
    "Under gate: Budget, autoscalers never start on this node by themselves, and a drain may "
    "have to be run again after its pod has moved."
)


class Reporter:
    def __init__(self, services: Services, loop: Loop):
        self._services = services
        self._loop = loop
        self._open: dict[str, tuple[NodeDrainStatus, float]] = {}  # with when it was written
        self._told: set[tuple[str, Incident]] = set()
        self._unheld: set[str] = set()  # at the last pass that saw the node
        self._watched: set[str] = set()  # seen to exist in this term, so a loss would be known
        self._answers_from = ""
        self._bell = Bell()

    def check(self) -> None:
        # A drainer may delete a node between its release and our next write.
        exists, member_decisions = self._services.cluster.nodes.get, self._loop.decisions_by_node
        self._unheld = {
            name
            for name in self._open
            if (
                not _holds(member_decisions.get(name, ())) if exists(name) else name in self._unheld
            )
        }
        self._watched = {name for name in self._open if exists(name) or name in self._watched}
        if self._open or self._loop.decisions_by_node or self._recent_incidents() - self._told:
            self._bell.ring()

    async def run(self) -> None:
        services, has_swept = self._services, False
        # A write of the last leader's, or one that seemed to fail, can still reopen a report.
        sweep_at = services.clock() + _WRITE_LANDS_WITHIN
        # What this replica saw earlier, as a follower, the leader of the time has judged better.
        self._answers_from = format_instant(services.clock() - _LEADERLESS_AT_MOST)
        while True:
            await self._bell.wait(_RETRY_AFTER if has_swept else _SHORTEST_GAP)
            if services.cluster.unsynced:
                continue
            try:
                if (is_due := services.clock() >= sweep_at) or not has_swept:
                    await self._sweep()
                    has_swept = True
                    sweep_at = services.clock() + _SWEEP_EVERY if is_due else sweep_at
                incidents = self._recent_incidents()
                struck = {node for node, _ in incidents - self._told}  # drained or not
                for node in sorted({*self._open, *self._loop.decisions_by_node, *struck}):
                    await self._report(node)
                self._told = incidents
            except KubeError as error:
                log.warning("NodeDrain not written", error=str(error))
                services.metrics.errors.labels("report").inc()
                sweep_at = services.clock() + _WRITE_LANDS_WITHIN
                await asyncio.sleep(_RETRY_AFTER)
            await asyncio.sleep(_SHORTEST_GAP)

    async def _sweep(self) -> None:
        """Picks up drains that were open at a restart, and expires reports of deleted nodes."""
        services = self._services
        for report in await services.kube.list_all(NODE_DRAINS.path(), NodeDrain):
            name, status = report.metadata.name, _parsed(report)
            if status is None or name in self._open:
                continue
            if status.ended_at is None:
                self._open[name] = status, 0
            elif services.cluster.nodes.get(name):
                continue
            elif status.node_gone_at is None:
                gone = {"node_gone_at": format_instant(services.clock())}
                await self._write(name, status.model_copy(update=gone))
            elif services.clock() - parse_instant(status.node_gone_at) > _KEPT_AFTER_NODE:
                await services.kube.delete(NODE_DRAINS.path(name=name))

    async def _report(self, name: str) -> None:
        services = self._services
        if name in self._open:
            before: NodeDrainStatus | None = self._open[name][0]
        else:
            stored = await services.kube.find(NODE_DRAINS.path(name=name), NodeDrain)
            before = _parsed(stored) if stored else None
        member_decisions = self._member_decisions(name, before)
        struck = self._incidents(name, before) != (before.incidents if before else None)
        if not member_decisions and before is None and not struck:
            return
        hold = (
            drain_status.summary(member_decisions)
            if member_decisions
            else self._ending(name, before, struck)
        )
        if hold is None or services.cluster.unsynced:
            return
        status = self._status(name, hold, member_decisions, before)
        now, written_at = services.clock(), self._open.get(name, (None, 0))[1]
        if is_worth_writing(before, status, age=now - written_at):
            status = status.model_copy(update={"updated_at": format_instant(now)})
            await self._write(name, status)
            before, written_at = status, now
        if before and name in self._loop.decisions_by_node:
            self._open[name] = before, written_at
        else:
            self._open.pop(name, None)

    def _member_decisions(
        self, name: str, before: NodeDrainStatus | None
    ) -> Sequence[MemberDecision]:
        """An exclusion outlives its node, but it neither holds a deleted one nor saves it."""
        member_decisions = self._loop.decisions_by_node.get(name, ())
        if self._services.cluster.nodes.get(name):
            return member_decisions
        was_lost = before is not None and before.reason == Reason.NODE_LOST.label
        return () if was_lost or _holds(member_decisions) else member_decisions

    def _ending(self, name: str, before: NodeDrainStatus | None, struck: bool) -> Hold | None:
        """How a drain ended, now that no member is in question. None if we cannot tell yet."""
        cluster = self._services.cluster
        if before is None or (
            struck and before.ended_at and before.reason != Reason.NODE_LOST.label
        ):
            cause = "a member went past the guard while no drain held the node"
            reason = Reason.WITHDRAWN if cluster.nodes.get(name) else Reason.NODE_LOST
            return Hold(reason, cause, "Check that the database has rebuilt its copy")
        policies = {member.policy for member in before.members}
        guards = [guard for guard in self._loop.guards() if guard.key in policies]
        if any(guard.not_synced for guard in guards):
            return None
        went_unheld = name in self._unheld and not before.ended_at and not cluster.nodes.get(name)
        was_released = went_unheld or before.phase in (Phase.RELEASING, Phase.RELEASED)
        is_needed = any(_needs(guard, name) for guard in self._loop.guards())
        if name in cluster.marked_since and is_needed and not was_released:
            return None  # marked again, since the last plan
        if was_released or name in cluster.marked_since:
            return Hold(Reason.RELEASED, "no guarded member holds the node")
        if not cluster.nodes.get(name):
            # An operator can delete emptied pods, and the drainer their node, between two readings.
            if any(guard.disruptions.is_in_doubt for guard in guards):
                return None
            incidents = self._incidents(name, before) or ()
            is_clean = not any(each.time >= before.started_at for each in incidents)
            if is_clean and name in self._watched and not any(g.is_observing for g in guards):
                return Hold(Reason.RELEASED, "every guarded member had left the node")
            return Hold(Reason.NODE_LOST, "the node was deleted while it was held")
        # A copy goes on after its drainer has given up, and the retry then finds nothing to ask.
        if guards and not is_needed:
            return Hold(Reason.RELEASED, "every guarded member has left the node")
        return Hold(Reason.WITHDRAWN, "nobody wants a member off the node any more")

    def _status(
        self,
        name: str,
        hold: Hold,
        member_decisions: Sequence[MemberDecision],
        before: NodeDrainStatus | None,
    ) -> NodeDrainStatus:
        now, node = self._services.clock(), self._loop.describe(name)
        stamp = format_instant(now)
        held = [
            member_decision for member_decision in member_decisions if member_decision.holds_node
        ]
        same_drain = before if before and not (held and before.ended_at) else None
        started_at = same_drain.started_at if same_drain else stamp
        deadline, incidents = node.deadline if node else None, self._incidents(name, before)
        released = hold.reason.phase in (Phase.RELEASING, Phase.RELEASED)
        unproven = hold.reason is Reason.FORCED or any(
            e.time >= started_at for e in incidents or ()
        )
        # What cannot be undone ends only once its data is copied.
        finished = not held and before is not None and before.reason == Reason.IRREVERSIBLE.label
        progress = drain_status.progress(
            held,
            same_drain.progress if same_drain else None,
            copied=(released or finished) and not unproven,
        )
        timeline = list(before.timeline) if before else []
        is_news = not timeline or timeline[-1].reason != hold.reason.label
        if is_news and hold.reason not in FLEETING:
            entry = {"time": stamp, "bytes_moved": progress.bytes_moved}
            timeline.append(TimelineEntry.of(**entry, **drain_status.outlook(hold)))
        zones = ",".join(
            sorted(
                {
                    member_decision.zone
                    for member_decision in member_decisions
                    if member_decision.zone
                }
            )
        )
        zone_struck = incidents[-1].zone if incidents else None
        return NodeDrainStatus.of(
            **drain_status.outlook(hold),
            **drain_status.timing(held, deadline),
            missed_deadline=drain_status.missed_deadline(
                before, deadline, released=released, now=now
            ),
            node_uid=node.uid if node else before.node_uid if before else "",
            started_at=started_at,
            ended_at=None if held else (same_drain and same_drain.ended_at) or stamp,
            node_gone_at=None if node else (before and before.node_gone_at) or stamp,
            progress=progress,
            drainer=(node and node.drainer) or (same_drain.drainer if same_drain else None),
            zone=zones or (before and before.zone) or zone_struck,
            note=self._note(member_decisions),
            updated_at=before.updated_at if before else stamp,
            incidents=incidents,
            members=[
                drain_status.member_outlook(member_decision) for member_decision in member_decisions
            ],
            timeline=timeline[-TIMELINE_LENGTH:],
        )

    def _note(self, member_decisions: Sequence[MemberDecision]) -> str | None:
        policies = {member_decision.database for member_decision in member_decisions}
        guards = [guard for guard in self._loop.guards() if guard.key in policies]
        notes = [_OBSERVING] if any(guard.is_observing for guard in guards) else []
        notes += [_BUDGET_GATE] if any(g.config.spec.gate == "Budget" for g in guards) else []
        return " ".join(notes) or None

    def _recent_incidents(self) -> set[tuple[str, Incident]]:
        seen = (each for guard in self._loop.guards() for each in guard.disruptions.recent)
        return {(node, each) for node, each in seen if each.time >= self._answers_from}

    def _incidents(self, name: str, before: NodeDrainStatus | None) -> list[Incident] | None:
        seen = (each for node, each in self._recent_incidents() if node == name)
        return drain_status.incidents((before and before.incidents) or (), seen)

    async def _write(self, name: str, status: NodeDrainStatus) -> None:
        report = {
            "apiVersion": names.API_VERSION,
            "kind": "NodeDrain",
            "metadata": {"name": name},
            "status": as_plain_text(status.as_json()),
        }
        await self._services.kube.apply(NODE_DRAINS.path(name=name), report)


def _holds(member_decisions: Sequence[MemberDecision]) -> bool:
    return any(member_decision.holds_node for member_decision in member_decisions)


def _needs(guard: Guard, node: str) -> bool:
    members = guard.members().values()
    return any(each.node == node and not guard.disks.is_empty(each) for each in members)


def is_worth_writing(shown: NodeDrainStatus | None, fresh: NodeDrainStatus, *, age: float) -> bool:
    if shown is None or _gist(fresh) != _gist(shown):
        return True
    if fresh == shown or age <= _FIGURES_EVERY:
        return False
    timeless = {"members": {"__all__": {"read_at"}}}
    has_news = fresh.model_dump(exclude=timeless) != shown.model_dump(exclude=timeless)
    return has_news or age > _READ_AT_EVERY


def _gist(status: NodeDrainStatus | None) -> object:
    """What must be written at once, unlike a figure that has moved."""
    if status is None:
        return None
    members = [(member.pod, member.reason) for member in status.members]
    times = status.ended_at, status.node_gone_at, status.deadline
    return status.reason, times, status.late, status.incidents, members


def _parsed(report: NodeDrain) -> NodeDrainStatus | None:
    with contextlib.suppress(ValidationError):
        return NodeDrainStatus.model_validate(report.status, extra="ignore")
    return None
