"""The webhook's hold under load, while the daemon reads a large FoundationDB cluster."""

import asyncio
import json
import statistics
import sys
import uuid
from collections.abc import Sequence
from pathlib import Path

import msgspec

from benchmarks import stage
from benchmarks.figures import Figure, Findings, percentile
from benchmarks.load import Load
from benchmarks.stage import ZONES, BenchmarkError
from nodeevictor.kube.client import Json
from nodeevictor.kube.resources import Resource
from nodeevictor.lab.cluster import Lab
from nodeevictor.lab.drainers.client import Client, eviction_of
from nodeevictor.lab.foundationdb import Data, Layout, ModelFoundationDB
from nodeevictor.lab.foundationdb.backend import Output
from nodeevictor.lab.machines import volumes
from nodeevictor.lab.machines.images import IdleContainer, Sink
from nodeevictor.lab.objects import Object

RATE = 500
_ONSET = 2  # seconds in which the connections are made, reported apart
_NAMESPACE = "large"
_RECORDED = Path(__file__).parent.parent / "tests/drivers/foundationdb/recorded/healthy.json"
_WEBHOOKS = Resource("admissionregistration.k8s.io/v1", "validatingwebhookconfigurations")
_PROCESSES_IN_A_POD = 8
_NODES_IN_A_ZONE = 4


async def measure(smoke: bool = False) -> Findings:
    processes, seconds, repeats = (104, 3, 1) if smoke else (1000, 12, 3)
    async with stage.new_lab() as lab:
        replay, load = await _set_up(lab, processes, _ONSET + seconds)
        onsets, reading, silent, reads = [], [], [], []
        for _ in range(repeats):
            before = replay.statuses
            latencies = await _send(load)
            onsets.append(max(latencies[: _ONSET * RATE]))
            reading.append(latencies[_ONSET * RATE :])
            reads.append(replay.statuses - before)
            replay.answers.clear()
            latencies = await _send(msgspec.structs.replace(load, seconds=_ONSET + seconds / 4))
            silent.append(latencies[_ONSET * RATE :])
            replay.answers.set()
    if min(reads) == 0:
        raise BenchmarkError("the daemon read no status while the requests came")
    what = f"a status of {processes:,} processes ({len(replay.status) / 2**20:.1f} MiB)"
    return Findings(
        [
            Figure(f"p99, while {what} is read", "ms", _each(reading, 0.99), at_most=25),
            Figure("Median", "ms", [statistics.median(run) for run in reading]),
            Figure("Slowest", "ms", _each(reading, 1)),
            Figure(f"Statuses read in {_ONSET + seconds} s", "", reads),
            Figure(f"Slowest in the first {_ONSET} s of the flood", "ms", onsets),
            Figure("p99, while the database is silent", "ms", _each(silent, 0.99)),
        ]
    )


def _each(runs: Sequence[Sequence[float]], share: float) -> list[float]:
    return [percentile(run, share) for run in runs]


async def _set_up(lab: Lab, processes: int, seconds: float) -> tuple["_Replay", Load]:
    """Zone a is being drained, and is held because a member in zone b is down."""
    await lab.create_namespace(_NAMESPACE)
    pool = await stage.add_pool(lab, "node", ZONES * _NODES_IN_A_ZONE, _NAMESPACE)
    storage = processes // _PROCESSES_IN_A_POD
    layout = Layout(
        storage=storage, storage_servers_per_pod=_PROCESSES_IN_A_POD, storage_class=volumes.ZONAL
    )
    model = ModelFoundationDB(lab, _NAMESPACE, layout, speed=5, data=Data(step=5))
    async with model:
        zones = {name: group.fault_domain for name, group in model.groups("storage").items()}
        down = next(name for name, zone in zones.items() if zone == "b")
        model.hold_copying()
        model.stop(down)
        await lab.until(lambda: not model.operator.status.reporting[down], f"{down} is missed")
        await lab.daemon().start()
        await stage.guard(lab, _NAMESPACE, model.policy(), healthy=False)
        replay = _Replay(await model.fdbcli("status json"))
        await replay.take_over(model)

    client, pods = Client(lab.kube), []
    for node in (name for name, zone in pool.nodes.items() if zone == "a"):
        await client.cordon(node)
        pods += await client.pods_on(node)

    async def are_held() -> bool:
        return all([down in (await client.evict(pod, eviction_of(pod))).message for pod in pods])

    await lab.until(are_held, f"each eviction is held for {down}")
    (registration,) = await lab.kube.list_all(_WEBHOOKS.path(), Json)
    url = registration["webhooks"][0]["clientConfig"]["url"]
    return replay, Load(url, [_review(pod) for pod in pods], RATE, seconds, expected=down)


async def _send(load: Load) -> list[float]:
    """In milliseconds."""
    pipe = asyncio.subprocess.PIPE
    sender = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "benchmarks.load", stdin=pipe, stdout=pipe
    )
    output, _ = await sender.communicate(msgspec.json.encode(load))
    if sender.returncode:
        raise BenchmarkError("not every request was held")
    return [1000 * each for each in json.loads(output)]


def _review(pod: Object) -> str:
    request = {
        "uid": str(uuid.uuid4()),
        "kind": {"group": "policy", "version": "v1", "kind": "Eviction"},
        "resource": {"group": "", "version": "v1", "resource": "pods"},
        "subResource": "eviction",
        "name": pod.name,
        "namespace": pod.namespace,
        "operation": "CREATE",
        "userInfo": {"username": "lab-admin", "groups": ["system:authenticated"]},
        "object": {"metadata": {"name": pod.name, "namespace": pod.namespace}},
        "dryRun": False,
    }
    body = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}
    return json.dumps(body)


class _Replay(IdleContainer):
    """Answers as the model last did, so that the model takes none of the CPU.

    The model leaves out what the daemon does not read, so a recorded process fills each one up.
    """

    _FRAME = 32 * 1024  # as a kubelet copies

    def __init__(self, status: Output):
        super().__init__()
        self.statuses = 0
        self.answers = asyncio.Event()
        self.answers.set()
        self.status = _filled(json.loads(status.stdout))
        self._outputs: dict[str, Output] = {}

    async def take_over(self, model: ModelFoundationDB) -> None:
        for text in {each.text for each in model.commands} - {"status json"}:
            self._outputs[text] = await model.fdbcli(text)
        for name in model.groups():
            pod = model.pod_of(name)
            model.lab.kubelet.container(pod.namespace, pod.name, "foundationdb").exec = self.exec

    async def exec(self, argv: Sequence[str], stdout: Sink, stderr: Sink) -> int:
        if argv[-1] in self._outputs:
            await stdout(self._outputs[argv[-1]].stdout.encode())
            return self._outputs[argv[-1]].exit_code
        if argv[-1] != "status json":
            return await super().exec(argv, stdout, stderr)
        await self.answers.wait()
        for start in range(0, len(self.status), self._FRAME):
            await stdout(self.status[start : start + self._FRAME])
        self.statuses += 1
        return 0


def _filled(status: Json) -> bytes:
    recorded = json.loads(_RECORDED.read_text())["cluster"]["processes"].values()
    real = next(each for each in recorded if each["class_type"] == "storage")
    (real_role,) = (role for role in real["roles"] if role["role"] == "storage")
    processes = status["cluster"]["processes"]
    for key, process in processes.items():
        if "locality" in process:
            roles = [real_role | r if "stored_bytes" in r else r for r in process["roles"]]
            processes[key] = real | process | {"roles": roles, "uptime_seconds": 86400}
    return json.dumps(status, indent=4, sort_keys=True).encode()
