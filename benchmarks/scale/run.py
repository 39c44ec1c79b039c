"""Starts the daemon at full size and at a tenth of it, and then lets it rest.

    python -m benchmarks.scale.run [SECONDS_AT_REST]

Starts are timed one at a time. Then all the daemons rest together, since only CPU time counts.
"""

import asyncio
import compileall
import contextlib
import math
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import nodeevictor
from benchmarks.figures import Figure, Findings
from benchmarks.scale.trial import Rest, Trial, peak_mib_of_the_imports
from nodeevictor.model.summary import REFRESH_AT_REST

POLICIES = 200  # with 25 nodes and 50 guarded pods for each
MOST_MIB = 200  # the chart asks for 256Mi
REPEATS = 1
SECONDS_AT_REST = REFRESH_AT_REST  # the longest period of any routine work
_NODE_EVENTS = {"status": "reports its status", "label": "gets a label", "taint": "gets a taint"}
_THE_SAME = 1.25  # two costs of a fraction of a millisecond differ by noise
_STATUS = "PUT drainpolicies/status"
# An access review is a POST that stores nothing.
_EXPECTED = ("PUT leases", "POST pods/eviction", "POST selfsubjectaccessreviews", _STATUS)


async def measure(smoke: bool = False, seconds_at_rest: float = SECONDS_AT_REST) -> Findings:
    policies, repeats, seconds = (20, 1, 0.1) if smoke else (POLICIES, REPEATS, seconds_at_rest)
    compileall.compile_dir(Path(nodeevictor.__file__).parent, quiet=1)  # as in the image
    async with contextlib.AsyncExitStack() as stack:
        small = [Trial(policies // 10, stack) for _ in range(repeats)]
        large = [Trial(policies, stack) for _ in range(repeats)]
        trials = [*small, *large]
        await asyncio.gather(*(trial.start_the_api_server() for trial in trials))
        for trial in trials:
            await trial.start_the_daemon()
        await asyncio.sleep(0 if smoke else 5)  # for the last one's second probes
        rests = await asyncio.gather(*(trial.rest(seconds) for trial in trials))
        peaks = [trial.peak_mib() for trial in trials]
        events = {
            change: await _costs(trials, change, 3 if smoke else 41) for change in _NODE_EVENTS
        }
        unguarded = [(await trial.tally())["unguarded_served"] for trial in large]
        plans = [await trial.cost_of_a_plan() for trial in trials]
    imports = [await peak_mib_of_the_imports() for _ in range(repeats)]

    def pair(
        what: str, unit: str, samples: Sequence[float], limit: float | None, growth: float | None
    ) -> Iterator[Figure]:
        tenth, full = samples[:repeats], samples[repeats:]
        yield Figure(what, unit, full, at_most=limit)
        yield Figure(f"{what}, at a tenth of the size", unit, tenth)
        if growth:
            ratios = [each / base for each, base in zip(full, tenth, strict=True)]
            yield Figure(f"{what}, full size against a tenth", "x", ratios, at_most=growth)

    figures = [
        *pair("Peak memory", "MiB", peaks, MOST_MIB, 10),
        Figure("Peak memory of the imports alone", "MiB", imports),
        *pair("Start to ready", "s", [each.ready_after for each in trials], None, 10),
        *pair("Start to every policy guarded", "s", [t.settled_after for t in trials], None, 10),
        *pair("CPU at rest", "% of a core", [100 * r.share_of_a_core for r in rests], 2, 10),
        *pair("CPU of `plan` for 5% of the nodes", "s", plans, None, 10),
        *_writes(rests[repeats:], policies),
        Figure("Unguarded pods sent to the daemon", "pods", unguarded, at_most=0),
    ]
    for change, does in _NODE_EVENTS.items():
        figures += pair(f"CPU when a node {does}", "ms", events[change], None, _THE_SAME)
    return Findings(figures)


async def _costs(trials: Sequence[Trial], change: str, count: int) -> list[float]:
    costs = await asyncio.gather(*(each.cost_of_a_node_event(change, count) for each in trials))
    return [1000 * cost for cost in costs]


def _writes(rests: Sequence[Rest], policies: int) -> Iterator[Figure]:
    def rate(call: str) -> list[float]:
        return [60 * rest.calls[call] / rest.seconds for rest in rests]

    others = [
        sum(
            n for call, n in rest.calls.items() if not call.startswith(("GET", "WATCH", *_EXPECTED))
        )
        for rest in rests
    ]
    allowed = math.ceil(round(rests[0].seconds) / REFRESH_AT_REST)
    statuses = [rest.calls[_STATUS] / policies for rest in rests]
    window = f"{rests[0].seconds:.0f} s"
    yield Figure("Writes at rest: the Lease", "a minute", rate("PUT leases"))
    yield Figure("Writes at rest: probes", "a minute", rate("POST pods/eviction"))
    yield Figure(f"Writes at rest: statuses in {window}", "a policy", statuses, at_most=allowed)
    yield Figure("Writes at rest: all others", "writes", others, at_most=0)


if __name__ == "__main__":
    for figure in asyncio.run(measure(False, *map(float, sys.argv[1:]))).figures:
        print(f"{figure.what}: {', '.join(f'{n:.3g}' for n in figure.samples)} {figure.unit}")
