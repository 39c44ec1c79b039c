"""Rook's pods, the way to `ceph`, and bad input."""

from types import SimpleNamespace

import msgspec
import pytest

from nodeevictor.cli.onboarding.discovery import discover
from nodeevictor.cli.onboarding.inventory import Inventory
from nodeevictor.cluster.permissions import needed_permissions
from nodeevictor.cluster.storage import locate
from nodeevictor.drivers.ceph import rook
from nodeevictor.drivers.common.contract import DriverError, MissingDatabaseError
from nodeevictor.kube.objects import Node, Pod, PodSpec, Volume
from nodeevictor.kube.workloads import Workload
from nodeevictor.model.observation import Health
from nodeevictor.model.snapshot import Storage
from tests.drivers.ceph.bench import HOST_PATH, DriverHarness
from tests.drivers.ceph.lab_model import commands

CLAIM = {"name": "set1-data-0", "persistentVolumeClaim": {"claimName": "set1-data-0"}}


@pytest.mark.parametrize(
    ("volumes", "is_pinned", "claims", "is_on_its_node"),
    [([], True, 0, True), ([CLAIM], False, 1, False), ([CLAIM], True, 1, True)],
    ids=["a host's own disk", "a portable claim", "a claim that is not portable"],
)
def test_the_data_is_on_the_node_unless_the_pod_can_take_it_along(
    volumes, is_pinned, claims, is_on_its_node
):
    selector = {rook.HOSTNAME: "node"} if is_pinned else None
    spec = msgspec.convert({"volumes": [HOST_PATH, *volumes], "nodeSelector": selector}, PodSpec)
    found = rook.data_volumes(spec)
    assert sum(bool(each.persistent_volume_claim) for each in found) == claims
    assert any(each.host_path is not None for each in found) == is_on_its_node


@pytest.mark.parametrize("label", [rook.HOSTNAME, "example.com/machine"])
@pytest.mark.parametrize("has_pod", [True, False])
async def test_a_hosts_disk_is_found_though_its_pod_was_never_seen_there(label, has_pod):
    harness = DriverHarness()
    harness.evict("osd.0")
    template = harness.objects["deployments"][0]["spec"]["template"]
    for pod in (harness.pod("osd.0"), template):
        pod["spec"]["nodeSelector"] = {label: "rack-7"}
    if not has_pod:
        harness.objects["pods"].remove(harness.pod("osd.0"))
    node = msgspec.convert(harness.objects["nodes"][0], Node)
    cluster = SimpleNamespace(nodes_labelled=lambda *pin: [node] * (pin == (label, "rack-7")))
    where = locate((await harness.roster()).by_id["osd.0"], "rook-ceph", cluster)
    assert (where.storage, where.disk_node) == (Storage.LOCAL, "node-0")


@pytest.mark.parametrize("pin", [None, ("example.com/machine", "rack-7")])
async def test_a_selector_that_the_namespace_adds_to_every_pod_is_no_pin(pin):
    harness = DriverHarness()
    rooks = dict([pin] if pin else [])
    template = harness.objects["deployments"][0]["spec"]["template"]
    template["spec"].update(nodeSelector=rooks, volumes=[HOST_PATH, CLAIM])
    added = {"example.com/kind": "storage"}
    harness.pod("osd.0")["spec"].update(nodeSelector=added | rooks, volumes=[HOST_PATH, CLAIM])
    expected = (await harness.roster()).by_id["osd.0"]
    assert expected.pin == pin
    assert any(each.host_path is not None for each in expected.volumes) == bool(pin)


async def test_each_pod_has_a_seat_and_so_has_each_deployment_without_one():
    harness = DriverHarness()
    labels = harness.pod("osd.0")["metadata"]["labels"]
    harness.pod("osd.0")["status"] = {"phase": "Failed"}
    running = harness.add_pod("rook-ceph-osd-0", labels, "node-0")
    harness.add_pod("rook-ceph-osd-0", labels, "node-1")
    harness.add_pod("rook-ceph-osd-x", labels | {"ceph-osd-id": "0; reboot"}, "node-1")
    canary = {"app": "rook-ceph-mon", "mon": "z", "mon_canary": "true"}
    harness.add_pod("rook-ceph-mon-z-canary", canary, "node-1")
    harness.objects["pods"].remove(harness.pod("osd.1"))

    members = (await harness.read()).members
    assert members["osd.0"].pod_uid == running["metadata"]["uid"]
    strays = [each for name, each in members.items() if rook.is_stray(name)]
    assert [each.health for each in strays] == [Health.DRAINED, Health.REPLACING, Health.DOWN]
    assert {each.zone for each in strays} == {None}
    assert members["osd.1"].detail == "has no pod"
    assert "mon.z" not in members


