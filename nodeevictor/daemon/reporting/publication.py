"""Keeps `status.outline` current, with as few writes as will do."""

import re
from typing import Any

import structlog
from msgspec.structs import replace

from nodeevictor.daemon.policy.guard import Guard
from nodeevictor.daemon.reporting.packing import Packed
from nodeevictor.daemon.reporting.summarizing import speeds_of, summary_of, with_refusals
from nodeevictor.daemon.services import Services
from nodeevictor.model import names
from nodeevictor.model.drain_state import DrainState, Strategy
from nodeevictor.model.drainers import built_in
from nodeevictor.model.summary import (
    FORMAT_VERSION,
    LONGEST_TOKEN,
    REFRESH_AT_REST,
    PolicySummary,
    StoredHold,
    encode_summary,
)

log = structlog.get_logger()
_REFRESH_IN_A_DRAIN = 15.0
_ASK_AGAIN_AFTER = 20.0
_END_DRIFTS_BY = 10.0  # a driver works the end of a wait out anew at each reading
_FIGURES = re.compile(r"[0-9.]+( ?([KMGT]iB|B|s|min|h)\b)?")


class PolicyStatusController:
    def __init__(self, services: Services, guard: Guard):
        self._services = services
        self._guard = guard
        self._outline: Packed[PolicySummary] | None = None
        self._written_at = 0.0
        self._offered_with = 0  # the state's counter, when the outline was last renewed
        self._asked: Packed[PolicySummary] | None = None  # the last that has the driver's refusals
        self._tokens: dict[str, float] = {}  # each with when we first saw it
        self._open_nodes: int | None = None  # how often they had changed
        self._nodes_changed_at = 0.0

    @property
    def is_due(self) -> bool:
        """Whether the outline has grown old enough to be written with no news."""
        age = self._services.clock() - self._written_at
        return self._outline is not None and age >= REFRESH_AT_REST

    def summary(self, drain_state: DrainState) -> dict[str, Any] | None:
        """What the status should hold. It stays the same until it is worth a write."""
        try:
            return self._current(drain_state)
        except Exception:  # a report must never stop a drain
            log.exception("outlining crashed")
            self._services.metrics.errors.labels("report").inc()
            self._outline = None
            return None

    def _current(self, drain_state: DrainState) -> dict[str, Any] | None:
        status_store, fresh = self._guard.status_store, self._draw(drain_state)
        is_moving = bool(drain_state.moves or status_store.state.drain_state.moves)
        is_written_anyway = drain_state != status_store.state.drain_state
        shown = self._outline.unpack() if self._outline and not is_written_anyway else None
        if shown is None or is_worth_writing(shown, fresh, is_moving=is_moving):
            shown, self._outline, self._written_at = fresh, Packed(fresh), fresh.written_at
            self._offered_with = status_store.state.counter
        # An older CRD drops the field, and offering it again would write for ever.
        is_dropped = "outline" not in status_store.policy.status and (
            status_store.state.counter > self._offered_with or bool(status_store.damage)
        )
        return None if is_dropped else encode_summary(shown)

    def _confirmed_tokens(self) -> tuple[str, ...]:
        """Echoing a token proves, with no clock to trust, that the reading is newer than it."""
        cluster, poller = self._services.cluster, self._guard.poller
        nodes = filter(None, map(cluster.nodes.get, cluster.evacuated))
        tokens = {n.metadata.annotations.get(names.CONFIRM, "")[:LONGEST_TOKEN] for n in nodes}
        tokens.discard("")
        if poller and tokens - self._tokens.keys():
            poller.read_soon()
        now = self._services.clock()
        self._tokens = {token: self._tokens.get(token, now) for token in sorted(tokens)}
        read_at = poller.observation.taken_at if poller and poller.observation else 0
        return tuple(token for token, seen_at in self._tokens.items() if seen_at < read_at)

    def _follow_open_nodes(self) -> None:
        """Whether a member can be excluded depends on them, and people add one and plan again."""
        found = self._services.cluster.open_nodes_changes
        if self._open_nodes not in (None, found) and self._guard.poller:
            self._nodes_changed_at = self._services.clock()
            self._guard.poller.read_soon()
        self._open_nodes = found

    def _draw(self, drain_state: DrainState) -> PolicySummary:
        services, guard = self._services, self._guard
        known = built_in()
        blank = PolicySummary(
            version=FORMAT_VERSION,
            written_at=round(services.clock(), 3),
            daemon_namespace=services.settings.namespace,
            invalid=StoredHold.of(guard.invalid),
            not_synced=StoredHold.of(guard.not_synced),
            warnings=tuple(guard.warnings),
            confirms=self._confirmed_tokens(),
            speeds=speeds_of(guard.member_decisions),
            drainers=tuple(
                row.as_json()
                for row in services.cluster.drainers.values()
                if row != known.get(row.name)
            ),
        )
        database = guard.view({}, lambda _: "")
        if database is None:
            return blank
        summary, observation = summary_of(database, blank), database.observation
        if observation is None or observation.blocker:
            return summary
        # In mid-move the driver objects to the move itself, which says nothing about the next.
        if drain_state.moves or guard.status_store.state.drain_state.moves:
            self._asked = None
            return summary
        if Strategy.EXCLUSION in database.traits.strategies:
            self._follow_open_nodes()
        asked = self._asked.unpack() if self._asked else None
        if (
            asked is None
            or (asked.read_at or 0) <= self._nodes_changed_at < observation.taken_at
            or _gist(replace(asked, refusals=(), is_probed=False, unasked=0)) != _gist(summary)
            or observation.taken_at - (asked.read_at or 0) > _ASK_AGAIN_AFTER
        ):
            asked = with_refusals(summary, observation)
            self._asked = Packed(asked)
        return replace(summary, refusals=asked.refusals, is_probed=True, unasked=asked.unasked)


def is_worth_writing(shown: PolicySummary, fresh: PolicySummary, *, is_moving: bool) -> bool:
    if not set(fresh.confirms) <= set(shown.confirms):
        return True
    if abs(_end_of_waits(fresh) - _end_of_waits(shown)) > _END_DRIFTS_BY:
        return True
    period = _REFRESH_IN_A_DRAIN if is_moving else REFRESH_AT_REST
    return fresh.written_at - shown.written_at >= period or _gist(shown) != _gist(fresh)


def _end_of_waits(summary: PolicySummary) -> float:
    objections = summary.blocker, summary.degraded, *(each.stored_hold for each in summary.refusals)
    return max((each.until or 0 for each in objections if each), default=0)


def _gist(summary: PolicySummary) -> PolicySummary:
    """Without the times, sizes and lags, which differ at every reading."""

    def wording(stored_hold: StoredHold | None) -> Any:
        return stored_hold and replace(
            stored_hold, cause=_FIGURES.sub("", stored_hold.cause), until=None
        )

    return replace(
        summary,
        written_at=0,
        confirms=(),
        speeds={},
        stable_since=None,
        read_at=summary.read_at and 0,
        members=tuple(replace(each, data_bytes=None, detail="") for each in summary.members),
        not_synced=wording(summary.not_synced),
        blocker=wording(summary.blocker),
        degraded=wording(summary.degraded),
        refusals=tuple(replace(r, stored_hold=wording(r.stored_hold)) for r in summary.refusals),
    )
