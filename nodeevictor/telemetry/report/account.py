"""The parts of a report. `report -o json` prints these as they are."""

from collections import Counter
from datetime import datetime

from msgspec import Struct

from nodeevictor.telemetry.report.upgrades import UpgradeAccount

RELEASED, FORCED, BYPASSED = "Released", "ForcedRelease", "Bypassed"
_FATES = {FORCED: "forced", BYPASSED: "bypassed", "NodeLost": "lost", "Withdrawn": "withdrawn"}


class _Part(Struct, frozen=True, kw_only=True, rename="camel"):
    pass


class Step(_Part, frozen=True, kw_only=True):
    """A period of one node's drain with one reason. An ending, such as Released, takes no time."""

    time: datetime
    seconds: float
    phase: str
    reason: str
    message: str
    bytes_moved: int | None


class NodeAccount(_Part, frozen=True, kw_only=True):
    """One node's drain: how it ended, and the steps that it took."""

    name: str
    drainer: str | None
    outcome: str  # its last reason, but never Released if a member went with no evidence
    message: str
    started_at: datetime
    ended_at: datetime | None  # None while it is held
    held_seconds: float
    bytes_moved: int | None
    missed_deadline: datetime | None
    steps: list[Step]

    @property
    def is_released(self) -> bool:
        """Whether the node was released, with evidence of safety for every member."""
        return self.outcome == RELEASED


class ZoneAccount(_Part, frozen=True, kw_only=True):
    """The drains of one zone's nodes."""

    name: str | None  # None for the nodes whose zone is not known
    nodes: list[NodeAccount]


class HoldTotal(_Part, frozen=True, kw_only=True):
    """The time for which nodes were held for one reason."""

    reason: str
    phase: str
    seconds: float  # summed over the nodes
    nodes: int
    example: str  # the message of the longest


class IncidentAccount(_Part, frozen=True, kw_only=True):
    """A member that went with no evidence of safety, by a forced release or a bypass."""

    time: datetime
    kind: str
    node: str
    policy: str
    pod: str
    message: str


class Report(_Part, frozen=True, kw_only=True):
    """The report of one upgrade."""

    generated_at: datetime
    started_at: datetime | None  # None if there was no drain
    ended_at: datetime | None  # None too while a node is held
    seconds: float
    bytes_moved: int | None  # None if no database counts them
    zones: list[ZoneAccount]  # in the order of their turns
    holds: list[HoldTotal]  # the longest first
    forced_releases: list[IncidentAccount]
    bypasses: list[IncidentAccount]
    unreadable: list[str]  # NodeDrains that were left out
    upgrades: list[UpgradeAccount] = []  # the newest first
    notes: list[str] = []  # what else was left out, and why

    @property
    def nodes(self) -> list[NodeAccount]:
        """The drains of all zones."""
        return [node for zone in self.zones for node in zone.nodes]

    @property
    def incidents(self) -> list[IncidentAccount]:
        """The bypasses and the forced releases."""
        return self.bypasses + self.forced_releases

    def incidents_on(self, node: NodeAccount) -> list[IncidentAccount]:
        """Return the incidents on one node."""
        return [each for each in self.incidents if each.node == node.name]

    @property
    def period(self) -> str:
        """The upgrade's start and end as text, or an empty string if there was no drain."""
        start, end = self.started_at, self.ended_at
        if start is None:
            return ""
        if end is None:
            return f"Since {start:%Y-%m-%d %H:%M:%S} UTC"
        day = "" if end.date() == start.date() else f"{end:%Y-%m-%d} "
        return f"{start:%Y-%m-%d %H:%M:%S} to {day}{end:%H:%M:%S} UTC"

    @property
    def is_clean(self) -> bool:
        """Whether every node was released, with no incident and no unreadable NodeDrain."""
        no_incident = not (self.incidents or self.unreadable)
        return no_incident and all(node.is_released for node in self.nodes)

    @property
    def headline(self) -> str:
        """One or two sentences that count the nodes by outcome, and the members in incidents."""
        nodes = self.nodes
        if not nodes:
            return "No drain is on record."
        released = sum(node.is_released for node in nodes)
        fates = Counter(
            _FATES.get(node.outcome, node.outcome) if node.ended_at else "still held"
            for node in nodes
            if not node.is_released
        )
        text = f"{released} of {len(nodes)} {'node' if len(nodes) == 1 else 'nodes'} released"
        text += "".join(f", {count} {fate}" for fate, count in sorted(fates.items())) + "."
        if unproven := len({(each.node, each.policy, each.pod) for each in self.incidents}):
            members = "member" if unproven == 1 else "members"
            text += f" {unproven} {members} went with no evidence of safety."
        return text
