"""`nodeevictor lab up`, as a user runs it."""

import asyncio
import os
import signal
import subprocess

import pytest
from typer.testing import CliRunner

from nodeevictor.cli.main import app
from nodeevictor.lab.waiting import until
from tests.support.foreground import open_folder, programs_in, running


@pytest.mark.lab
@pytest.mark.parametrize(
    ("args", "pods", "after_loss"),
    [
        ((), 7, "has joined; 0 of 64 shards have no copy left"),
        (("--database", "patroni"), 3, "has joined\n"),
        (("--database", "workload", "--volumes", "network"), 3, "has joined\n"),
    ],
    ids=["foundationdb", "patroni", "workload"],
)
async def test_it_serves_another_shell_replaces_a_deleted_node_and_cleans_up(
    tmp_path, args, pods, after_loss
):
    stderr = tmp_path / "stderr"

    async def shell(script):
        process = await asyncio.create_subprocess_exec(
            *("/bin/sh", "-ec", exports + script),
            env={"PATH": "/nowhere", "HOME": str(tmp_path)},
            stdout=subprocess.PIPE,
        )
        output, _ = await process.communicate()
        assert process.returncode == 0
        return output.decode().split()

    with open_folder() as temp:
        async with running(temp, stderr, "lab", "up", *args) as process:
            exports = "".join([(await process.stdout.readline()).decode() for _ in range(2)])
            assert "export KUBECONFIG=" in exports, stderr.read_text()
            places = await shell("kubectl get pods -n db -o 'jsonpath={.items[*].spec.nodeName}'")
            assert (len(places), set(places)) == (pods, {"node-a-1", "node-b-2", "node-c-3"})
            assert await shell("kubectl get drainpolicies -A -o name") == []

            await shell("kubectl delete node node-a-1")
            await until(lambda: after_loss in stderr.read_text(), "the node is replaced")
            assert await shell("kubectl get nodes -l pool=new -o name") == [
                f"node/node-{name}" for name in ("a-4", "a-7", "b-5", "c-6")
            ]
            assert list(temp.glob("*/disks/node-node-a-1")) == []

            os.killpg(process.pid, signal.SIGINT)  # as a terminal does
            assert await process.wait() == 128 + signal.SIGINT
        assert (programs_in(temp), list(temp.iterdir())) == ([], [])
    assert stderr.read_text().endswith("interrupted; the lab is stopped and removed\n")
    assert "Traceback" not in stderr.read_text()


@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        (["--database", "oracle"], "'oracle' is not one of"),
        (["--logs", "/dev/null/logs"], "cannot keep logs in /dev/null/logs"),
    ],
)
def test_bad_input_is_refused_before_anything_starts(args, complaint):
    result = CliRunner().invoke(app, ["lab", "up", *args])
    assert (result.exit_code, result.stdout) == (2, "")
    assert complaint in result.stderr
