"""`make soak`: prints a line after each upgrade, and exits 1 if a figure grows."""

import argparse
import asyncio
import signal
import sys
import time
from pathlib import Path

import msgspec
import structlog

from nodeevictor.kube.errors import KubeError
from nodeevictor.lab.cluster import Lab
from nodeevictor.lab.errors import LabError
from tests.soak.samples import FEWEST_SAMPLES, Sample, take_sample, trends
from tests.soak.site import Site

_ROW = "{:>8} {:>7} {:>11} {:>6} {:>12} {:>7}  {}"


async def soak(minutes: float, logs: Path | None) -> list[Sample]:
    samples: list[Sample] = []
    async with Lab(logs=logs) as lab:
        site = Site(lab)
        async with site.running():
            print(_ROW.format(*Sample.__struct_fields__, "drainer"), flush=True)
            started, elapsed = time.monotonic(), 0.0
            while elapsed < minutes or len(samples) < FEWEST_SAMPLES:
                drainer = await site.upgrade()
                elapsed = (time.monotonic() - started) / 60
                samples.append(await take_sample(site.daemon, minutes=elapsed, drains=site.drains))
                print(_ROW.format(*msgspec.structs.astuple(samples[-1]), drainer), flush=True)
            if crashes := site.daemon.crashes():
                raise LabError(f"the daemon logged a crash: {'; '.join(crashes)}")
    return samples


async def _until_stopped(minutes: float, logs: Path | None) -> list[Sample]:
    work = asyncio.create_task(soak(minutes, logs))
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, work.cancel)
    return await work


def main() -> int:
    parser = argparse.ArgumentParser(prog="make soak", description=__doc__)
    parser.add_argument(
        "--minutes", type=float, default=30, help=f"it makes at least {FEWEST_SAMPLES} upgrades"
    )
    parser.add_argument("--logs", type=Path, help="keep every program's log in this folder")
    options = parser.parse_args()
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger("error"))
    try:
        found = trends(asyncio.run(_until_stopped(options.minutes, options.logs)))
    except (LabError, KubeError, OSError) as error:
        print(f"soak: {error}", file=sys.stderr)
        return 1
    except (KeyboardInterrupt, asyncio.CancelledError):
        return 130
    print("\nMedians of the first, middle and last third:")
    for each in found:
        member_decision = "flat" if each.is_flat else "GROWS"
        print(
            f"{each.figure:>12}: {each.first:g}, {each.middle:g}, {each.last:g}: {member_decision}"
        )
    return 0 if all(each.is_flat for each in found) else 1


if __name__ == "__main__":
    sys.exit(main())
