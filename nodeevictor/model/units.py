"""Durations, sizes and instants, as people write them."""

import datetime
import functools
import re
from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta

# For what is decoded: far past any true value, and short of what would overflow in arithmetic.
Seconds = Annotated[float, Meta(ge=-1e12, le=1e12)]
Count = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
ObjectName = Annotated[str, Meta(pattern="[^.]")]  # "", "." and ".." would change a URL's path

_UNITS = {
    "ms|msecs?|milliseconds?": 0.001,
    "s|secs?|seconds?": 1,
    "m|mins?|minutes?": 60,
    "h|hrs?|hours?": 3600,
    "d|days?": 24 * 3600,
    "w|wks?|weeks?": 7 * 24 * 3600,
}


def any_case(pattern: str) -> str:
    """Return a pattern that matches in any case with no flag, since JSON Schema has no flags."""
    return re.sub("[a-z]", lambda found: f"[{found[0]}{found[0].upper()}]", pattern)


_NUMBER = r"[0-9]{1,6}(?:\.[0-9]{1,3})?|\.[0-9]{1,3}"
_PART = f"({_NUMBER}) *({any_case('|'.join(_UNITS))})"
DURATION_PATTERN = f" *(?:0 *|(?:{_PART},? *){{1,6}})"
_NAMES_SHOWN = 3
_FIRST_INSTANT, _LAST_INSTANT = -62_135_596_800, 253_402_300_799  # the years 1 to 9999


@functools.lru_cache(256)
def parse_duration(text: str) -> float:
    """Return the seconds in a duration such as `90s`, `1h30m`, `30d` or `2 Weeks`."""
    if not re.fullmatch(DURATION_PATTERN, text.strip()):
        if re.fullmatch(_NUMBER, number := text.strip()):
            raise ValueError(f"{number!r} is not a duration: add its unit, as in {number}m")
        raise ValueError(f"{text[:40]!r} is not a duration such as 30s, 5m or 1h30m")
    return sum(
        float(number) * length
        for number, unit in re.findall(f"({_NUMBER}) *([a-z]+)", text.lower())
        for spellings, length in _UNITS.items()
        if re.fullmatch(spellings, unit)
    )


def format_duration(seconds: float) -> str:
    """Return a number of seconds as people read it, such as `90 s` or `5 min`."""
    if seconds < 120:
        return f"{seconds:.0f} s" if seconds >= 1 else f"{seconds:.1g} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def format_bytes(count: float) -> str:
    """Return a size as people read it, such as `7.2 GiB`."""
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024:
            return f"{count:.0f} {unit}" if count >= 10 or unit == "B" else f"{count:.1f} {unit}"
        count /= 1024
    return f"{count:.1f} TiB"


def format_instant(epoch_seconds: float) -> str:
    """Return Unix seconds as an RFC 3339 time.

    The time is kept within the years 1 to 9999, since an estimate from an absurd rate may lie
    beyond them.
    """
    nearest = min(max(epoch_seconds, _FIRST_INSTANT), _LAST_INSTANT)
    moment = datetime.datetime.fromtimestamp(nearest, datetime.UTC)
    return moment.isoformat(timespec="seconds").replace("+00:00", "Z")


def parse_instant(text: str) -> float:
    """Return the Unix seconds of an RFC 3339 time, or of `2030-01-01 03:00:00 UTC`."""
    spelt = re.sub(" *(UTC|GMT)$", "Z", text.strip().strip("\"'").upper())
    moment = datetime.datetime.fromisoformat(re.sub(" +(?=[-+Z])", "", spelt))
    if moment.tzinfo is None:
        raise ValueError(f"{text[:40]!r} names no time zone")
    try:
        return moment.astimezone(datetime.UTC).replace(microsecond=0).timestamp()
    except OverflowError:
        raise ValueError(f"{text[:40]!r} is out of range") from None


def format_names(names: Iterable[str]) -> str:
    """Return the first few names in order, and a count of the rest."""
    ordered = sorted(names)
    more = len(ordered) - _NAMES_SHOWN
    return ", ".join(ordered[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")


def ago(then: float, now: float) -> str:
    """Return how long ago an instant was, as in "40 s ago". The least is one second."""
    return f"{format_duration(max(1, now - then))} ago"


def counted(count: int, noun: str, plural: str = "") -> str:
    """Return a count with its noun, as in "1 node" or "3 nodes"."""
    return f"{count} {noun if count == 1 else plural or noun + 's'}"
