"""`kubectl drain` of three zones in turn, each with a storage pod and a log on network volumes."""

from benchmarks.figures import Figure, Findings
from benchmarks.real_operator.last_release import COMMIT
from benchmarks.real_operator.setting import PATIENCE, Site, at_rest
from benchmarks.stage import ZONES, BenchmarkError
from nodeevictor.lab.drainers import KubectlDrain, Timing
from nodeevictor.lab.foundationdb import Layout
from nodeevictor.lab.machines import volumes


async def measure(smoke: bool = False) -> Findings:
    """It has no smaller size."""
    before, _ = await upgrade(is_last_release=True)
    now, site = await upgrade(is_last_release=False)
    downs, ups = site.times_of("down: "), site.times_of("every zone is up")
    away = sum(up - down for down, up in zip(downs, ups, strict=False))
    return Findings(
        [
            Figure(f"Faster than {COMMIT}", "x", [before / now], at_least=1.5),
            Figure(f"With {COMMIT}", "s", [before]),
            Figure("With this code", "s", [now]),
            Figure("With this code, until the first eviction", "s", [downs[0]]),
            Figure("With this code, while a zone's pods are away", "s", [away]),
            Figure("With this code, between the zones", "s", [ups[-1] - downs[0] - away]),
        ]
    )


async def upgrade(*, is_last_release: bool) -> tuple[float, Site]:
    """The seconds from the cordons until the last zone's pods are Ready on a new node."""
    layout = Layout(storage_class=volumes.ZONAL)
    async with (
        at_rest("maintenance", layout, ZONES, is_last_release=is_last_release) as site,
        KubectlDrain(site.nodes, Timing(patience=PATIENCE), report=site.note) as drainer,
    ):
        if failure := (await drainer.run()).failure:
            raise BenchmarkError(failure)

        def is_back() -> bool:
            ups, downs = site.times_of("every zone is up"), site.times_of("down: ")
            return bool(ups) and ups[-1] > downs[-1]

        await site.lab.until(is_back, "the last zone is back", PATIENCE)
        return site.elapsed, site
