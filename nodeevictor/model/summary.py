"""The form of `status.outline`: what the daemon knows of a database, for those who cannot ask it.

No decision of the daemon depends on it.
"""

import base64
import zlib
from typing import Annotated, Any, Self

import msgspec
from msgspec.structs import replace

from nodeevictor.model.drain_state import Stored, Strategy
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.observation import Health, MemberStatus, Traits
from nodeevictor.model.snapshot import Member, Rules, Storage, UnmanagedPdb
from nodeevictor.model.units import Count, Seconds

FORMAT_VERSION = 1
REFRESH_AT_REST = 300.0
LONGEST_TOKEN = 32
_LONGEST_TEXT = 400
_LARGEST_PLAIN = 32 * 1024  # bytes of lists; more is compressed, to fit etcd beside the state
_LARGEST_UNPACKED = 64 * 1024 * 1024
_REASONS = {reason.label: reason for reason in Reason}
_PASSING = (
    Reason.SETTLING,
    Reason.RECOVERING,
    Reason.ROLLING_OUT,
    Reason.CHECKING,
    Reason.STALE_READING,
)


class StoredHold(Stored, frozen=True, kw_only=True):
    """A hold, as it is stored."""

    reason: str
    cause: str
    remedy: str = ""
    wants_node: bool = False
    until: Seconds | None = None

    @classmethod
    def of(cls, hold: Hold | None) -> Self | None:
        """Return the stored form of a hold, with its texts cut to a fixed length."""
        if hold is None:
            return None
        return cls(
            reason=hold.reason.label,
            cause=hold.cause[:_LONGEST_TEXT],
            remedy=hold.remedy[:_LONGEST_TEXT],
            wants_node=hold.wants_node,
            until=hold.until,
        )

    @property
    def hold(self) -> Hold:
        """The hold that was stored."""
        reason = _REASONS.get(self.reason, Reason.UNHEALTHY)
        return Hold(reason, self.cause, self.remedy, wants_node=self.wants_node, until=self.until)

    @property
    def may_pass(self) -> bool:
        """Whether it asks nothing of anyone and may end by itself, at a time that nobody knows."""
        reason = self.hold.reason
        is_healing = reason is Reason.UNHEALTHY and not self.remedy
        return self.until is None and (is_healing or reason in _PASSING)


class Refusal(Stored, frozen=True, kw_only=True):
    """The hold that the driver would give if one node's members, or a whole zone, were to leave."""

    zone: str
    node: str = ""
    strategy: Strategy
    stored_hold: StoredHold = msgspec.field(name="objection")
    others_away: bool = False  # it is for the node's last member, while the others are still down


class MemberSummary(Stored, frozen=True, kw_only=True):
    """What the daemon publishes of one member."""

    id: str
    pod: str
    node: str | None = None  # its pod's, or else its local disk's
    zone: str | None = None
    storage: Storage = Storage.NONE
    loses_data_with_pod: bool = False
    is_excludable: bool = True
    claims: tuple[str, ...] = ()  # the first local one
    claims_obstacle: str = ""
    storage_doubt: str = ""
    scheduled: bool = True
    scaled_down: bool = msgspec.field(name="former", default=False)
    stranded: bool = False
    rescheduled_on_node: bool = msgspec.field(name="returned", default=False)
    health: Health = Health.UP
    detail: str = ""
    failed: bool = msgspec.field(name="broken", default=False)
    leader: bool = False
    group: str = ""
    data_bytes: Count | None = None

    @classmethod
    def of(cls, member: Member, member_status: MemberStatus | None, zone: str | None) -> Self:
        """Return the summary of a member, from its place in Kubernetes and its last status."""
        member_status = member_status or MemberStatus(
            health=Health.DOWN, detail="has not been read"
        )
        is_failing = member.node_failure and member_status.health is Health.UP
        return cls(
            id=member.id,
            pod=member.pod,
            node=member.node,
            zone=zone,
            storage=member.storage,
            loses_data_with_pod=member.loses_data_with_pod,
            is_excludable=member.is_excludable,
            claims=member.claims[:1],
            claims_obstacle=member.claims_obstacle,
            storage_doubt=member.storage_doubt,
            scheduled=member.scheduled,
            scaled_down=member.scaled_down,
            stranded=member.stranded,
            rescheduled_on_node=member.rescheduled_on_node,
            health=Health.DOWN if is_failing else member_status.health,
            detail=(member.node_failure if is_failing else member_status.detail)[:_LONGEST_TEXT],
            failed=member_status.failed,
            leader=member_status.leader,
            group=member_status.group,
            data_bytes=member_status.data_bytes,
        )


