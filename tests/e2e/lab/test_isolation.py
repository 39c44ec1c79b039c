"""What an operator's pods need of the kubelet: real paths, a token, live ConfigMaps and DNS."""

import shutil
from pathlib import Path

import pytest

from nodeevictor.kube.resources import PODS
from nodeevictor.lab import workloads
from nodeevictor.lab.machines.dns import Dns
from nodeevictor.lab.machines.isolation import Isolation
from nodeevictor.lab.objects import manifest
from tests.e2e.lab.test_kubelet import shell

BWRAP = shutil.which("bwrap")
pytestmark = pytest.mark.skipif(not BWRAP, reason="bwrap is not on PATH")


async def test_an_isolated_pod_sees_its_volumes_and_its_peers(lab, namespace, nodes):
    dns = Dns(lab.view, lab.folder / f"etc-{namespace}")
    isolation = Isolation(Path(BWRAP), dns.folder, [])

    class Image:
        async def start(self, launch):
            return await isolation.start(launch, ["sleep", "infinity"], {})

    def config(text):
        return manifest("v1", "ConfigMap", "conf", namespace, data={"a": text, "b": "other"})

    lab.kubelet.images[namespace] = Image()
    volume = {"name": "conf", "configMap": {"name": "conf", "items": [{"key": "a", "path": "x"}]}}
    await lab.apply(
        config("first"),
        manifest("v1", "ServiceAccount", "web", namespace),
        manifest("v1", "Service", "web", namespace, spec={"clusterIP": "None"}),
        workloads.stateful_set(
            "web",
            namespace,
            2,
            container={
                "image": namespace,
                "volumeMounts": [{"name": "conf", "mountPath": "/var/c"}],
            },
            pod_spec={"volumes": [volume], "serviceAccountName": "web"},
        ),
    )
    _, peer = await lab.wait_ready(namespace, 2)

    async def says(script):
        await dns.reconcile()
        return (await shell(lab, namespace, "web-0", script)).split()

    async def finds_its_peer():
        return peer.status["podIP"] in await says(
            f"getent hosts web-1.web.{namespace}.svc.cluster.local"
        )

    async def has_the_new_text():
        return await says("cat /var/c/x") == ["second"]

    assert await says("ls /var/c; cat /var/c/x") == ["x", "first"]
    assert await says("ls /var/run/secrets/kubernetes.io/serviceaccount") == ["ca.crt", "token"]
    await lab.until(finds_its_peer, "the peer's name has its address")
    await lab.apply(config("second"))
    await lab.kube.patch(PODS.path(namespace, "web-0"), {"metadata": {"annotations": {"a": "b"}}})
    await lab.until(has_the_new_text, "a change of the Pod brings the new text", 30)
