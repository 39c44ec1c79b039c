"""Records the real operator and its pods: `python -m tests.drivers.cloudnativepg.recording`."""

import asyncio
import base64
import json
import ssl
import sys
from pathlib import Path

import aiohttp

from nodeevictor.kube.client import Json
from nodeevictor.kube.resources import CLAIMS, PODS, SECRETS
from nodeevictor.lab.cloudnativepg.cluster import PostgresCluster
from nodeevictor.lab.cluster import Lab

RECORDED = Path(__file__).with_name("recorded.json")
NAME, NAMESPACE = "pg", "db"
_WRITE = "select pg_logical_emit_message(true, 'lag', repeat('x', 4000000))"
_FENCE = "cnpg.io/fencedInstances"


class Recorder:
    def __init__(self, lab, cluster):
        self.lab, self.cluster = lab, cluster

    async def answer(self, name):
        """The status code and the answer, or None if there is none."""
        if not (pod := self.cluster.members().get(name)):
            return None
        secret = await self.lab.kube.get(SECRETS.path(NAMESPACE, f"{NAME}-ca"), Json)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.check_hostname = False
        tls.load_verify_locations(cadata=base64.b64decode(secret["data"]["ca.crt"]).decode())
        url, limit = f"https://{pod.status['podIP']}:8000/pg/status", aiohttp.ClientTimeout(10)
        try:
            async with aiohttp.request("GET", url, ssl=tls, timeout=limit) as response:
                text = await response.text()
        except (aiohttp.ClientError, OSError):
            return None
        return response.status, json.loads(text) if response.status == 200 else text

    async def says(self, name, test):
        async def does():
            code, body = await self.answer(name) or (0, None)
            return code == 200 and test(body)

        await self.lab.until(does, f"{name} has the status", 300)

    async def sql(self, member, statement):
        async with self.cluster.connect(member) as connection:
            await connection.execute(statement)

    async def scene(self):
        kube = self.lab.kube
        cluster = await kube.get(self.cluster.path, Json)
        answers = {name: await self.answer(name) for name in self.cluster.members()}
        pods = await kube.list_all(PODS.path(NAMESPACE), Json)
        claims = await kube.list_all(CLAIMS.path(NAMESPACE), Json)
        status = ("currentPrimary", "targetPrimary", "phase", "readyInstances", "instanceNames")
        cluster["status"] = {
            **_only(cluster["status"], *status),
            "certificates": _only(cluster["status"]["certificates"], "serverCASecret"),
        }
        cluster["spec"].get("postgresql", {}).pop("parameters", None)
        return {
            "cluster": _only(cluster, "spec", "status") | {"metadata": _metadata(cluster)},
            "pods": [_pod(each) for each in pods],
            "claims": [{"metadata": _metadata(each)} for each in claims],
            "answers": answers,
        }


def _only(body, *keys):
    return {key: body[key] for key in keys if key in body}


def _metadata(body):
    keys = ("name", "namespace", "uid", "resourceVersion", "labels", "deletionTimestamp")
    owners = body["metadata"].get("ownerReferences", ())
    return _only(body["metadata"], *keys) | {
        "ownerReferences": [_only(each, "kind", "name", "controller") for each in owners]
    }


def _pod(body):
    container = body["spec"]["containers"][0]
    variables = [each for each in container["env"] if each["name"] == "PGDATA"]
    volumes = [each for each in body["spec"]["volumes"] if "projected" not in each]
    ready = [each for each in body["status"].get("conditions", ()) if each["type"] == "Ready"]
    return {
        "metadata": _metadata(body),
        "spec": _only(body["spec"], "nodeName")
        | {
            "volumes": volumes,
            "containers": [_only(container, "volumeMounts") | {"env": variables}],
        },
        "status": _only(body["status"], "phase", "podIP")
        | {"conditions": [_only(each, "type", "status") for each in ready]},
    }


async def record(lab, cluster):
    look, runtime = Recorder(lab, cluster), cluster.runtime
    yield "healthy", await look.scene()

    await look.sql("pg-2", "select pg_wal_replay_pause()")
    await look.sql("pg-1", _WRITE)
    yield "replay paused", await look.scene()
    await look.sql("pg-2", "select pg_wal_replay_resume()")

    runtime.cut_off.add("pg-2")
    await look.sql("pg-1", _WRITE)
    await look.says("pg-2", lambda status: not status["isWalReceiverActive"])
    yield "not streaming", await look.scene()
    runtime.cut_off.clear()
    await cluster.wait_healthy()

    await lab.kube.patch(cluster.path, {"metadata": {"annotations": {_FENCE: '["pg-3"]'}}})
    await look.says("pg-3", lambda status: "mightBeUnavailableMaskedError" in status)
    yield "fenced", await look.scene()
    await lab.kube.patch(cluster.path, {"metadata": {"annotations": {_FENCE: None}}})
    await look.says("pg-3", lambda status: status["isWalReceiverActive"])
    await cluster.wait_healthy()

    node = cluster.members()["pg-1"].node_name
    await lab.kubectl("cordon", node)

    async def is_switching():
        return not await cluster.primary()

    await lab.until(is_switching, "the operator begins a switchover", 120)
    yield "switching over", await look.scene()
    await cluster.wait_healthy()
    yield "after a switchover", await look.scene()

    runtime.copy_rate = 1_000_000
    await lab.add_node("new", node)  # each node is named after its zone
    await lab.destroy_node(node)

    def is_joining():
        pods = lab.view.pods.items.values()
        return any("join" in each.name and each.is_ready for each in pods)

    await lab.until(is_joining, "a Job copies the data", 300)
    yield "joining", await look.scene()


async def main():
    scenes = {}
    async with Lab(logs=Path(sys.argv[1]) if sys.argv[1:] else None) as lab:
        for zone in "abc":
            await lab.add_node(zone, zone)
        await lab.create_namespace(NAMESPACE)
        wal = {"walStorage": {"storageClass": "local", "size": "1Gi"}}
        cluster = PostgresCluster(lab, NAME, NAMESPACE, spec=wal)
        try:
            await cluster.start()
            async for name, scene in record(lab, cluster):
                scenes[name] = f"{json.dumps(name)}: {json.dumps(scene)}"
                RECORDED.write_text("{\n" + ",\n".join(scenes.values()) + "\n}\n")
        finally:
            await cluster.close()


if __name__ == "__main__":
    asyncio.run(main())
