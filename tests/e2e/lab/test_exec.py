"""Exec through the real API server, into the stand-in kubelet."""

from pathlib import Path

import pytest

from nodeevictor.kube.errors import ApiError
from nodeevictor.kube.exec import ExecError, run_in_pod
from nodeevictor.lab import workloads
from nodeevictor.lab.machines import images


@pytest.fixture
async def run(lab, namespace, nodes):
    await lab.apply(workloads.stateful_set("box", namespace, 1, container={"image": images.HOST}))
    await lab.wait_ready(namespace, 1)

    def run(*argv, timeout=30, max_bytes=1 << 24):
        return run_in_pod(
            lab.kube, namespace, "box-0", "main", argv, timeout=timeout, max_bytes=max_bytes
        )

    return run


async def test_streams_stay_apart_and_the_exit_code_arrives(run):
    failed = await run("sh", "-c", "printf 'a b&ü'; printf oops >&2; exit 3")
    assert (failed.exit_code, failed.stdout, failed.stderr) == (3, "a b&ü".encode(), b"oops")
    large = await run("head", "-c", "3000000", "/dev/zero")
    assert (large.exit_code, len(large.stdout)) == (0, 3_000_000)
    missing = await run("no-such-program")
    assert missing.exit_code == 127
    assert b"no-such-program" in missing.stderr


@pytest.mark.parametrize(
    ("command", "limit", "complaint"),
    [
        ("sleep 600", {"timeout": 3}, "did not finish within 3 s"),
        ("yes", {"max_bytes": 100_000}, "more than 100000 bytes"),
    ],
)
async def test_a_limit_ends_the_call_and_the_command(lab, run, command, limit, complaint):
    with pytest.raises(ExecError, match=complaint):
        await run("sh", "-c", f"echo $$ > pid; exec {command}", **limit)
    process = Path("/proc", (await run("cat", "pid")).stdout.decode().strip())
    await lab.until(lambda: not process.exists(), "the command has ended")


async def test_a_dead_container_refuses(lab, namespace, run):
    await lab.kubelet.kill(namespace, "box-0")
    with pytest.raises(ApiError):
        await run("true")


async def test_a_model_answers_in_place_of_a_process(lab, namespace, nodes):
    class Echo(images.IdleContainer):
        async def exec(self, argv, stdout, stderr):
            await stdout(" ".join(argv).encode())
            return 4

    class EchoImage:
        async def start(self, launch):
            return Echo()

    lab.kubelet.images["test/echo"] = EchoImage()
    await lab.apply(workloads.stateful_set("box", namespace, 1, container={"image": "test/echo"}))
    await lab.wait_ready(namespace, 1)
    answer = await run_in_pod(
        lab.kube, namespace, "box-0", "main", ["cli", "status"], timeout=30, max_bytes=1000
    )
    assert (answer.exit_code, answer.stdout) == (4, b"cli status")
