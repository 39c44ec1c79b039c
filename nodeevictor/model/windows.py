"""Works out when an upgrade's windows are open."""

import datetime
import zoneinfo
from collections.abc import Iterator, Sequence

from msgspec import Struct

from nodeevictor.model.node_upgrade import DAYS, Window
from nodeevictor.model.units import parse_duration

_DAYS_BACK = 9  # a window lasts up to a week, and time zones differ by a day
_DAYS_AHEAD = 16


class Opening(Struct, frozen=True, order=True):
    """One unbroken time in which moves may start, in Unix seconds."""

    start: float
    end: float


def openings(windows: Sequence[Window], now: float, days: int = _DAYS_AHEAD) -> list[Opening]:
    """Return the present opening, if there is one, and those of the next days, in order.

    Windows that touch or overlap are one opening. The list is never empty.
    """
    found: list[Opening] = []
    for each in sorted(one for window in windows for one in _openings_of(window, now, days)):
        if found and each.start <= found[-1].end:
            found[-1] = Opening(found[-1].start, max(found[-1].end, each.end))
        else:
            found.append(each)
    return [each for each in found if each.end > now]


def end_of_work(windows: Sequence[Window] | None, now: float, seconds: float) -> float | None:
    """Return when this much work ends if done only in the windows, or None if not in a year."""
    if not windows:
        return now + seconds
    for days in (_DAYS_AHEAD, 366):
        left = seconds
        for each in openings(windows, now, days):
            start = max(now, each.start)
            if start + left <= each.end:
                return start + left
            left -= each.end - start
    return None


def _openings_of(window: Window, now: float, days: int) -> Iterator[Opening]:
    """A window opens by the clock on the wall, and its duration is real time."""
    zone, length = zoneinfo.ZoneInfo(window.time_zone), parse_duration(window.duration)
    hour, minute = map(int, window.start.split(":"))
    today = datetime.datetime.fromtimestamp(now, zone).date()
    for offset in range(-_DAYS_BACK, days):
        day = today + datetime.timedelta(days=offset)
        if DAYS[day.weekday()] in (window.days or DAYS):
            start = datetime.datetime.combine(day, datetime.time(hour, minute), zone).timestamp()
            yield Opening(start, start + length)
