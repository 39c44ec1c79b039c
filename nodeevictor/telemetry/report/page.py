"""A report as one HTML file, which runs no script and fetches nothing."""

import math
from collections.abc import Mapping
from datetime import UTC, datetime

import jinja2

from nodeevictor import __version__
from nodeevictor.model.text import one_line
from nodeevictor.model.units import format_bytes, format_duration, parse_instant
from nodeevictor.telemetry.report.account import Report

_TICK_SECONDS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200)
_MOST_TICKS = 6
_DAY = 24 * 3600
_PHASES = {
    "Waiting": "Waiting",
    "Preparing": "Preparing or copying",
    "Releasing": "Releasing",
    "Blocked": "Blocked",
    "Paused": "Paused",
}


def render_page(
    report: Report, *, title: str = "Upgrade report", facts: Mapping[str, str] | None = None
) -> str:
    """Return the report as an HTML page. `facts` are further figures for the top of the page."""
    start = (report.started_at or report.generated_at).timestamp()
    length = max(report.seconds, 1)
    clock = "%b %d %H:%M:%S" if length > _DAY else "%H:%M:%S"
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        autoescape=True,
        finalize=lambda value: one_line(value) if type(value) is str else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "bytes": lambda count: "not counted" if count is None else format_bytes(count),
        "duration": format_duration,
        "clock": lambda moment: moment.strftime(clock),
        "date": lambda moment: f"{moment:%Y-%m-%d %H:%M:%S} UTC",
        "moment": lambda instant: datetime.fromtimestamp(parse_instant(instant), UTC),
        "offset": lambda moment: _share(moment.timestamp() - start, length),
        "share": _share,
    }
    return environment.get_template("page.html").render(
        report=report,
        title=title,
        facts=facts or {},
        length=length,
        phases=_PHASES,
        ticks=_ticks(start, length),
        version=__version__,
    )


def _share(part: float, whole: float) -> float:
    """Return `part` as a percentage of `whole`, between 0 and 100."""
    return round(100 * min(max(part / whole, 0), 1), 2)


def _ticks(start: float, length: float) -> list[tuple[datetime, str]]:
    """Return round times within the report, each with its label."""
    least = length / _MOST_TICKS
    gap = next((each for each in _TICK_SECONDS if each >= least), math.ceil(least / _DAY) * _DAY)
    form = "%H:%M:%S" if gap < 60 else "%H:%M" if length <= _DAY else "%b %d %H:%M"
    times = range(math.ceil(start / gap) * gap, int(start + length) + 1, gap)
    moments = (datetime.fromtimestamp(time, UTC) for time in times)
    return [(moment, moment.strftime(form)) for moment in moments]
