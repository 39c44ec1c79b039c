"""A rehearsal's figures, as JSON and as a table."""

from collections.abc import Callable

import msgspec
from rich.console import Console
from rich.table import Table


class Run(msgspec.Struct, frozen=True, rename="camel"):
    acknowledged: int
    lost: int
    readable: bool
    longest_pause_seconds: float
    nodes: int
    nodes_replaced: int
    most_zones_down: int
    seconds: float
    failure: str | None


class Results(msgspec.Struct, frozen=True):
    database: str
    backend: str
    seed: int
    unguarded: Run
    guarded: Run

    @property
    def passed(self) -> bool:
        return self.guarded.nodes_replaced == self.guarded.nodes and self.guarded.lost == 0

    def to_json(self) -> str:
        return msgspec.json.encode(self).decode()


_ROWS: dict[str, Callable[[Run], str]] = {
    "Rows acknowledged": lambda run: f"{run.acknowledged:,}",
    "Rows lost": lambda run: f"{run.lost:,}",
    "Longest write pause": lambda run: (
        f"{run.longest_pause_seconds:.1f} s" if run.readable else "never resumed"
    ),
    "Most zones down at once": lambda run: str(run.most_zones_down),
    "Nodes replaced": lambda run: f"{run.nodes_replaced} of {run.nodes}",
    "Time taken": lambda run: f"{run.seconds:.0f} s",
}


def print_table(results: Results, console: Console) -> None:
    runs = {"PDB alone": results.unguarded, "With nodeevictor": results.guarded}
    table = Table(f"{results.database} ({results.backend}), seed {results.seed}")
    for title in runs:
        table.add_column(title, justify="right")
    for title, figure in _ROWS.items():
        table.add_row(title, *map(figure, runs.values()))
    console.print(table)
    for title, run in runs.items():
        if not run.readable:
            console.print(f"{title}: the database cannot be read, so every row counts as lost.")
        if run.failure:
            console.print(f"{title}: {run.failure}", markup=False)
