"""A NodeUpgrade as the commands print it. Pure."""

import contextlib

from msgspec.structs import asdict
from pydantic import ValidationError

from nodeevictor.kube.objects import NodeUpgrade
from nodeevictor.model.node_upgrade import NodeUpgradeStatus
from nodeevictor.model.printed import Data
from nodeevictor.model.units import counted, format_bytes


class UpgradeSummary(Data, frozen=True, kw_only=True):
    """How one NodeUpgrade stands, and how far it has come."""

    name: str
    phase: str  # Unknown if its status cannot be read
    reason: str
    message: str
    stale: str | None  # why the phase may not be true of the present spec
    stalled: bool  # a person must act
    deleted: bool
    nodes_done: int
    nodes_total: int
    bytes_left: int | None
    estimate: str | None
    started_at: str | None
    ended_at: str | None
    blockers: list[str]
    databases: list[str]

    @property
    def state(self) -> str:
        """The phase, and the reason if that adds to it."""
        return self.phase if self.reason in ("", self.phase) else f"{self.phase}: {self.reason}"

    @property
    def has_succeeded(self) -> bool:
        """Whether the daemon has said Succeeded of the present spec."""
        return self.phase == "Succeeded" and not self.stale

    @property
    def needs_a_person(self) -> bool:
        """Whether it will go no further until someone acts. A pause is someone's choice."""
        return self.stalled or self.phase == "Halted" or self.state == "Waiting: Approval"

    def concerns(self, namespace: str | None) -> bool:
        """Return whether it moves a database of this namespace, or may yet do so."""
        if not (namespace and self.started_at):
            return True
        return any(key.startswith(f"{namespace}/") for key in self.databases)

    @property
    def progress(self) -> str:
        """The nodes that are done and the data that is left, as in "2 of 6 nodes done"."""
        left = f", {format_bytes(self.bytes_left)} left" if self.bytes_left else ""
        return f"{self.nodes_done} of {counted(self.nodes_total, 'node')} done{left}"


class UpgradeNodeAccount(Data, frozen=True, kw_only=True):
    """One node of an upgrade, which may have gone by now."""

    name: str
    zone: str | None
    step: str
    canary: bool
    started_at: str | None
    done_at: str | None


class Happening(Data, frozen=True, kw_only=True):
    """One entry of an upgrade's history."""

    time: str
    reason: str
    message: str
    user: str | None

    @property
    def told(self) -> str:
        """The message, with the user unless it names them already."""
        is_named = not self.user or self.user in self.message
        return self.message if is_named else f"{self.message} (by {self.user})"


class UpgradeAccount(UpgradeSummary, frozen=True, kw_only=True):
    """The whole record of one NodeUpgrade."""

    nodes: list[UpgradeNodeAccount]
    history: list[Happening]


def summary_of(upgrade: NodeUpgrade) -> UpgradeSummary:
    """Return how the upgrade stands."""
    return _summary(upgrade, _status(upgrade))


def account_of(upgrade: NodeUpgrade) -> UpgradeAccount:
    """Return how the upgrade stands, with its nodes and its history."""
    status = _status(upgrade)
    nodes = [
        UpgradeNodeAccount(
            name=node.name,
            zone=node.zone or None,
            step=node.step,
            canary=bool(node.canary),
            started_at=node.started_at,
            done_at=node.done_at,
        )
        for node in (status.nodes if status else ())
    ]
    history = [
        Happening(time=entry.time, reason=entry.reason, message=entry.message, user=entry.user)
        for entry in (status.history if status else ())
    ]
    return UpgradeAccount(**asdict(_summary(upgrade, status)), nodes=nodes, history=history)


def _status(upgrade: NodeUpgrade) -> NodeUpgradeStatus | None:
    with contextlib.suppress(ValidationError):
        return NodeUpgradeStatus.model_validate(upgrade.status, extra="ignore")
    return None


def _summary(upgrade: NodeUpgrade, found: NodeUpgradeStatus | None) -> UpgradeSummary:
    status, stale = found or NodeUpgradeStatus.of(), None
    if found is None:
        stale = "its status is damaged, or from a newer nodeevictor"
    elif status.observed_generation is None:
        stale = "the daemon has not seen it yet"
    elif status.observed_generation != upgrade.metadata.generation:
        stale = "the daemon has not seen its last change yet"
    return UpgradeSummary(
        name=upgrade.metadata.name,
        phase=status.phase if found else "Unknown",
        reason=status.reason,
        message=status.message,
        stale=stale,
        stalled=any((c.type, c.status) == ("Stalled", "True") for c in status.conditions),
        deleted=upgrade.metadata.deletion_timestamp is not None,
        nodes_done=status.nodes_done,
        nodes_total=status.nodes_total,
        bytes_left=status.bytes_left,
        estimate=status.estimate,
        started_at=status.started_at,
        ended_at=status.ended_at,
        blockers=status.blockers or [],
        databases=status.databases,
    )
