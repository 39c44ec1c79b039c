"""Runs the benchmarks, one after another, and prints each one's table."""

import argparse
import asyncio
import importlib
import logging
import sys
import time
import traceback

import structlog

from benchmarks import machine, tables
from benchmarks.parts import PARTS, Result
from nodeevictor.lab.errors import LabError
from nodeevictor.lab.foundationdb.real.programs import OperatorPrograms

_QUIET = 0.3  # cores


def main() -> int:
    options = _parse()
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR))
    failed = []
    for name in options.parts or PARTS:
        print(f"\n## {PARTS[name].title} ({name})\n", flush=True)
        if PARTS[name].needs_operator and (lack := _what_the_operator_lacks()):
            print(f"Skipped: {lack}.", flush=True)
            failed += [name] if options.parts else []
            continue
        try:
            result = _run(name, smoke=options.smoke)
        except Exception:  # the other parts are still worth their time
            traceback.print_exc()
            failed.append(name)
            continue
        print(tables.table(result), flush=True)
    if failed:
        print(f"\nThese could not be measured: {', '.join(failed)}", file=sys.stderr)
    return int(bool(failed))


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument(
        "--smoke", action="store_true", help="small sizes, to see that a part works"
    )
    options = parser.parse_intermixed_args()
    if unknown := [name for name in options.parts if name not in PARTS]:
        parser.error(f"there is no part {unknown[0]!r}: choose from {', '.join(PARTS)}")
    return options


def _what_the_operator_lacks() -> str | None:
    try:
        OperatorPrograms.find()
    except LabError as error:
        return str(error)
    return None


def _run(name: str, *, smoke: bool) -> Result:
    part = PARTS[name]
    if part.needs_quiet and (busy := machine.busy_cores()) > _QUIET:
        print(f"Other work keeps {busy:g} cores busy, which will show.\n", flush=True)
    began = time.monotonic()
    findings = asyncio.run(importlib.import_module(part.module).measure(smoke))
    return Result(findings, machine.hardware(), round(time.monotonic() - began))


if __name__ == "__main__":
    sys.exit(main())
