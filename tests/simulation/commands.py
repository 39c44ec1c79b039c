"""The commands behind `make simulate` and `make mutations`."""

import itertools
import os
import re
import time
from collections.abc import Iterable
from typing import Annotated

import typer

from tests.simulation import figures
from tests.simulation.campaign import Tally, in_workers, run_seeds
from tests.simulation.mutations import MUTATIONS, hunt
from tests.simulation.run import Outcome
from tests.simulation.scenario import DATABASES

_CORES = os.cpu_count() or 1
_SHORT_TRACE = 30
_DEFAULT_SEEDS = range(200)
_PROGRESS_EVERY = 500

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
Jobs = Annotated[int, typer.Option(min=1, max=256, help="How many processes to run.")]


@app.command()
def run(
    seeds: Annotated[str, typer.Argument(help="One seed, 17, or a range, 0-999.")] = "",
    minutes: Annotated[
        float | None, typer.Option(min=0.01, help="Stop after this long. One seed is the first.")
    ] = None,
    jobs: Jobs = _CORES,
    keep_going: Annotated[bool, typer.Option(help="Go on after a violation.")] = False,
    database: Annotated[
        str | None, typer.Option(help=f"The first database: {', '.join(DATABASES)}.")
    ] = None,
    share: Annotated[
        float, typer.Option(min=0, max=1, help="The share of the seeds that --database is for.")
    ] = 1,
) -> None:
    """Runs seeds, and prints their figures. One seed prints its whole trace."""
    if database not in (None, *DATABASES):
        raise typer.BadParameter(f"{database} is not one of {', '.join(DATABASES)}")
    chosen, tally, began = _parse(seeds, is_timed=minutes is not None), Tally(), time.monotonic()
    is_replay = isinstance(chosen, range) and len(chosen) == 1
    try:
        for outcome in run_seeds(
            chosen, jobs=jobs, seconds=minutes and minutes * 60, database=database, share=share
        ):
            tally.add(outcome)
            if is_replay or outcome.violation:
                typer.echo(describe(outcome, is_whole=is_replay))
            if outcome.violation and not keep_going:
                break
            if tally.seeds % _PROGRESS_EVERY == 0:
                typer.echo(f"{tally.seeds:,} seeds, {len(tally.failed)} violations", err=True)
    except KeyboardInterrupt:
        typer.echo("Interrupted.", err=True)
    if tally.seeds and not is_replay:
        typer.echo(figures.as_markdown(tally, time.monotonic() - began, jobs))
    if tally.failed:
        typer.echo(f"Seeds that failed: {' '.join(map(str, sorted(tally.failed)))}", err=True)
    raise typer.Exit(1 if tally.failed or not tally.seeds else 0)


@app.command()
def mutations(
    names: Annotated[list[str] | None, typer.Argument(help="By default, all.")] = None,
    jobs: Jobs = _CORES,
) -> None:
    """Breaks one safety rule at a time, and fails unless some seed catches each."""
    if unknown := sorted(set(names or ()) - MUTATIONS.keys()):
        raise typer.BadParameter(f"{unknown[0]} is not one of {', '.join(MUTATIONS)}")
    missed = 0
    typer.echo("| Mutation | The broken daemon | Seed | Promise broken |\n|---|---|--:|---|")
    for name, outcome in in_workers(hunt, names or MUTATIONS, jobs=jobs):
        found = "| NOT CAUGHT"
        if outcome and outcome.violation:
            found = f"{outcome.scenario.seed} | {outcome.violation.promise}"
        missed += outcome is None
        typer.echo(f"| `{name}` | {MUTATIONS[name].does} | {found} |")
    raise typer.Exit(1 if missed else 0)


def describe(outcome: Outcome, *, is_whole: bool) -> str:
    seed, violation = outcome.scenario.seed, outcome.violation
    verdict = f"breaks the promise: {violation.promise}" if violation else "keeps every promise"
    lines = [str(outcome.scenario), *(outcome.trace if is_whole else outcome.trace[-_SHORT_TRACE:])]
    lines.append(f"Seed {seed} {verdict}. Its trace has the digest {outcome.digest}.")
    given = outcome.scenario.given_database
    replay = f"make simulate SEEDS={seed}" + (f' ARGS="--database {given}"' if given else "")
    return "\n".join(lines if is_whole else [*lines, f"Replay it: {replay}\n"])


def _parse(text: str, *, is_timed: bool) -> Iterable[int]:
    if not text.strip():
        return itertools.count() if is_timed else _DEFAULT_SEEDS
    found = re.fullmatch(r"\s*([0-9]{1,18})\s*(?:-\s*([0-9]{1,18})\s*)?", text)
    if not found or int(found[2] or found[1]) < int(found[1]):
        raise typer.BadParameter(f"{text!r} is neither a seed, like 17, nor a range, like 0-999")
    if is_timed and not found[2]:
        return itertools.count(int(found[1]))
    return range(int(found[1]), int(found[2] or found[1]) + 1)
