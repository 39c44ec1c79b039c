"""The machine that a figure was taken on, and how busy it is."""

import os
import platform
import time
from pathlib import Path

_SAMPLE = 1.0


def hardware() -> str:
    models = (line for line in _lines("cpuinfo") if line.startswith("model name"))
    model = next(models, f":{platform.machine()}").partition(":")[2].strip()
    memory = int(_lines("meminfo")[0].split()[1]) / 2**20
    cores = len(os.sched_getaffinity(0))
    return f"{cores} cores ({model}), {memory:.0f} GiB, Linux, Python {platform.python_version()}"


def busy_cores() -> float:
    """Return how many cores are busy over the next second."""
    before = _cpu_seconds()
    time.sleep(_SAMPLE)
    return round((_cpu_seconds() - before) / _SAMPLE, 1)


def _cpu_seconds() -> float:
    user, nice, system, _, _, irq, soft_irq = map(int, _lines("stat")[0].split()[1:8])
    return (user + nice + system + irq + soft_irq) / os.sysconf("SC_CLK_TCK")


def _lines(name: str) -> list[str]:
    return Path("/proc", name).read_text().splitlines()
