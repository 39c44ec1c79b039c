"""What the lab and the daemon write is valid under the operator's own CRD, if it is at hand."""

import json

import pytest
import yaml

from nodeevictor.kube.errors import ApiError
from nodeevictor.lab.foundationdb import CLUSTERS, FaultDomain, Layout, ModelFoundationDB
from nodeevictor.lab.foundationdb.deployment import install_definition
from nodeevictor.lab.foundationdb.layout import definition
from nodeevictor.lab.objects import Object, path_of
from tests.drivers.foundationdb.upstream import UPSTREAM, needs_upstream
from tests.support.drain_env import DrainEnv

STRICT_TRIAL = {"fieldValidation": "Strict", "dryRun": "All"}
pytestmark = needs_upstream


async def remove_definition(lab):
    path = path_of(definition())
    await lab.kube.delete(path)

    async def is_gone():
        return not await lab.kube.find(path, Object)

    await lab.until(is_gone, "the CRD is gone")


@pytest.fixture
async def real_crd(lab, namespace):
    await remove_definition(lab)
    upstream = yaml.safe_load((UPSTREAM / "crd.yaml").read_text())
    await lab.kube.create(path_of(upstream).rpartition("/")[0], upstream)
    await install_definition(lab)  # waits until it is served
    yield
    await remove_definition(lab)


async def create_strictly(lab, body):
    path = CLUSTERS.path(body["metadata"]["namespace"])
    return json.loads(await lab.kube.call("POST", path, body=body, params=STRICT_TRIAL))


def is_kept(written, stored):
    """The server may add defaults, but must drop and change nothing."""
    if isinstance(written, dict):  # one that only removes keys may leave nothing
        return all(is_kept(item, (stored or {}).get(key)) for key, item in written.items())
    if stored is None:
        return written is None
    if isinstance(written, list):
        return len(written) == len(stored) and all(map(is_kept, written, stored))
    return written == stored


async def test_every_layout_is_accepted_whole(lab, namespace, real_crd):
    layouts = [
        Layout(),
        *(Layout(fault_domain=domain) for domain in FaultDomain),
        Layout(
            stateless=0,
            redundancy="three_data_hall",
            storage_servers_per_pod=2,
            log_servers_per_pod=2,
            reset_maintenance_mode=True,
            prefix="east",
            replace_tainted_after=5,
            data_hall="one",
            tls=True,
            node_selector={"hall": "one"},
        ),
    ]
    for layout in layouts:
        body = layout.manifest(namespace, "image")
        assert is_kept(body["spec"], (await create_strictly(lab, body))["spec"]), layout
    with pytest.raises(ApiError, match="unknown field"):  # the check can fail
        await create_strictly(lab, Layout(extra_spec={"typo": 1}).manifest(namespace, "image"))


@pytest.fixture
async def writes(lab, tmp_path):
    """Reads the API server's audit log of writes to FoundationDBClusters."""
    rule = {
        "level": "Request",
        "verbs": ["create", "update", "patch"],
        "resources": [{"group": CLUSTERS.api_version.split("/")[0]}],
    }
    policy, log = tmp_path / "audit-policy.json", tmp_path / "audit.log"
    policy.write_text(
        json.dumps({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [rule]})
    )
    await lab.restart_api_server(f"--audit-policy-file={policy}", f"--audit-log-path={log}")
    yield lambda: [
        event
        for event in map(json.loads, log.read_text().splitlines())
        if event["stage"] == "ResponseComplete"
    ]
    await lab.restart_api_server()


async def test_all_that_is_written_in_a_guarded_drain_is_accepted_whole(
    lab, namespace, nodes, add_nodes, writes, real_crd
):
    async with ModelFoundationDB(lab, namespace) as fdb, DrainEnv(lab, namespace) as env:
        await add_nodes("b")
        await env.guard("orders", **fdb.policy())
        drain = await lab.drain(nodes[1])
        assert await drain.wait(240) == 0

        async def is_pruned():
            return not (await fdb.resource())["spec"].get("processGroupsToRemove")

        await lab.until(is_pruned, "the daemon has pruned its entries")
        async with fdb.operator.turn:
            events = writes()
            assert {event["responseStatus"]["code"] for event in events} <= {200, 201, 409}
            patches = [event for event in events if event["verb"] == "patch"]
            authors = {event["user"]["username"] for event in patches}
            assert "system:serviceaccount:nodeevictor-system:nodeevictor" in authors
            assert len(authors) == 2
            for event in patches:
                await repeat_strictly(lab, event)


async def repeat_strictly(lab, event):
    body = event["requestObject"]
    if isinstance(body, list):  # the operator replaces the whole status
        kind, written = "json-patch", {"status": body[0]["value"]}
    else:
        body.get("metadata", {}).pop("resourceVersion", None)
        kind, written = "merge-patch", body
    answer = await lab.kube.call(
        "PATCH",
        event["requestURI"].partition("?")[0],
        body=body,
        params=STRICT_TRIAL,
        content_type=f"application/{kind}+json",
    )
    assert is_kept(written, json.loads(answer)), written
