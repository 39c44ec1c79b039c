"""Measures the work in one reading of a large FoundationDB cluster.

    python benchmarks/foundationdb_status.py [PROCESSES]

The status is the recorded healthy one, with its storage process repeated and indented as fdbcli
does. The capacity check blocks the event loop; decoding and the census run in a thread.
Times are CPU time, which other work on the machine disturbs least.
"""

import copy
import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from nodeevictor.drivers.foundationdb import membership
from nodeevictor.drivers.foundationdb.history import ProcessGroupHistory
from nodeevictor.drivers.foundationdb.observation import evaluate
from nodeevictor.drivers.foundationdb.raw_status import RawStatus
from nodeevictor.drivers.foundationdb.resource import GROUP_LABEL, Cluster, PodDetails
from nodeevictor.drivers.foundationdb.status import parse_status
from nodeevictor.kube.objects import Pod
from nodeevictor.model.drain_state import Move, Stage, Strategy

HEALTHY = Path(__file__).parent.parent / "tests/drivers/foundationdb/recorded/healthy.json"
RUNS = 21
PROCESSES_IN_A_ZONE = 4


def large_status(count: int) -> dict[str, Any]:
    status: dict[str, Any] = json.loads(HEALTHY.read_text())
    processes, machines = status["cluster"]["processes"], status["cluster"]["machines"]
    storage = next(each for each in processes.values() if each["class_type"] == "storage")
    machine = next(iter(machines.values()))
    for number in range(100, 100 + count - len(processes)):
        process, group = copy.deepcopy(storage), f"storage-{number}"
        zone = f"node-{number // PROCESSES_IN_A_ZONE}"
        process["locality"].update(instance_id=group, process_id=f"{group}-1", zoneid=zone)
        process["roles"][0]["id"] = f"{number:016x}"
        processes[f"{number:032x}"], machines[zone] = process, machine
    return status


def sample_of(status: dict[str, Any], stdout: bytes) -> RawStatus:
    processes = status["cluster"]["processes"].values()
    classes = {each["locality"]["instance_id"]: each["class_type"] for each in processes}
    groups = [{"processGroupID": name, "processClass": kind} for name, kind in classes.items()]
    body = {"metadata": {"name": "orders"}, "status": {"processGroups": groups}}
    pods = [
        {
            "metadata": {"name": f"orders-{name}", "uid": name, "labels": {GROUP_LABEL: name}},
            "spec": {"nodeName": name},
            "status": {"phase": "Running"},
        }
        for name in classes
    ]
    cluster = msgspec.convert(body, Cluster)
    return RawStatus(
        taken_at=0,
        ended_at=0,
        status=parse_status(stdout),
        cluster=cluster,
        members=membership.members_of_groups(msgspec.convert(pods, list[Pod]), cluster, {}),
        details=dict.fromkeys(classes, PodDetails()),
    )


def report(name: str, work: Callable[[], object]) -> None:
    times = []
    for _ in range(RUNS):
        start = time.thread_time()
        work()
        times.append((time.thread_time() - start) * 1000)
    print(f"{name:<28} median {statistics.median(times):6.1f} ms, worst {max(times):6.1f} ms")


def main() -> None:
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    status = large_status(count)
    stdout = json.dumps(status, indent=4).encode()
    sample = sample_of(status, stdout)
    history, observation, _ = evaluate(ProcessGroupHistory(), sample)
    move = Move(
        member="storage-2",
        pod="orders-storage-2",
        pod_uid="storage-2",
        node="storage-2",
        node_uid="",
        zone="zone-b",
        strategy=Strategy.EXCLUSION,
        started_at=0,
        stage=Stage.PREPARING,
    )
    if hold := observation.blocker or observation.degraded or observation.check([move], []):
        raise SystemExit(f"a hold would cut the work short: {hold.message}")

    print(f"{count} processes, {len(stdout) / 2**20:.1f} MiB of JSON, {RUNS} runs")
    report("decode", lambda: parse_status(stdout))
    report("history and observation", lambda: evaluate(history, sample))
    report("capacity check, one group", lambda: observation.check([move], []))
    report("json.loads, for comparison", lambda: json.loads(stdout))


if __name__ == "__main__":
    main()
