"""A campaign's figures, as Markdown tables."""

import os
import platform
from collections import Counter

from tests.simulation.campaign import SIZES, Tally
from tests.simulation.prediction import FINISHED, STALLED, UNTOLD
from tests.simulation.signs import UNHARMED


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


def _inline(counts: Counter[str]) -> str:
    return "; ".join(f"{name}: {count:,}" for name, count in counts.most_common())


def _table(what: str, unit: str, counts: Counter[str]) -> list[str]:
    rows = (f"| {name} | {count:,} |" for name, count in counts.most_common())
    return [f"| {what} | {unit} |", "|---|--:|", *rows]
