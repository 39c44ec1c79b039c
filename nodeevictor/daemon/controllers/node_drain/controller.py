"""Writes the NodeDrain objects. They only report: no decision reads them."""

import contextlib
from collections.abc import Iterable, Sequence

import tenacity
from pydantic import ValidationError

from nodeevictor.cluster.caches import Cluster
from nodeevictor.daemon.controllers.node_drain import drain_status
from nodeevictor.daemon.controllers.node_drain.forcers import Forcers
from nodeevictor.daemon.policy import disks
from nodeevictor.daemon.policy.registry import PolicyRegistry
from nodeevictor.daemon.policy.requests import EvictionRequests
from nodeevictor.daemon.policy.results import FLEETING
from nodeevictor.daemon.policy.view import PolicyView
from nodeevictor.daemon.runtime.controller import Controller, Unsubscribe
from nodeevictor.kube.client import Kube
from nodeevictor.kube.errors import KubeError
from nodeevictor.kube.objects import Node, NodeDrain
from nodeevictor.kube.resources import NODE_DRAINS
from nodeevictor.model import names
from nodeevictor.model.clock import Clock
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
from nodeevictor.telemetry.metrics import Metrics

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


class NodeDrainController(Controller[None]):
    """Keeps a NodeDrain for each node that is being drained, and records how the drain ended."""

    failure_message = "NodeDrain not written"
    error_label = "report"
    backoff = tenacity.wait_fixed(_RETRY_AFTER)
    min_interval = _SHORTEST_GAP

    def __init__(
        self,
        *,
        kube: Kube,
        cluster: Cluster,
        policies: PolicyRegistry,
        requests: EvictionRequests,
        clock: Clock,
        metrics: Metrics,
    ):
        super().__init__()
        self._kube = kube
        self._cluster = cluster
        self._policies = policies
        self._requests = requests
        self._clock = clock
        self._metrics = metrics
        self._forcers = Forcers()
        self._open: dict[str, tuple[NodeDrainStatus, float]] = {}  # with when it was written
        self._reported_incidents: set[tuple[str, Incident]] = set()  # each with its node
        self._unheld: set[str] = set()  # nodes that the last plan to see them did not hold
        self._watched: set[str] = set()  # nodes seen in this term, so that a loss would be known
        self._has_swept = False
        # A write of the last leader's, or one that seemed to fail, can still reopen a report.
        self._sweep_at = clock() + _WRITE_LANDS_WITHIN
        # What this replica saw earlier, as a follower, the leader of the time has judged better.
        self._incidents_from = format_instant(clock() - _LEADERLESS_AT_MOST)

    def start(self) -> Iterable[Unsubscribe]:
        """Look at the drains soon after the term begins, and after each plan."""
        self.queue.add_after(None, _SHORTEST_GAP)
        for node in self._cluster.nodes.items.values():
            self._note_node(None, node)
        return [
            self._policies.subscribe(self._note_plan),
            self._cluster.changes.node.subscribe(self._note_node),
        ]

    async def reconcile(self, key: None) -> float:
        """Write each NodeDrain that is out of date."""
        if not self._cluster.unsynced:
            try:
                await self._report_all()
            except KubeError:
                self._sweep_at = self._clock() + _WRITE_LANDS_WITHIN
                raise
        return _RETRY_AFTER if self._has_swept else _SHORTEST_GAP

    def _note_node(self, _old: Node | None, new: Node | None) -> None:
        if new and self._forcers.note(new, self._clock()):
            self.queue.add(None)

    def _note_plan(self) -> None:
        # A drainer may delete a node between its release and our next write.
        exists, member_decisions = self._cluster.nodes.get, self._policies.decisions_by_node
        self._unheld = {
            name
            for name in self._open
            if (
                not _holds(member_decisions.get(name, ())) if exists(name) else name in self._unheld
            )
        }
        self._watched = {name for name in self._open if exists(name) or name in self._watched}
        if (
            self._open
            or self._policies.decisions_by_node
            or self._recent_incidents() - self._reported_incidents
        ):
            self.queue.add(None)

    async def _report_all(self) -> None:
        if (is_due := self._clock() >= self._sweep_at) or not self._has_swept:
            await self._sweep()
            self._has_swept = True
            if is_due:
                self._sweep_at = self._clock() + _SWEEP_EVERY
        incidents = self._recent_incidents()
        disrupted = {node for node, _ in incidents - self._reported_incidents}  # drained or not
        for node in sorted({*self._open, *self._policies.decisions_by_node, *disrupted}):
            await self._report(node)
        self._reported_incidents = incidents

    async def _sweep(self) -> None:
        """Pick up the drains that were open at a restart, and expire reports of deleted nodes."""
        for report in await self._kube.list_all(NODE_DRAINS.path(), NodeDrain):
            name, status = report.metadata.name, _parsed(report)
            for each in (status and status.incidents) or ():
                if each.kind == "ForcedRelease":  # the last leader may not have been scraped since
                    self._metrics.forced_releases.note(each.policy, parse_instant(each.time))
            if status is None or name in self._open:
                continue
            if status.ended_at is None:
                self._open[name] = status, 0
            elif self._cluster.nodes.get(name):
                continue
            elif status.node_gone_at is None:
                gone = {"node_gone_at": format_instant(self._clock())}
                await self._write(name, status.model_copy(update=gone))
            elif self._clock() - parse_instant(status.node_gone_at) > _KEPT_AFTER_NODE:
                await self._kube.delete(NODE_DRAINS.path(name=name))

    async def _report(self, name: str) -> None:
        if name in self._open:
            before: NodeDrainStatus | None = self._open[name][0]
        else:
            stored = await self._kube.find(NODE_DRAINS.path(name=name), NodeDrain)
            before = _parsed(stored) if stored else None
        member_decisions = self._member_decisions(name, before)
        known = _unnamed(before.incidents if before else None)
        has_new_incident = _unnamed(self._incidents(name, before)) != known
        if not member_decisions and before is None and not has_new_incident:
            return
        hold = (
            drain_status.summary(member_decisions)
            if member_decisions
            else self._ending(name, before, has_new_incident)
        )
        if hold is None or self._cluster.unsynced:
            return
        status = self._status(name, hold, member_decisions, before)
        now, written_at = self._clock(), self._open.get(name, (None, 0))[1]
        if is_worth_writing(before, status, age=now - written_at):
            status = status.model_copy(update={"updated_at": format_instant(now)})
            await self._write(name, status)
            before, written_at = status, now
        if before and name in self._policies.decisions_by_node:
            self._open[name] = before, written_at
        else:
            self._open.pop(name, None)

    def _member_decisions(
        self, name: str, before: NodeDrainStatus | None
    ) -> Sequence[MemberDecision]:
        """Return the decisions on a node that belong in its report.

        An exclusion goes on after its node is deleted, but a deleted node is not held, and one
        that was lost stays lost.
        """
        member_decisions = self._policies.decisions_by_node.get(name, ())
        if self._cluster.nodes.get(name):
            return member_decisions
        was_lost = before is not None and before.reason == Reason.NODE_LOST.label
        return () if was_lost or _holds(member_decisions) else member_decisions

    def _ending(
        self, name: str, before: NodeDrainStatus | None, has_new_incident: bool
    ) -> Hold | None:
        """Return how a drain ended, once no member is left to decide on, or None if unclear yet."""
        cluster = self._cluster
        if before is None or (
            has_new_incident and before.ended_at and before.reason != Reason.NODE_LOST.label
        ):
            cause = "a member was disrupted without nodeevictor's consent, while no drain was held"
            reason = Reason.WITHDRAWN if cluster.nodes.get(name) else Reason.NODE_LOST
            return Hold(reason, cause, "Check that the database has rebuilt its copy")
        policies = {member.policy for member in before.members}
        views = [view for view in self._policies.views() if view.key in policies]
        if any(view.not_synced for view in views):
            return None
        went_unheld = name in self._unheld and not before.ended_at and not cluster.nodes.get(name)
        was_released = went_unheld or before.phase in (Phase.RELEASING, Phase.RELEASED)
        is_needed = any(_needs(view, name) for view in self._policies.views())
        if name in cluster.marked_since and is_needed and not was_released:
            return None  # marked again, since the last plan
        if was_released or name in cluster.marked_since:
            return Hold(Reason.RELEASED, "no guarded member holds the node")
        if not cluster.nodes.get(name):
            # An operator can delete emptied pods, and the drainer their node, between two readings.
            if any(view.disruptions.is_in_doubt for view in views):
                return None
            incidents = self._incidents(name, before) or ()
            is_clean = not any(each.time >= before.started_at for each in incidents)
            if is_clean and name in self._watched and not any(view.is_observing for view in views):
                return Hold(Reason.RELEASED, "every guarded member had left the node")
            return Hold(Reason.NODE_LOST, "the node was deleted while it was held")
        # A copy goes on after its drainer has given up, and the retry then finds nothing to ask.
        if views and not is_needed:
            return Hold(Reason.RELEASED, "every guarded member has left the node")
        return Hold(Reason.WITHDRAWN, "nobody wants a member off the node any more")

    def _status(
        self,
        name: str,
        hold: Hold,
        member_decisions: Sequence[MemberDecision],
        before: NodeDrainStatus | None,
    ) -> NodeDrainStatus:
        now, node = self._clock(), self._requests.node_named(name)
        stamp = format_instant(now)
        held = [decision for decision in member_decisions if decision.holds_node]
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
        zones = ",".join(sorted({decision.zone for decision in member_decisions if decision.zone}))
        incident_zone = incidents[-1].zone if incidents else None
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
            zone=zones or (before and before.zone) or incident_zone,
            note=self._note(member_decisions),
            updated_at=before.updated_at if before else stamp,
            incidents=incidents,
            members=[drain_status.member_outlook(decision) for decision in member_decisions],
            timeline=timeline[-TIMELINE_LENGTH:],
        )

    def _note(self, member_decisions: Sequence[MemberDecision]) -> str | None:
        policies = {decision.database for decision in member_decisions}
        views = [view for view in self._policies.views() if view.key in policies]
        notes = [_OBSERVING] if any(view.is_observing for view in views) else []
        notes += [_BUDGET_GATE] if any(view.config.spec.gate == "Budget" for view in views) else []
        return " ".join(notes) or None

    def _recent_incidents(self) -> set[tuple[str, Incident]]:
        seen = (each for view in self._policies.views() for each in view.disruptions.recent)
        named = self._forcers.named
        return {(n, named(n, each)) for n, each in seen if each.time >= self._incidents_from}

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
        await self._kube.apply(NODE_DRAINS.path(name=name), report)


