"""The stand-in kubelet, and the controls that it gives to tests."""

import os
import time
from pathlib import Path

from nodeevictor.kube.exec import run_in_pod
from nodeevictor.kube.resources import PODS
from nodeevictor.lab import workloads
from nodeevictor.lab.machines import images
from nodeevictor.lab.objects import manifest


async def pod_when(lab, namespace, name, predicate):
    async def matching():
        pod = await lab.pod(namespace, name)
        return pod if pod and predicate(pod) else None

    return await lab.until(matching, f"{name} is as expected")


async def shell(lab, namespace, pod, script):
    argv = ["sh", "-c", script]
    done = await run_in_pod(lab.kube, namespace, pod, "main", argv, timeout=30, max_bytes=1 << 20)
    return done.stdout.decode()


def script(text):
    return {
        "image": images.HOST,
        "command": ["sh", "-c"],
        "args": [text],
        "readinessProbe": {"exec": {"command": ["test", "-s", "pid"]}, "periodSeconds": 1},
    }


async def test_a_pod_has_its_own_address_and_none_of_our_environment(
    lab, namespace, nodes, monkeypatch
):
    monkeypatch.setenv("KUBECONFIG", "/nonexistent/production")
    monkeypatch.setenv("HTTPS_PROXY", "unset-me")
    env = [
        {"name": "IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
        {"name": "ADDRESS", "value": "$(IP):80"},
    ]
    container = {"image": images.HOST, "env": env}
    await lab.apply(workloads.stateful_set("web", namespace, 3, container=container))
    pods = await lab.wait_ready(namespace, 3)
    assert {pod.node_name for pod in pods} == set(nodes)
    assert len({pod.status["podIP"] for pod in pods}) == 3
    said = await shell(lab, namespace, "web-0", "echo $ADDRESS $KUBECONFIG $HTTPS_PROXY; id -u")
    address, uid = said.split()
    assert address == pods[0].status["podIP"] + ":80"
    assert int(uid) == os.geteuid() != 0 or os.geteuid() == 0 != int(uid)


async def test_a_successor_can_be_held_unready_before_it_exists(lab, namespace, nodes):
    await lab.apply(workloads.stateful_set("web", namespace, 1))
    [first] = await lab.wait_ready(namespace, 1)
    with lab.kubelet.hold_unready("web-0", only_new=True):
        await lab.kube.delete(PODS.path(namespace, "web-0"))
        second = await pod_when(
            lab, namespace, "web-0", lambda p: p.uid != first.uid and p.status["phase"] == "Running"
        )
        assert not second.is_ready
    assert [pod.uid for pod in await lab.wait_ready(namespace, 1)] == [second.uid]


async def test_a_pod_stays_terminating_until_let_go(lab, namespace, nodes):
    await lab.apply(workloads.stateful_set("web", namespace, 2))
    held, free = await lab.wait_ready(namespace, 2)
    with lab.kubelet.hold_terminating(lambda pod: pod.uid == held.uid):
        for pod in (held, free):
            await lab.kube.delete(PODS.path(namespace, pod.name))
        await pod_when(lab, namespace, free.name, lambda pod: pod.uid != free.uid and pod.is_ready)
        still = await lab.pod(namespace, held.name)
        assert (still.uid, still.is_terminating) == (held.uid, True)
    await pod_when(lab, namespace, held.name, lambda pod: pod.uid != held.uid)


async def test_killing_ends_even_a_detached_child_and_keeps_the_pod(lab, namespace, nodes):
    container = script("setsid sleep 600 & echo $! > pid; wait")
    await lab.apply(workloads.stateful_set("web", namespace, 1, container=container))
    [pod] = await lab.wait_ready(namespace, 1)
    child = Path("/proc", (await shell(lab, namespace, "web-0", "cat pid")).strip())
    assert child.exists()

    with lab.kubelet.hold_ready("web-0"):
        await lab.kubelet.kill(namespace, "web-0")
        assert not child.exists()
        dead = await pod_when(
            lab, namespace, "web-0", lambda p: not p.status["containerStatuses"][0]["started"]
        )
        assert dead.is_ready
    await lab.wait_ready(namespace, 0)

    await lab.kubelet.start(namespace, "web-0")
    [again] = await lab.wait_ready(namespace, 1)
    assert (again.uid, again.status["containerStatuses"][0]["restartCount"]) == (pod.uid, 1)


async def test_deletion_sends_sigterm_then_kills_after_the_grace_period(lab, namespace, nodes):
    stubborn = script("trap 'echo asked to stop' TERM; echo 1 > pid; while :; do sleep 0.1; done")
    spec = {"terminationGracePeriodSeconds": 2}
    await lab.apply(workloads.stateful_set("web", namespace, 1, container=stubborn, pod_spec=spec))
    [first] = await lab.wait_ready(namespace, 1)
    asked = time.monotonic()
    await lab.kube.delete(PODS.path(namespace, "web-0"))
    await pod_when(lab, namespace, "web-0", lambda pod: pod.uid != first.uid)
    assert time.monotonic() - asked >= 2
    assert "asked to stop" in (lab.logs / f"{namespace}_web-0_main.log").read_text()


async def test_a_pod_that_is_never_restarted_reports_its_exit_code(lab, namespace, nodes):
    container = {"name": "main", "image": images.HOST, "command": ["sh", "-c", "exit 7"]}
    spec = {"restartPolicy": "Never", "containers": [container]}
    await lab.apply(manifest("v1", "Pod", "once", namespace, spec=spec))
    pod = await pod_when(lab, namespace, "once", lambda pod: pod.status["phase"] == "Failed")
    assert pod.status["containerStatuses"][0]["state"]["terminated"]["exitCode"] == 7


async def test_probes_gate_readiness_and_restart_it_after_its_hook(lab, namespace, nodes):
    def probe(*test, **options):
        return {"exec": {"command": ["test", *test]}, "periodSeconds": 1, **options}

    container = {
        "image": images.HOST,
        "command": ["sh", "-c", "echo hello; exec sleep 600"],
        "startupProbe": probe("-e", "started", failureThreshold=600),
        "livenessProbe": probe("!", "-e", "sick", failureThreshold=1, timeoutSeconds=30),
        "lifecycle": {"preStop": {"exec": {"command": ["sh", "-c", "rm sick; echo hooked >hook"]}}},
    }
    await lab.apply(workloads.stateful_set("web", namespace, 1, container=container))
    pod = await pod_when(lab, namespace, "web-0", lambda pod: pod.status["phase"] == "Running")
    assert not pod.is_ready
    await shell(lab, namespace, "web-0", "touch started")
    await lab.wait_ready(namespace, 1)
    (lab.folder / "pods" / pod.uid / "containers/main/sick").touch()
    await pod_when(
        lab,
        namespace,
        "web-0",
        lambda pod: pod.is_ready and pod.status["containerStatuses"][0]["restartCount"] == 1,
    )
    assert await shell(lab, namespace, "web-0", "cat hook") == "hooked\n"
    assert (await lab.kubectl("logs", "-n", namespace, "web-0")).stdout == "hello\nhello\n"
