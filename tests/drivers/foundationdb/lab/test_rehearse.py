"""`nodeevictor rehearse --database foundationdb`, as a user runs it."""

import dataclasses
import json
import subprocess
import sys

import pytest
from rich.console import Console

from nodeevictor.lab.foundationdb.real.programs import PROGRAMS_VARIABLE
from nodeevictor.lab.rehearsal.foundationdb import foundationdb
from nodeevictor.lab.rehearsal.progress import Progress
from nodeevictor.lab.rehearsal.runs import run_upgrade
from nodeevictor.lab.rehearsal.scenario import Scenario
from tests.drivers.foundationdb.lab.real_server import REAL_SERVER
from tests.support.user import invoke

COMMAND = [sys.executable, "-m", "nodeevictor", "rehearse"]
BACKENDS = [
    pytest.param(["--nodes", "3"], "model", 3, id="small"),
    pytest.param([], "model", 10, marks=[pytest.mark.slow, pytest.mark.timeout(1200)], id="model"),
    pytest.param(["--backend", "server"], "server", 3, marks=REAL_SERVER, id="server"),
]


@pytest.mark.lab
@pytest.mark.parametrize(("chosen", "backend", "nodes"), BACKENDS)
def test_on_local_disks_the_budget_loses_data_and_exclusion_loses_none(chosen, backend, nodes):
    command = [*COMMAND, "--database", "foundationdb", "--json", *chosen]
    done = subprocess.run(command, capture_output=True, text=True)
    print(done.stderr, done.stdout)
    assert done.returncode == 0
    results = json.loads(done.stdout)
    unguarded, guarded = results["unguarded"], results["guarded"]
    incident, upgrade = done.stderr.split("Run 2 of 2")
    assert results["backend"] == backend
    assert guarded["nodesReplaced"] == guarded["nodes"] == nodes
    assert guarded["acknowledged"] > guarded["lost"] == 0
    assert 0 < unguarded["lost"] <= unguarded["acknowledged"]
    assert unguarded["mostZonesDown"] >= 2
    assert "is Ready on an empty disk" in incident
    assert guarded["mostZonesDown"] == 0
    assert "the operator excludes" in upgrade
    assert "maintenance is on" not in upgrade


@pytest.mark.parametrize("backend", ["model", pytest.param("server", marks=REAL_SERVER)])
async def test_on_network_volumes_each_zone_goes_under_maintenance(lab, namespace, backend):
    """Only the guarded run, with one node in each zone: the other has no loss to show."""
    storage_pods = Scenario(nodes=6 if backend == "model" else 3)
    database = dataclasses.replace(foundationdb("network", backend, storage_pods), node_zones="abc")
    console = Console(record=True)
    with Progress(console) as progress:
        run = await run_upgrade(lab, database, 0, progress, guarded=True)
    upgrade = console.export_text()
    assert (run.nodes_replaced, run.lost, run.most_zones_down) == (3, 0, 1)
    assert run.acknowledged > 0
    assert all(f"maintenance is on for zone {zone}" in upgrade for zone in "abc")
    assert "the operator marks" not in upgrade


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--database", "foundationdb", "--backend", "real"], "install foundationdb-server"),
        (["--backend", "server"], "patroni is rehearsed only with"),
        (["--redundancy", "triple"], "are for --database foundationdb"),
        (["--backend", "model"], "patroni is rehearsed only with"),
        (["--volumes", "network"], "patroni is rehearsed only with"),
    ],
)
def test_what_cannot_be_rehearsed_is_refused_in_one_line(tmp_path, options, complaint):
    done = invoke("rehearse", *options, env={"PATH": str(tmp_path), PROGRAMS_VARIABLE: ""})

    assert (done.exit_code, done.stdout) == (2, "")
    [line] = done.stderr.splitlines()
    assert complaint in line