class PolicySummary(Stored, frozen=True, kw_only=True):
    """The content of `status.outline`: the daemon's view of a database, for the commands."""

    version: int
    written_at: Seconds
    read_at: Seconds | None = None
    daemon_namespace: str
    traits: Traits | None = None  # this and the rules are missing if the policy names no database
    rules: Rules | None = None
    members: tuple[MemberSummary, ...] = ()
    omitted: Count = 0  # the number of members, if they are not in `members`
    packed: str = ""  # as stored, long lists of members, budgets and refusals: JSON, zlib, base64
    size: Count = 0
    group_size: Annotated[int, msgspec.Meta(ge=1, le=2**31)] = 1
    unnamed_missing: Count = 0
    spare_faults: Count | None = None
    nodes_needed: Count = 0
    database: str = ""
    budgets: tuple[UnmanagedPdb, ...] = ()
    invalid: StoredHold | None = None
    not_synced: StoredHold | None = msgspec.field(name="blind", default=None)
    blocker: StoredHold | None = msgspec.field(name="failure", default=None)
    degraded: StoredHold | None = msgspec.field(name="unrest", default=None)
    # Its last recovery, if `settle` has not passed since.
    stable_since: Seconds | None = msgspec.field(name="calmSince", default=None)
    rollout: str = ""
    refusals: tuple[Refusal, ...] = ()
    is_probed: bool = False  # the driver was asked for its refusals, which it is not in mid-move
    unasked: Count = 0  # nodes, the smallest of their kind, that it was not asked about
    confirms: tuple[str, ...] = ()  # tokens on evacuated nodes that are older than the reading
    speeds: dict[str, float] = {}  # by strategy, the bytes a second of the copies under way
    warnings: tuple[str, ...] = ()
    drainers: tuple[dict[str, Any], ...] = ()  # the rows that differ from the built-in table


class _Lists(Stored, frozen=True, kw_only=True):
    """The parts of an outline that grow with the database."""

    members: tuple[MemberSummary, ...] = ()
    budgets: tuple[UnmanagedPdb, ...] = ()
    refusals: tuple[Refusal, ...] = ()


def encode_summary(summary: PolicySummary) -> dict[str, Any]:
    """Return the JSON form of a summary. A large one has its lists compressed."""
    lists = _Lists(members=summary.members, budgets=summary.budgets, refusals=summary.refusals)
    # Sorted, so that a set does not look changed when it is not.
    if len(text := msgspec.json.encode(lists, order="deterministic")) > _LARGEST_PLAIN:
        packed = base64.b64encode(zlib.compress(text, level=3)).decode()
        summary = replace(
            summary, members=(), budgets=(), refusals=(), omitted=len(lists.members), packed=packed
        )
    encoded = msgspec.json.encode(summary, order="deterministic")
    return msgspec.json.decode(encoded, type=dict[str, Any])


def decode_summary(raw: object) -> PolicySummary | None:
    """Return the published summary, or None if there is none that this release can read."""
    try:
        summary = msgspec.convert(raw, PolicySummary)
        if summary.packed:
            text = zlib.decompressobj().decompress(
                base64.b64decode(summary.packed), _LARGEST_UNPACKED
            )
            lists = msgspec.structs.asdict(msgspec.json.decode(text, type=_Lists))
            summary = replace(summary, **lists, omitted=0, packed="")
    except (ValueError, msgspec.DecodeError, zlib.error, RecursionError):
        return None
    return summary if summary.version == FORMAT_VERSION else None
