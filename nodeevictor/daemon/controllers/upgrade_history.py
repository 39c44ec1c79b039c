"""Adds people's actions to the history of the NodeUpgrades that they concern."""

import itertools
from collections.abc import Collection
from dataclasses import dataclass

import tenacity

from nodeevictor.cluster.upgrades import NodeUpgrade, NodeUpgrades
from nodeevictor.daemon.runtime.controller import Controller
from nodeevictor.kube.client import Json, Kube
from nodeevictor.kube.errors import ConflictError
from nodeevictor.kube.resources import NODE_UPGRADES
from nodeevictor.model.actions import Action
from nodeevictor.model.clock import Clock
from nodeevictor.model.node_upgrade import HISTORY_LENGTH, KIND, HistoryEntry
from nodeevictor.model.text import as_plain_text
from nodeevictor.model.units import format_instant
from nodeevictor.telemetry.events import ObjectReference


@dataclass(frozen=True, slots=True)
class _Pending:
    time: str
    action: Action
    subject: ObjectReference


class UpgradeHistoryController(Controller[tuple[str, str]]):
    """Appends to `status.history`, which outlives the nodes. The key is a name and a UID.

    Every replica runs it, since only the one that the API server called knows the user.
    """

    failure_message = "history not written"
    error_label = "report"
    backoff = tenacity.wait_random(1, 3)
    min_interval = 1.0  # so that a pause of many nodes makes few entries

    def __init__(self, kube: Kube, upgrades: NodeUpgrades, clock: Clock):
        super().__init__()
        self._kube = kube
        self._upgrades = upgrades
        self._clock = clock
        self._pending: dict[tuple[str, str], list[_Pending]] = {}

    def add(self, action: Action, subject: ObjectReference, nodes: Collection[str]) -> None:
        """Queue an action on an object, which is on these nodes or is one of them."""
        if subject.kind == KIND:  # it may be too new for the cache
            keys = [(subject.name, subject.uid)]
        else:
            upgrades = self._upgrades.by_name.values()
            keys = [(each.name, each.uid) for each in upgrades if _concerns(each, subject, nodes)]
        for key in keys:
            entry = _Pending(format_instant(self._clock()), action, subject)
            self._pending.setdefault(key, []).append(entry)
            self.queue.add(key)

    async def reconcile(self, key: tuple[str, str]) -> float | None:
        """Write the queued actions of one upgrade."""
        name, uid = key
        if key not in self._pending:
            return None
        stored = await self._kube.find(NODE_UPGRADES.path(name=name), Json)
        if stored is None or stored["metadata"]["uid"] != uid:
            del self._pending[key]
            return None
        pending, status = list(self._pending[key]), stored.get("status", {})
        history = [*status.get("history", ()), *_entries(pending)][-HISTORY_LENGTH:]
        try:
            path = NODE_UPGRADES.path(name=name, subresource="status")
            await self._kube.replace(path, stored | {"status": status | {"history": history}})
        except ConflictError:
            return 0
        del self._pending[key][: len(pending)]
        if not self._pending[key]:
            del self._pending[key]
        return None


def _concerns(upgrade: NodeUpgrade, subject: ObjectReference, nodes: Collection[str]) -> bool:
    status = upgrade.status
    if status is None or status.ended_at:
        return False
    if subject.kind == "DrainPolicy":
        return subject.key in status.databases
    return subject.kind == "Namespace" or any(node.name in nodes for node in status.nodes)


def _entries(pending: list[_Pending]) -> list[Json]:
    """Return one entry for each run of the same action on objects of one kind."""
    runs = itertools.groupby(pending, key=lambda each: (each.action, each.subject.kind))
    entries = []
    for (action, kind), group in runs:
        run = list(group)
        entry = HistoryEntry.of(
            time=run[0].time,
            reason=action.reason.value,
            message=action.sentence(f"{kind} {', '.join(each.subject.key for each in run)}"),
            user=action.user or None,
        )
        entries.append(as_plain_text(entry.as_json()))
    return entries