async def test_the_zone_is_the_narrowest_domain_of_any_pool():
    members = (await DriverHarness(domain="host").read()).members
    assert [members[name].zone for name in ("osd.0", "osd.1", "mon.a")] == [
        "node-0",
        "node-1",
        "node-1",
    ]


async def test_a_monitor_with_no_pod_keeps_its_zone_through_a_restart():
    harness = DriverHarness()
    await harness.watch(6)
    harness.objects["pods"].remove(harness.pod("mon.b"))
    harness.restart_daemon()
    assert (await harness.read()).members["mon.b"].zone == "b"


async def test_a_wrong_name_or_namespace_is_said():
    harness = DriverHarness()
    harness.restart_daemon("other")
    with pytest.raises(MissingDatabaseError, match="here is rook-ceph, and not other"):
        await harness.read()
    harness.objects["deployments"] = []
    with pytest.raises(MissingDatabaseError, match="has no OSD or monitor"):
        await harness.read()


async def test_ceph_runs_in_the_toolbox_or_else_in_the_operators_pod():
    harness = DriverHarness()
    harness.add_pod("rook-ceph-operator", {"app": "rook-ceph-operator"}, "node-0")
    await harness.read()
    assert harness.calls[0][1:] == (
        "rook-ceph-tools",
        ["timeout", "15", "ceph", "osd", "dump", "--format=json"],
    )
    harness.edits["osd dump"] = (1, b"", b"noise\nerror connecting to the cluster\n")
    with pytest.raises(
        DriverError, match=r"exited with 1 in rook-ceph-tools-000: error connecting"
    ):
        await harness.read()
    harness.edits.clear()
    await harness.read()
    _, container, argv = harness.calls[-1]
    assert container == "rook-ceph-operator"
    assert "--conf=/var/lib/rook/rook-ceph/rook-ceph.config" in argv
    harness.objects["pods"] = harness.objects["pods"][1:-1]
    with pytest.raises(DriverError, match="deploy Rook's toolbox"):
        await harness.read()


@pytest.mark.parametrize("command", ["osd dump", "osd crush dump", "quorum_status", "pg dump"])
@pytest.mark.parametrize(
    "output", [b"", b"{}", b"[]", b"null", b"\xff", b'{"osds":[{', b"[" * 10**5]
)
async def test_an_answer_that_cannot_be_read_holds(command, output):
    harness = DriverHarness()
    harness.edits[command] = (0, output, b"")
    with pytest.raises(DriverError, match=f"`ceph {command}.* cannot be read"):
        await harness.read()


async def test_a_number_that_json_does_not_have_is_passed_over():
    harness = DriverHarness()
    dump = commands.run(harness.model, "osd dump")[1]
    harness.edits["osd dump"] = (0, b'\n{"score":inf,"other": -nan,' + dump[1:], b"")
    assert (await harness.read()).degraded is None


async def test_a_crush_map_with_a_loop_holds():
    harness = DriverHarness()
    harness.edits["osd crush"] = lambda dump: dump["buckets"][1]["items"].append(
        {"id": -1, "weight": 1}
    )
    with pytest.raises(DriverError, match="loop"):
        await harness.read()


@pytest.mark.parametrize("is_pinned", [True, False])
def test_init_proposes_one_policy_for_the_osds_and_monitors(is_pinned):
    harness = DriverHarness()
    for pod in harness.objects["pods"]:
        pod["spec"]["volumes"] = [HOST_PATH, CLAIM]
    pods = msgspec.convert(harness.objects["pods"], list[Pod])
    for each in harness.objects["deployments"]:
        each["spec"]["selector"] = {"matchLabels": each["metadata"]["labels"]}
        if not is_pinned:  # so that the pods' own selectors are the namespace's
            del each["spec"]["template"]["spec"]["nodeSelector"]
    deployments = msgspec.convert(harness.objects["deployments"], list[Workload])
    network = {"metadata": {"name": "pv"}, "spec": {"csi": {"driver": "ebs.csi.aws.com"}}}
    volumes = {("", "set1-data-0"): msgspec.convert(network, Volume)}
    inventory = Inventory(pods=pods, deployments=deployments, volumes=volumes)
    (found,) = (each for each in discover(inventory) if each.sees_data)
    assert found.spec == {"ceph": {"cluster": "rook-ceph"}}
    assert (len(found.pods), found.dies_with_node) == (7, is_pinned)


def test_a_policy_needs_exec_from_a_role_of_its_own():
    rights = needed_permissions({"ceph": {"cluster": "rook-ceph"}})
    assert {right.role for right in rights if right.resource == "pods/exec"} == {"nodeevictor-ceph"}
