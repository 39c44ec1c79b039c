"""How long a move is expected to take, and on what grounds."""

from collections.abc import Mapping

from msgspec import Struct

from nodeevictor.model.drain_state import MoveDuration, Strategy, duration_key
from nodeevictor.model.summary import PolicySummary
from nodeevictor.model.units import format_bytes, format_duration, format_instant

COPYING = (Strategy.EXCLUSION, Strategy.REBUILD)
_LONGEST_EMPTY_EXCLUSION = 600.0  # an operator's own waits, which no copy is part of


class Rate(Struct, frozen=True, kw_only=True, rename="camel"):
    """How long one strategy of one database takes. Members that copy at once share the speed."""

    source: str
    bytes_per_second: float | None = None
    hold_seconds: float = 0  # until the member has left, besides any copying
    recovery_seconds: float = 0  # from then until the database has recovered, likewise
    empty_seconds: float = 0  # for an exclusion in which no member has anything to copy

    def covers(self, strategy: Strategy | None, data_bytes: int | None) -> bool:
        """Return whether this rate can give the time of a move of this strategy and size.

        A speed needs a size, and a time that was measured with no data says nothing about copying.
        """
        if strategy not in COPYING:
            return True
        return not data_bytes if self.bytes_per_second is None else data_bytes is not None


def measured(duration: MoveDuration, strategy: Strategy | None) -> Rate:
    """Return the rate that a past move shows.

    An exclusion copies before its member leaves, and a rebuild afterwards.
    """
    hold, recovery = duration.hold_seconds, max(0.0, duration.total_seconds - duration.hold_seconds)
    when = format_instant(duration.measured_at)
    copied = (duration.batch_bytes or duration.data_bytes) if strategy in COPYING else None
    copying = hold if strategy is Strategy.EXCLUSION else recovery
    if not copied or copying <= 0:
        source = f"the last one took {format_duration(duration.total_seconds)}, ending {when}"
        return Rate(source=source, hold_seconds=hold, recovery_seconds=recovery)
    return Rate(
        source=f"the last one moved {format_bytes(copied)} in {format_duration(copying)}, "
        f"ending {when}",
        bytes_per_second=copied / copying,
        hold_seconds=0 if strategy is Strategy.EXCLUSION else hold,
        recovery_seconds=recovery if strategy is Strategy.EXCLUSION else 0,
        empty_seconds=min(hold, _LONGEST_EMPTY_EXCLUSION),
    )


def rates_of(
    summary: PolicySummary,
    durations: Mapping[str, MoveDuration],
    speed: float | None,
    recovery: float | None,
) -> dict[str, Rate]:
    """Return a database's rates, by `duration_key`. The user's figures outrank measured ones."""
    has_sizes = any(member.data_bytes for member in summary.members)
    rates = {}
    for strategy in (None, *Strategy):
        key, copies = duration_key(strategy), has_sizes and strategy in COPYING
        if copies and speed:
            rates[key] = Rate(
                source="given with --rate", bytes_per_second=speed, recovery_seconds=recovery or 0
            )
        elif recovery is not None and not copies:
            excludes = strategy is Strategy.EXCLUSION
            rates[key] = Rate(
                source=f"{format_duration(recovery)}, given with --recovery",
                hold_seconds=recovery if excludes else 0,
                recovery_seconds=0 if excludes else recovery,
            )
        elif summary.speeds.get(key) and not (key in durations and durations[key].data_bytes):
            source = "that of the copy under way"
            rates[key] = Rate(source=source, bytes_per_second=summary.speeds[key])
        elif key in durations:
            rates[key] = measured(durations[key], strategy)
    return rates
