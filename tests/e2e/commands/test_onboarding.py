"""init and doctor, with only the rights of the chart's roles."""

import asyncio
import subprocess
import sys

import msgspec

from nodeevictor.cli.onboarding.discovery import discover
from nodeevictor.cli.onboarding.inventory import Inventory
from nodeevictor.cli.onboarding.proposals import propose
from nodeevictor.kube.objects import Pod
from nodeevictor.kube.workloads import Workload
from nodeevictor.lab import workloads
from nodeevictor.lab.host import programs
from tests.support.user import SOURCE, User


def test_init_tells_patroni_from_a_workload_and_reuses_no_name():
    def database(name, labels):
        made = workloads.stateful_set(name, "db", 1, storage_class="local", labels=labels)
        owner = {"kind": "StatefulSet", "name": name, "controller": True}
        meta = {"name": f"{name}-0", "namespace": "db", "labels": labels}
        pod = {"metadata": meta | {"ownerReferences": [owner]}}
        pod["spec"] = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]}
        return msgspec.convert(made, Workload), msgspec.convert(pod, Pod)

    crunchy = "postgres-operator.crunchydata.com"
    sets, pods = zip(
        database("spilo", {"application": "spilo", "cluster-name": "Shop_DB"}),
        database("hippo-a", {f"{crunchy}/cluster": "hippo", f"{crunchy}/instance": "hippo-a"}),
        database("shop-db", {"app": "kafka", "cluster-name": "shop"}),
        strict=True,
    )
    found = discover(Inventory(pods, sets))
    proposals, _ = propose(found, [], "system")
    assert {p.manifest["metadata"]["name"]: p.manifest["spec"] for p in proposals} == {
        "shop-db": {"patroni": {"cluster": "Shop_DB"}},
        "hippo": {"patroni": {"cluster": "hippo"}},
        "shop-db-2": {"workload": {"kind": "StatefulSet", "name": "shop-db"}},
    }
    assert propose(found, [], "db")[0] == []  # the daemon's own namespace


async def test_kubectl_runs_it_as_a_plugin_and_completes_node_names(lab, nodes, tmp_path):
    for name, function in (("kubectl", "main"), ("kubectl_complete", "complete_for_kubectl")):
        script = f"from nodeevictor.cli.main import {function}; {function}()"
        program = tmp_path / f"{name}-nodeevictor"
        program.write_text(f'#!/bin/sh\nexec "{sys.executable}" -c "{script}" "$@"\n')
        program.chmod(0o755)
    kubectl = await programs.install(programs.KUBERNETES) / "kubectl"
    env = {"PATH": str(tmp_path), "PYTHONPATH": SOURCE, "KUBECONFIG": str(lab.kubeconfig)}

    async def output(*args):
        run = await asyncio.to_thread(
            subprocess.run, [kubectl, *args], env=env, capture_output=True, text=True, cwd=tmp_path
        )
        return run.stdout

    assert (await output("nodeevictor", "--version")).startswith("nodeevictor ")
    assert (await output("__complete", "nodeevictor", "explain", "node-b")) == f"{nodes[1]}\n:4\n"


async def test_a_missing_crd_or_right_gets_one_line(lab, env):
    readers = (["status"], ["explain", "a"], ["plan", "a"], ["evacuate", "a"], ["pause", "--all"])
    readers += (["resume", "a"], ["release", "a", "--reason", "why"], ["doctor"], ["report"])
    stranger, admin = User(lab.kubeconfig_of_user("stranger", ())), User(lab.kubeconfig)
    for args in (*readers, ["init"]):
        assert 'User "stranger" cannot list' in await stranger.refusal(*args, code=3)

    await lab.kubectl("delete", "crd", "nodedrains.nodeevictor.io")
    try:
        for args in readers:
            line = await admin.refusal(*args, code=3)
            assert line.startswith("the CRD nodedrains.nodeevictor.io is not installed")
    finally:
        await lab.install_crds(again=True)
    assert "not installed" not in (await admin.run("status", code=3)).stderr