def _holds(member_decisions: Sequence[MemberDecision]) -> bool:
    return any(decision.holds_node for decision in member_decisions)


def _unnamed(incidents: list[Incident] | None) -> list[tuple[str, ...]]:
    return [(each.time, each.kind, each.policy, each.pod) for each in incidents or ()]


def _needs(view: PolicyView, node: str) -> bool:
    members = view.members.values()
    return any(each.node == node and not disks.is_empty(view, each) for each in members)


def is_worth_writing(shown: NodeDrainStatus | None, fresh: NodeDrainStatus, *, age: float) -> bool:
    """Whether a new status differs enough from the stored one, written `age` seconds ago."""
    if shown is None or _gist(fresh) != _gist(shown):
        return True
    if fresh == shown or age <= _FIGURES_EVERY:
        return False
    timeless = {"members": {"__all__": {"read_at"}}}
    has_news = fresh.model_dump(exclude=timeless) != shown.model_dump(exclude=timeless)
    return has_news or age > _READ_AT_EVERY


def _gist(status: NodeDrainStatus | None) -> object:
    """Return the parts of a status whose change must be written at once."""
    if status is None:
        return None
    members = [(member.pod, member.reason) for member in status.members]
    times = status.ended_at, status.node_gone_at, status.deadline
    return status.reason, times, status.late, status.incidents, members


def _parsed(report: NodeDrain) -> NodeDrainStatus | None:
    with contextlib.suppress(ValidationError):
        return NodeDrainStatus.model_validate(report.status, extra="ignore")
    return None
