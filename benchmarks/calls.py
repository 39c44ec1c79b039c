"""The daemon's API calls for a repeated hold, by the API server's own audit log."""

import asyncio
import json
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from benchmarks import stage
from benchmarks.figures import Figure, Findings
from benchmarks.held import HOLD, be_refused, held_pods
from benchmarks.stage import BenchmarkError
from nodeevictor.daemon.webhook.probe_name import PROBE_MARK
from nodeevictor.kube.client import Json
from nodeevictor.lab.cluster import Lab
from nodeevictor.lab.drainers.client import Client
from nodeevictor.lab.drainers.pods import Pod

_USER = "nodeevictor"
_WINDOW = 30.0
_FIRST_REPORTS = 5.0  # a new hold is told in Events and statuses, which is no repeat
_OFTEN, _SELDOM = 0.1, 5.0  # seconds between two evictions of a pod
_READS = ("get", "list")


async def measure(smoke: bool = False) -> Findings:
    """Three drains side by side, which differ only in how often they ask."""
    repeats = 1 if smoke else 3
    async with stage.new_lab() as lab:
        audit = await _start_audit(lab)
        await lab.daemon(kubeconfig=lab.kubeconfig_of_user(_USER)).start()
        often, seldom, _ = await asyncio.gather(
            *(held_pods(lab, name, guarded=True) for name in ("often", "seldom", "never"))
        )
        windows = []
        async with asyncio.TaskGroup() as tasks:
            asking = [
                tasks.create_task(_keep_asking(lab, *each))
                for each in ((often, _OFTEN), (seldom, _SELDOM))
            ]
            await asyncio.sleep(_FIRST_REPORTS)
            with audit.open() as log:
                log.read()
                for _ in range(repeats):
                    await asyncio.sleep(_WINDOW)
                    windows.append([json.loads(line) for line in log])
            for task in asking:
                task.cancel()

    writes = [Counter(map(_target, filter(_is_for_the_hold, calls))) for calls in windows]
    pods = {f"pods/{pod.namespace}/{pod.name}" for pod in (*often, *seldom)}
    if not any(each.keys() & pods for each in writes):
        raise BenchmarkError("the audit log shows none of the daemon's notes on a pod")
    figures = [
        Figure(
            "Writes to a held pod in 30 s, at most",
            "",
            [max(each[pod] for pod in pods) for each in writes],
            at_most=1,
        ),
        Figure(
            "Other writes in 30 s, for each held node",
            "",
            [sum(n for to, n in each.items() if to not in pods) / 3 for each in writes],
        ),
    ]
    for name, held, pause in (("often", often, _OFTEN), ("seldom", seldom, _SELDOM)):
        counts = [
            sum(c["verb"] in _READS and _about(c).get("namespace") == name for c in calls)
            for calls in windows
        ]
        what = f"Reads of the database's objects in 30 s, with {len(held) * _WINDOW / pause:,.0f}"
        figures.append(Figure(f"{what} holds", "", counts))
    unasked = [
        [c for c in calls if c["verb"] in _READS and _about(c).get("namespace") == "never"]
        for calls in windows
    ]
    lists = [sum(_about(c)["resource"] == "pods" for c in calls) for calls in unasked]
    figures += [
        Figure("Lists of pods in 30 s, once nobody asks", "", lists, at_most=0),
        Figure("All reads in 30 s, once nobody asks", "", [len(calls) for calls in unasked]),
    ]
    return Findings(figures)


async def _start_audit(lab: Lab) -> Path:
    policy, log = lab.folder / "audit-policy.json", lab.logs / "audit.log"
    rules = [{"level": "Metadata", "users": [_USER], "omitStages": ["RequestReceived"]}]
    policy.write_text(
        json.dumps({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": rules})
    )
    await lab.restart_api_server(f"--audit-policy-file={policy}", f"--audit-log-path={log}")
    return log


async def _keep_asking(lab: Lab, pods: Sequence[Pod], pause: float) -> None:
    client, due = Client(lab.kube), time.monotonic()
    while True:
        await asyncio.gather(*(be_refused(client, pod, HOLD) for pod in pods))
        due += pause
        await asyncio.sleep(due - time.monotonic())


def _about(call: Json) -> Json:
    return call.get("objectRef", {})


def _target(call: Json) -> str:
    return "/".join(_about(call).get(key, "") for key in ("resource", "namespace", "name"))


def _is_for_the_hold(call: Json) -> bool:
    """Any write but the two that go on at rest: the Lease, and the probe of the gate."""
    is_routine = _about(call).get("resource") == "leases" or PROBE_MARK in _target(call)
    is_question = _about(call).get("resource") == "selfsubjectaccessreviews"
    return call["verb"] not in (*_READS, "watch") and not (is_routine or is_question)
