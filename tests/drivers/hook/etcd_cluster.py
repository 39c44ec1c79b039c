"""The shipped example in the lab: its own manifests and scripts, in front of real etcd."""

import asyncio
import base64
import contextlib
import itertools
from pathlib import Path

import aiohttp
import yaml

from nodeevictor.lab.host import programs
from nodeevictor.lab.machines import images
from nodeevictor.lab.objects import manifest
from nodeevictor.lab.tasks import cancel
from tests.drivers.hook.store import PASSWORD, USERNAME

EXAMPLE = Path(__file__).parents[3] / "examples" / "etcd"
PORT = 9180


def credentials(name, namespace):
    secret = manifest("v1", "Secret", name, namespace)
    secret["metadata"]["labels"] = {"nodeevictor.io/credentials": "true"}
    return secret | {"stringData": {"username": USERNAME, "password": PASSWORD}}


class EtcdCluster:
    def __init__(self, lab, namespace):
        self._lab, self._namespace = lab, namespace
        # The lab has no DNS, so each member gets a fixed address that no pod has.
        block = lab.addresses.service_range.rsplit(".", 2)[0]
        self.hosts = {f"etcd-{n}": f"{block}.0.{n + 1}" for n in range(3)}

    async def start(self):
        """Returns the example's policy, which is left for the test to apply."""
        lab, namespace = self._lab, self._namespace
        lab.kubelet.images["lab/etcd"] = images.ProcessImage(
            await programs.install(programs.KUBERNETES)
        )
        rendered = await lab.kubectl("kustomize", str(EXAMPLE))
        objects = {each["kind"]: each for each in yaml.safe_load_all(rendered.output)}
        policy = objects.pop("DrainPolicy")
        self._fit_to_the_lab(objects["StatefulSet"]["spec"])
        for each in objects.values():
            each["metadata"]["namespace"] = namespace
        await self._set_bootstrap("true")
        await lab.apply(credentials("etcd-hook", namespace), *objects.values())
        await self.wait_serving()
        await self._set_bootstrap("false")
        return policy["spec"]

    async def call(self, member, path, body=None):
        url, limit = f"http://{self.hosts[member]}:2379/v3/{path}", aiohttp.ClientTimeout(total=3)
        with contextlib.suppress(aiohttp.ClientError, TimeoutError):
            async with aiohttp.request("POST", url, json=body or {}, timeout=limit) as response:
                return await response.json() if response.status == 200 else None
        return None

    async def wait_serving(self):
        async def all_serve():
            return all([await self.call(name, "kv/range", {"key": "AA=="}) for name in self.hosts])

        await self._lab.until(all_serve, "every member of etcd serves", 120)

    async def member_id(self, member):
        status = await self._lab.until(lambda: self.call(member, "maintenance/status"), member)
        return status["header"]["member_id"]

    async def leader(self):
        async def found():
            for name in self.hosts:
                status = await self.call(name, "maintenance/status")
                if status and status.get("leader") == status["header"]["member_id"]:
                    return name
            return None

        return await self._lab.until(found, "etcd has a leader")

    async def keys(self, member, prefix):
        query = {"key": _b64(prefix), "range_end": _b64(prefix + "~")}
        found = await self._lab.until(lambda: self.call(member, "kv/range", query), member)
        return {base64.b64decode(each["key"]).decode() for each in found.get("kvs", ())}

    @contextlib.asynccontextmanager
    async def writing(self):
        """Gives the set of the keys that have been acknowledged so far."""
        acknowledged = set()

        async def write():
            for n, member in enumerate(itertools.cycle(self.hosts)):
                if await self.call(member, "kv/put", {"key": _b64(f"row/{n}"), "value": "AA=="}):
                    acknowledged.add(f"row/{n}")
                await asyncio.sleep(0.1)

        task = self._lab.background.spawn(write(), "the writer")
        try:
            yield acknowledged
        finally:
            await cancel(task)

    async def _set_bootstrap(self, value):
        await self._lab.apply(
            manifest("v1", "ConfigMap", "etcd-bootstrap", self._namespace, data={"new": value})
        )

    def _fit_to_the_lab(self, spec):
        """The lab has no init containers, and mounts volumes under the working folder."""
        spec["volumeClaimTemplates"][0]["spec"]["storageClassName"] = "local"
        pod = spec["template"]["spec"]
        (join,), (etcd, hook) = pod.pop("initContainers"), pod["containers"]
        for container in (join, etcd, hook):
            container["image"] = "lab/etcd"
            container["command"] = [word.lstrip("/") for word in container["command"]]
            for variable in container.get("env", ()):
                if variable["name"] == "MEMBERS":
                    variable["value"] = ",".join(f"{k}={v}" for k, v in self.hosts.items())
                elif "value" in variable:
                    variable["value"] = variable["value"].lstrip("/")
        script = f"{' '.join(join['command'])} && exec {' '.join(etcd['command'])}"
        etcd |= join | {"name": "etcd", "command": ["sh", "-c", script]}
        hook["env"].append(
            {"name": "LISTEN", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}
        )


def _b64(text):
    return base64.b64encode(text.encode()).decode()
