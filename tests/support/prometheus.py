"""The real Prometheus and promtool."""

import contextlib
import json
import math
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import aiohttp
import pytest

from nodeevictor.lab.host import programs
from nodeevictor.lab.host.addresses import LOOPBACK
from nodeevictor.lab.host.processes import Process, bare_environment, last_line

ROOT = Path(__file__).parents[2]
ALERTS = ROOT / "deploy" / "chart" / "files" / "alerts.yaml"
DASHBOARD = ALERTS.with_name("dashboard.json")
PROMETHEUS = programs.Bundle("prometheus", ("prometheus==2.34.0",))
BOARD = json.loads(DASHBOARD.read_text())
VARIABLES = {"$cluster": "lab", "$policy": ".*", "$__range": "1h", "$__rate_interval": "5s"}


def filled_in(query):
    return re.sub(r"\$\w+", lambda found: VARIABLES[found[0]], query)


def promtool(*args, stdin=""):
    done = subprocess.run([_find_promtool(), *args], input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def _find_promtool():
    """conda-forge's Prometheus leaves promtool out, so this one program comes from Debian."""
    if found := shutil.which("promtool"):
        return found
    cached = programs.cache_folder() / "promtool"
    if not cached.exists():
        if not shutil.which("apt-get"):
            missing = pytest.fail if os.environ.get("CI") else pytest.skip
            missing("promtool is not on PATH, and there is no apt-get to fetch it")
        with tempfile.TemporaryDirectory(dir=cached.parent) as folder:
            _unpack_promtool(Path(folder)).replace(cached)
    return cached


def _unpack_promtool(folder):
    """Installing the package would need root, and would start a server."""

    def run(*argv):
        return subprocess.run(argv, cwd=folder, capture_output=True, text=True)

    (folder / "partial").mkdir()
    apt = ("apt-get", "-o", f"Dir::State::lists={folder}", "-o", f"Dir::Cache={folder}")
    problems = run(*apt, "update").stderr
    for package in ("promtool", "prometheus"):  # later releases package it by itself
        problems += run(*apt, "download", package).stderr
        for archive in folder.glob(f"{package}_*.deb"):
            problems += run("dpkg-deb", "--extract", archive, "root").stderr
            if (found := folder / "root/usr/bin/promtool").exists():
                return found
    pytest.fail(f"cannot fetch promtool; put one on PATH\n{problems}")


class Prometheus:
    def __init__(self, port):
        self.url = f"http://{LOOPBACK}:{port}"

    async def api(self, path, **params):
        url = f"{self.url}/api/v1/{path}"
        async with aiohttp.request("GET", url, params=params) as response:
            answer = await response.json()
        assert answer["status"] == "success", f"{params}: {answer}"
        return answer["data"]

    async def now(self, query):
        """Each series' labels and value."""
        found = (await self.api("query", query=query))["result"]
        return [(each["metric"], float(each["value"][1])) for each in found]

    async def of_all(self, query):
        """As `now`, but nothing while the last scrape of any replica has timed out."""
        return await self.now(f"({query}) and on () min(up) == 1")

    async def between(self, query, start, end):
        """Each series' labels, and those of its values that a panel could draw."""
        found = await self.api("query_range", query=query, start=start, end=end, step=0.5)
        series = [
            (each["metric"], [float(v) for _, v in each["values"] if math.isfinite(float(v))])
            for each in found["result"]
        ]
        return [(labels, values) for labels, values in series if values]

    async def is_ready(self):
        with contextlib.suppress(aiohttp.ClientError, OSError):
            async with aiohttp.request("GET", f"{self.url}/-/ready") as response:
                return response.status == 200
        return False


@contextlib.asynccontextmanager
async def scraping(lab, daemons, folder):
    """A Prometheus that scrapes the daemons twice a second, and evaluates the alerts."""
    targets = {
        "targets": [f"{LOOPBACK}:{daemon.metrics_port}" for daemon in daemons],
        "labels": {"cluster": "lab"},
    }
    config = {
        "global": {"scrape_interval": "500ms", "evaluation_interval": "1s"},
        "rule_files": [str(ALERTS)],
        "scrape_configs": [{"job_name": "nodeevictor", "static_configs": [targets]}],
    }
    (folder / "prometheus.yml").write_text(json.dumps(config))
    program = await programs.install(PROMETHEUS) / "prometheus"
    port, log = lab.addresses.take_port(), lab.logs / "prometheus.log"
    argv = [program, f"--web.listen-address={LOOPBACK}:{port}"]
    process = await Process.start_logged(argv, env=bare_environment(folder), log=log, cwd=folder)
    prometheus = Prometheus(port)

    async def sees_all():
        assert process.returncode is None, last_line(log)
        return await prometheus.is_ready() and len(await prometheus.now("up == 1")) == len(daemons)

    try:
        await lab.until(sees_all, "Prometheus scrapes every replica")
        yield prometheus
    finally:
        await process.kill()
        lab.addresses.return_port(port)
