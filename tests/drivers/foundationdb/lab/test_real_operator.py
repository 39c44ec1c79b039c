"""Real servers under the real operator, with the chart's rights and the default policy."""

import json
import subprocess
import sys

import pytest

from nodeevictor.lab.daemon.rights import install_rights
from nodeevictor.lab.foundationdb import FaultDomain, Layout, OperatedFoundationDB
from nodeevictor.lab.machines import volumes
from nodeevictor.lab.node_group import NodeGroup
from nodeevictor.lab.rehearsal.guarding import apply_policy
from tests.drivers.foundationdb.lab.real_server import REAL_OPERATOR, TAKES_LONG

pytestmark = REAL_OPERATOR
REHEARSE = ["rehearse", "--database", "foundationdb", "--backend", "real", "--guarded-only"]


def long(options):
    return pytest.param(options, marks=TAKES_LONG)


def rehearse(options):
    command = [sys.executable, "-m", "nodeevictor", *REHEARSE, "--json", *options.split()]
    done = subprocess.run(command, capture_output=True, text=True)
    print(done.stderr, done.stdout)
    assert done.returncode == 0
    run = json.loads(done.stdout)["guarded"]
    assert run["acknowledged"] > run["lost"] == 0
    assert run["targetsDone"] == run["nodes"]
    return run, done.stderr


@pytest.mark.parametrize(
    "options",
    ["--evacuate", long("--drainer eks"), long("--redundancy triple --fault-domain node")],
)
def test_on_local_disks_the_daemon_has_every_group_excluded_and_no_zone_goes_down(options):
    run, story = rehearse(options)
    assert run["mostZonesDown"] == 0
    assert story.count("listed for removal") >= 2 * run["nodes"]
    assert "its own replacement" not in story


@pytest.mark.parametrize("options", [long("--drainer eks"), long("--drainer kured"), ""])
def test_on_network_volumes_one_zone_is_down_at_a_time_and_no_data_moves(options):
    run, story = rehearse(f"--volumes network {options}")
    assert run["mostZonesDown"] == 1
    assert all(f"maintenance is on for zone {zone}" in story for zone in "abc")
    assert "the operator marks" not in story


@TAKES_LONG
def test_an_upgrade_under_faults_finishes_and_breaks_no_promise():
    _, story = rehearse("--volumes network --chaos")
    assert "a log pod" in story
    assert "killed the API server" in story


async def test_a_drain_with_no_spare_node_is_held_before_it_costs_the_fault_tolerance(
    lab, namespace
):
    """The pods would restart on the other two nodes, take their zones, and never move back."""
    nodes = NodeGroup(lab, namespace, "aaa")
    await nodes.create()
    layout = Layout(storage_class=volumes.ZONAL, fault_domain=FaultDomain.NODE)
    async with OperatedFoundationDB(lab, namespace, layout) as fdb:
        daemon = lab.daemon(kubeconfig=await install_rights(lab, namespace, "foundationdb"))
        await daemon.start()
        await apply_policy(lab, daemon, namespace, "orders", fdb.policy())
        pods = {pod.uid for pod in await lab.pods(namespace)}
        drain = await lab.drain(fdb.node_of(min(fdb.groups("storage"))))
        try:
            await lab.until(lambda: "zones" in drain.last_complaint, "the drain is refused", 600)
        finally:
            print(drain.last_complaint)
        assert pods <= {pod.uid for pod in await lab.pods(namespace) if not pod.is_terminating}
        await drain.kill()
