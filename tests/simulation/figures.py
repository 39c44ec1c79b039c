"""A campaign's figures, as Markdown tables and as a plot."""

import math
import os
import platform
from collections import Counter
from collections.abc import Iterator
from xml.sax.saxutils import escape

from tests.simulation.campaign import SIZES, Tally
from tests.simulation.prediction import FINISHED, STALLED, UNTOLD
from tests.simulation.signs import UNHARMED

_ROW, _LABELS, _BARS, _MARGIN = 17, 270, 170, 55
_PANEL = _LABELS + _BARS + _MARGIN


def as_markdown(tally: Tally, wall_seconds: float, jobs: int) -> str:
    sizes = (f"{low} to {high}" for low, high in SIZES)
    totals = {
        "Seeds": f"{tally.seeds:,}, from {tally.first} to {tally.last}",
        "Violations": f"{len(tally.failed):,}",
        "Seeds by kind": _inline(tally.kinds),
        "Seeds with a policy as `init` prints it": _inline(+tally.with_defaults),
        "Signs with no drainer that left every member up": f"{tally.states[UNHARMED]:,}",
        "Answers of `plan` that came true": f"{tally.states[FINISHED]:,} that it finishes, and "
        f"{tally.states[STALLED]:,} that it stalls. It could not tell in {tally.states[UNTOLD]:,}",
        "Seeds by nodes": "; ".join(f"{size}: {tally.sizes[size]:,}" for size in sizes),
        "Seeds by database": _inline(tally.databases),
        "Seeds by drainer": _inline(tally.drainers),
        "Simulated time": f"{tally.simulated_seconds / 3600:,.1f} hours, in {tally.steps:,} steps",
        "Nodes drained": f"{tally.nodes_drained:,}",
        "Evictions checked": f"{tally.evictions:,}",
        "Faults injected": f"{tally.faults.total():,}",
        "Run time": f"{wall_seconds / 60:.1f} minutes with --jobs {jobs}, "
        f"{tally.cpu_seconds / tally.seeds:.2f} CPU-seconds a seed",
        "Machine": f"{os.cpu_count()} {platform.machine()} cores, "
        f"Python {platform.python_version()}",
    }
    tables = [
        ["| Figure | Value |", "|---|---|", *(f"| {k} | {v} |" for k, v in totals.items())],
        _table("Fault", "Times", tally.faults),
        _table("State reached", "Seeds", tally.states),
        _table("Excused, because", "Seeds", tally.excuses),
    ]
    return "\n\n".join("\n".join(table) for table in tables if len(table) > 2)


def as_svg(tally: Tally) -> str:
    height = (max(len(tally.faults), len(tally.states)) + 3) * _ROW
    shapes = [
        *_panel(0, "Faults injected (log scale)", tally.faults, "#c2571a"),
        *_panel(
            _PANEL,
            f"Seeds of {tally.seeds:,} that reached a state (log scale)",
            tally.states,
            "#2166ac",
        ),
    ]
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {2 * _PANEL} {height}" '
            'font-family="sans-serif" font-size="11" fill="#222">',
            '<rect width="100%" height="100%" fill="#fff"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def _inline(counts: Counter[str]) -> str:
    return "; ".join(f"{name}: {count:,}" for name, count in counts.most_common())


def _table(what: str, unit: str, counts: Counter[str]) -> list[str]:
    rows = (f"| {name} | {count:,} |" for name, count in counts.most_common())
    return [f"| {what} | {unit} |", "|---|--:|", *rows]


def _panel(left: int, title: str, counts: Counter[str], colour: str) -> Iterator[str]:
    yield (
        f'<text x="{left + _PANEL // 2}" y="{_ROW}" font-size="13" font-weight="bold" '
        f'text-anchor="middle">{escape(title)}</text>'
    )
    longest = math.log1p(max(counts.values(), default=1))
    for row, (name, count) in enumerate(counts.most_common(), 2):
        x, y, width = left + _LABELS, row * _ROW, round(_BARS * math.log1p(count) / longest)
        yield f'<text x="{x - 6}" y="{y + 10}" text-anchor="end">{escape(name)}</text>'
        yield f'<rect x="{x}" y="{y}" width="{width}" height="12" fill="{colour}"/>'
        yield f'<text x="{x + width + 4}" y="{y + 10}">{count:,}</text>'
