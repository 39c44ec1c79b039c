"""The real Karpenter with its kwok provider, which creates Nodes and no machines.

The lab puts a machine under each such Node, and ends it once Karpenter has let the Node go.
"""

import contextlib
import functools
import json
import os
import tempfile
from pathlib import Path

import pytest
import yaml

from nodeevictor.kube.client import Json
from nodeevictor.kube.errors import NotFoundError
from nodeevictor.kube.resources import EVENTS, NODE_CLAIMS, NODE_POOLS, NODES, Resource
from nodeevictor.lab.drainers import Karpenter
from nodeevictor.lab.drainers.client import Client
from nodeevictor.lab.host.processes import FRUGAL_GO, bare_environment, last_line
from nodeevictor.lab.objects import HOSTNAME_LABEL, ZONE_LABEL, Object, manifest, path_of
from nodeevictor.lab.tasks import cancel
from tests.support import own_network

VARIABLE = "NODEEVICTOR_LAB_KARPENTER"
ZONES = ["test-zone-a", "test-zone-b", "test-zone-c"]
_PROGRAM, _CRDS = "karpenter-kwok", "karpenter-crds"
_POOL = "db"
_BOOTING = {"key": "lab.nodeevictor.io/booting", "effect": "NoSchedule"}


def given_folder():
    """The folder with the program and its CRDs. Skips the test if it cannot run here."""
    if not (value := os.environ.get(VARIABLE)):
        pytest.skip(f"set {VARIABLE} to a folder with {_PROGRAM} and {_CRDS}/")
    folder = Path(value).absolute()
    if not (folder / _PROGRAM).is_file() or not any((folder / _CRDS).glob("*.yaml")):
        pytest.fail(f"{VARIABLE} names {folder}, which lacks {_PROGRAM} or {_CRDS}/*.yaml")
    if not own_network.is_available():
        pytest.skip("Karpenter listens on every address, and unshare cannot make it a network")
    return folder


class RealKarpenter:
    """Manages one NodePool. `launched` has every node that it has created, in order."""

    user = Karpenter.user

    def __init__(self, lab, folder, log):
        self.launched = []
        self.versions = {}  # by node: a resource version from before it was open to pods
        self._lab, self._folder, self._log = lab, folder, log
        self._definitions = [
            yaml.safe_load(path.read_text()) for path in sorted((folder / _CRDS).glob("*.yaml"))
        ]
        self._running = contextlib.AsyncExitStack()
        self._process = None

    async def __aenter__(self):
        await self._remove_definitions()  # the stand-in leaves one of the same name
        await self._lab.install_definitions(*self._definitions)
        await self._lab.apply(manifest("karpenter.kwok.sh/v1alpha1", "KWOKNodeClass", "default"))
        self._machines = self._lab.background.spawn(
            self._lab.view.keep(self._keep_machines), "machines under Karpenter's nodes"
        )
        return self

    async def __aexit__(self, *_):
        await self.stop()
        await cancel(self._machines)
        await self._remove_definitions()

    async def start(self):
        home = self._running.enter_context(tempfile.TemporaryDirectory(dir=self._lab.folder))
        settings = {
            "KUBECONFIG": str(self._lab.kubeconfig_of_user(self.user)),
            "DISABLE_LEADER_ELECTION": "true",
        }
        running = own_network.run(
            [self._folder / _PROGRAM],
            port=self._lab.control_plane.port,
            env=bare_environment(Path(home)) | FRUGAL_GO | settings,
            log=self._log,
            folder=Path(home),
        )
        self._process = await self._running.enter_async_context(running)

    async def stop(self):
        self._process = None
        await self._running.aclose()

    async def add_pool(self, *, at_once=1, **claim):
        """With the settings of the runbook. `claim` has further fields of its NodeClaims."""
        wanted = {
            ZONE_LABEL: ZONES,
            "node.kubernetes.io/instance-type": ["c-4x-amd64-linux"],
            "karpenter.sh/capacity-type": ["on-demand"],
        }
        template = {
            "nodeClassRef": {
                "group": "karpenter.kwok.sh",
                "kind": "KWOKNodeClass",
                "name": "default",
            },
            "requirements": [{"key": k, "operator": "In", "values": v} for k, v in wanted.items()],
            "startupTaints": [_BOOTING],
            **claim,
        }
        disruption = {
            "consolidationPolicy": "WhenEmpty",
            "consolidateAfter": "1h",
            "budgets": [{"nodes": str(at_once)}],
        }
        spec = {"template": {"spec": template}, "disruption": disruption}
        await self._lab.apply(manifest(NODE_POOLS.api_version, "NodePool", _POOL, spec=spec))

    async def change_pool(self, **spec):
        await self._lab.kube.patch(NODE_POOLS.path(name=_POOL), {"spec": spec})

    async def drift(self):
        """Changes the pool's template, so that every node of today has drifted."""
        await self.change_pool(template={"metadata": {"labels": {"image": "new"}}})

    async def claim_of(self, node):
        claims = await self._lab.kube.list_all(NODE_CLAIMS.path(), Object)
        return next((each for each in claims if each.status.get("nodeName") == node), None)

    def terminating(self):
        return [node.name for node in self._lab.view.nodes.items.values() if node.is_terminating]

    def errors(self, words):
        """The errors with these words that it has logged, each with its `time`."""
        lines = self._log.read_text(errors="replace").splitlines()
        logged = (json.loads(line) for line in lines if line.startswith("{") and line.endswith("}"))
        return [each for each in logged if words in each.get("error", "")]

    async def said_of(self, node, reason):
        """The messages of its Events about the node."""
        fields = f"reason={reason},involvedObject.kind=Node,involvedObject.name={node}"
        events = await self._lab.kube.list_all(EVENTS.path(), Json, fields=fields)
        return [event["message"] for event in events]

    async def wait_ended(self, *nodes, timeout=300):
        await self._lab.until(
            lambda: not self._lab.kubelet.nodes & set(nodes), f"{nodes} have gone", timeout
        )

    async def _keep_machines(self):
        assert not self._process or self._process.returncode is None, last_line(self._log)
        lab = self._lab
        for node in list(lab.view.nodes.items.values()):
            is_registered = "karpenter.sh/registered" in node.metadata.labels
            if is_registered and node.name not in self.launched:
                await self._boot(node.name)
        for name in lab.kubelet.nodes.intersection(self.launched):
            if not lab.view.nodes.get(name):
                lab.volumes.wipe(name)
                await lab.kubelet.power_off(name)

    async def _boot(self, node):
        # kwok gives the node its claim's name as a host name. A kubelet would give its own.
        labels = {"metadata": {"labels": {HOSTNAME_LABEL: node}}}
        labelled = await self._lab.kube.patch(NODES.path(name=node), labels)
        self.versions[node] = int(labelled["metadata"]["resourceVersion"])
        await self._lab.adopt_node(node)
        await Client(self._lab.kube).taint(node, _BOOTING, on=False)
        self.launched.append(node)

    async def _remove_definitions(self):
        kube = self._lab.kube

        async def is_gone(definition):
            spec = definition["spec"]
            kind = Resource(
                f"{spec['group']}/{spec['versions'][0]['name']}", spec["names"]["plural"]
            )
            with contextlib.suppress(NotFoundError):
                for each in await kube.list_all(kind.path(), Object):
                    await kube.patch(kind.path(name=each.name), {"metadata": {"finalizers": None}})
            return await kube.find(path_of(definition), Object) is None

        for definition in self._definitions:
            await kube.delete(path_of(definition))
        for definition in self._definitions:
            await self._lab.until(functools.partial(is_gone, definition), "a CRD has gone")
