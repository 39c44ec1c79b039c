"""Keeps a policy's summary in `status.outline` current, with as few writes as will do."""

import re
from collections.abc import Callable
from typing import Any

import structlog
from msgspec.structs import replace

from nodeevictor.cluster.caches import Cluster
from nodeevictor.daemon.controllers.drain.summarizing import (
    blank_summary,
    speeds_of,
    summary_of,
    with_refusals,
)
from nodeevictor.daemon.policy.disruptions import toleration_warnings
from nodeevictor.daemon.policy.view import PolicyView
from nodeevictor.model import names
from nodeevictor.model.clock import Clock
from nodeevictor.model.drain_state import DrainState, Strategy
from nodeevictor.model.drainers import built_in
from nodeevictor.model.snapshot import Database
from nodeevictor.model.summary import (
    LONGEST_TOKEN,
    REFRESH_AT_REST,
    PolicySummary,
    StoredHold,
    encode_summary,
)
from nodeevictor.telemetry.metrics import Metrics

log = structlog.get_logger()
_REFRESH_IN_A_DRAIN = 15.0
_ASK_AGAIN_AFTER = 20.0
_END_DRIFTS_BY = 10.0  # a driver works the end of a wait out anew at each reading
_FIGURES = re.compile(r"[0-9.]+( ?([KMGT]iB|B|s|min|h)\b)?")


class SummaryPublisher:
    """The source of one policy's `PolicySummary`, from which `plan` and `evacuate` work.

    Sizes and lags differ at every reading. So the same summary is given out again until there is
    news or it has grown old, and the status is not rewritten at rest.
    """

    def __init__(
        self,
        cluster: Cluster,
        clock: Clock,
        metrics: Metrics,
        *,
        daemon_namespace: str,
        read_soon: Callable[[], None],
        describe_database: Callable[[], Database | None],
    ):
        self._cluster = cluster
        self._clock = clock
        self._metrics = metrics
        self._daemon_namespace = daemon_namespace
        self._read_soon = read_soon
        self._describe_database = describe_database
        self._shown: PolicySummary | None = None
        self._asked: PolicySummary | None = None  # the last that has the driver's refusals
        self._tokens: dict[str, float] = {}  # each with when we first saw it
        self._open_nodes: int | None = None  # how often the unmarked nodes had changed
        self._nodes_changed_at = 0.0

    @property
    def is_due(self) -> bool:
        """Whether the summary has grown old enough to be written with no news."""
        shown = self._shown
        return shown is not None and self._clock() - shown.written_at >= REFRESH_AT_REST

    def summary(self, view: PolicyView, drain_state: DrainState) -> dict[str, Any] | None:
        """Return the JSON for `status.outline`, or None if it cannot be worked out."""
        try:
            return encode_summary(self._current(view, drain_state))
        except Exception:  # a report must never stop a drain
            log.exception("outlining crashed")
            self._metrics.errors.labels("report").inc()
            self._shown = None
            return None

    def _current(self, view: PolicyView, drain_state: DrainState) -> PolicySummary:
        is_moving = bool(drain_state.moves or view.state.drain_state.moves)
        fresh = self._fresh(view, is_moving=is_moving)
        is_written_anyway = drain_state != view.state.drain_state
        shown = None if is_written_anyway else self._shown
        if shown is None or is_worth_writing(shown, fresh, is_moving=is_moving):
            shown = self._shown = fresh
        return shown

    def _confirmed_tokens(self, view: PolicyView) -> tuple[str, ...]:
        """Return the tokens that `evacuate` put on nodes before the last reading began.

        Echoing a token proves that the reading is newer than it, with no clocks to compare.
        """
        nodes = filter(None, map(self._cluster.nodes.get, self._cluster.evacuated))
        tokens = {n.metadata.annotations.get(names.CONFIRM, "")[:LONGEST_TOKEN] for n in nodes}
        tokens.discard("")
        if tokens - self._tokens.keys():
            self._read_soon()
        now = self._clock()
        self._tokens = {token: self._tokens.get(token, now) for token in sorted(tokens)}
        read_at = view.observation.taken_at if view.observation else 0
        return tuple(token for token, seen_at in self._tokens.items() if seen_at < read_at)

    def _follow_open_nodes(self) -> None:
        """Ask for a new reading when the unmarked nodes change.

        Whether a member can be excluded depends on them, and people add a node and plan again.
        """
        found = self._cluster.open_nodes_changes
        if self._open_nodes not in (None, found):
            self._nodes_changed_at = self._clock()
            self._read_soon()
        self._open_nodes = found

    def _fresh(self, view: PolicyView, *, is_moving: bool) -> PolicySummary:
        known = built_in()
        blank = replace(
            blank_summary(view, self._clock(), self._daemon_namespace),
            warnings=tuple(toleration_warnings(view, self._cluster.drainers)),
            confirms=self._confirmed_tokens(view),
            speeds=speeds_of(view.member_decisions),
            drainers=tuple(
                row.as_json()
                for row in self._cluster.drainers.values()
                if row != known.get(row.name)
            ),
        )
        database = self._describe_database()
        if database is None:
            return blank
        summary, observation = summary_of(database, blank), database.observation
        if observation is None or observation.blocker:
            return summary
        # In mid-move the driver objects to the move itself, which says nothing about the next.
        if is_moving:
            self._asked = None
            return summary
        if Strategy.EXCLUSION in database.traits.strategies:
            self._follow_open_nodes()
        asked = self._asked
        if (
            asked is None
            or (asked.read_at or 0) <= self._nodes_changed_at < observation.taken_at
            or _gist(replace(asked, refusals=(), is_probed=False, unasked=0)) != _gist(summary)
            or observation.taken_at - (asked.read_at or 0) > _ASK_AGAIN_AFTER
        ):
            asked = self._asked = with_refusals(summary, observation)
        return replace(summary, refusals=asked.refusals, is_probed=True, unasked=asked.unasked)


def is_worth_writing(shown: PolicySummary, fresh: PolicySummary, *, is_moving: bool) -> bool:
    """Return whether a fresh summary has news, or the one shown has grown too old."""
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
    """Return the summary without the times, sizes and lags, which differ at every reading."""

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
