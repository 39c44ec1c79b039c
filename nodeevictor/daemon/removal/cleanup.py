"""Clears what belongs to no one policy: the annotations of an ended drain, and orphaned PDBs."""

import asyncio

import structlog

from nodeevictor.cluster import pdb_forms, single_use
from nodeevictor.daemon.budgets import writes
from nodeevictor.daemon.loop import Loop
from nodeevictor.daemon.services import Bell, Services
from nodeevictor.kube.errors import KubeError
from nodeevictor.kube.objects import Policy
from nodeevictor.kube.resources import BUDGETS, NODES, POLICIES
from nodeevictor.model import names

log = structlog.get_logger()
_RETRY_AFTER = 2.0
_ENDED = {names.FORCE_RELEASE: "ForceReleaseEnded", names.INTENT: "IntentEnded"}


class CleanupController:
    def __init__(self, services: Services, loop: Loop):
        self._services = services
        self._loop = loop
        self._outdated: list[str] = []  # nodes whose annotations must change
        self._policies: set[str] | None = None
        self._orphans_possible = True
        self._bell = Bell()

    def check(self) -> None:
        """Runs right after a plan, while the verdicts match the caches."""
        cluster, guards = self._services.cluster, self._loop.guards()
        if cluster.unsynced:
            return
        in_view = not any(guard.poller and guard.poller.unsynced for guard in guards)
        for name in sorted(cluster.forced) if in_view else ():
            if self._drain_has_ended(name):
                cluster.end_annotation(name, names.FORCE_RELEASE, single_use.DRAIN_ENDED)
        self._outdated = [name for name in cluster.single_use.nodes if self._changes(name)]
        policies = {guard.key for guard in guards}
        self._orphans_possible |= bool((self._policies or set()) - policies)
        self._policies = policies
        if self._outdated or self._orphans_possible:
            self._bell.ring()

    async def run(self) -> None:
        while True:
            await self._bell.wait()
            try:
                await self._update_annotations()
                if self._orphans_possible:
                    await self._restore_orphans()
            except KubeError as error:
                log.warning("clean-up failed", error=str(error))
                await asyncio.sleep(_RETRY_AFTER)
                self._services.replan.ring()

    def _drain_has_ended(self, node: str) -> bool:
        """An annotation that was set ahead of its drain waits for it."""
        member_decisions = self._loop.decisions_by_node.get(node, ())
        concerned = {member_decision.database for member_decision in member_decisions}
        guards = [guard for guard in self._loop.guards() if guard.key in concerned]
        began = node in self._services.cluster.marked_since or any(
            move.forced and move.node == node
            for guard in guards
            for move in guard.drain_state.moves
        )
        stored = all(g.planned and g.planned[1] == g.status_store.state.drain_state for g in guards)
        return (
            began
            and stored
            and not any(member_decision.holds_node for member_decision in member_decisions)
        )

    def _changes(self, name: str) -> dict[str, str | None]:
        cluster = self._services.cluster
        node, status_store = cluster.nodes.get(name), cluster.single_use.record_of(name)
        if node is None:
            return {}
        recorded = node.metadata.annotations.get(names.SEEN)
        drain_active = (guard.status_store.state.drain_active for guard in self._loop.guards())
        if self._services.leadership.standing_down and recorded is None and not any(drain_active):
            return {}  # a daemon that only observes changes nothing
        changes: dict[str, str | None] = dict.fromkeys(cluster.single_use.ended_on(name))
        return changes | ({names.SEEN: status_store} if status_store != recorded else {})

    async def _update_annotations(self) -> None:
        services, cluster = self._services, self._services.cluster
        while self._outdated:
            name = self._outdated.pop()
            node, changes = cluster.nodes.get(name), self._changes(name)
            if node is None or not changes:
                continue
            ended = cluster.single_use.ended_on(name)
            # The version spares an annotation that someone has just set again.
            metadata = {"resourceVersion": node.metadata.resource_version, "annotations": changes}
            await services.kube.patch(NODES.path(name=name), {"metadata": metadata})
            for key, why in ended.items():
                is_early = why != single_use.DRAIN_ENDED
                message = f"removed the annotation {key}, since {why}"
                message += ". Set it again if you still mean it" if is_early else ""
                services.events.emit(
                    _ENDED[key], message, services.node_subject(name), warning=is_early
                )

    async def _restore_orphans(self) -> None:
        """A policy whose finalizer someone removed cannot restore its own PDBs."""
        kube, self._orphans_possible = self._services.kube, False
        try:
            for (namespace, name), budget in list(self._services.cluster.budgets.items.items()):
                saved = pdb_forms.read_saved(budget)
                if not isinstance(saved, pdb_forms.Saved) or saved.policy in ("", ".", ".."):
                    continue
                if await kube.find(POLICIES.path(namespace, saved.policy), Policy) is None:
                    await writes.restore(kube, BUDGETS.path(namespace, name))
                    log.info("orphaned PDB restored", budget=f"{namespace}/{name}")
        except KubeError:
            self._orphans_possible = True
            raise
