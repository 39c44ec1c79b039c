"""The README's "Try it", line by line, in a shell that has only what `lab up` exports."""

import asyncio
import contextlib
import os
import re
import signal
import subprocess

import pytest

from nodeevictor.lab.waiting import until
from tests.support.foreground import open_folder, running
from tests.support.reference import DOCS
from tests.support.user import SOURCE

SECTION = (DOCS.parent / "README.md").read_text().split("## Try it\n")[1].split("\n## ")[0]
BLOCKS = re.findall(r"^```(\w*)\n(.*?)^```", SECTION, re.M | re.S)
START, *STEPS = (line for kind, text in BLOCKS if kind == "sh" for line in text.splitlines())
(SAMPLE,) = (text for kind, text in BLOCKS if not kind)


@contextlib.asynccontextmanager
async def shell(folder):
    process = await asyncio.create_subprocess_exec(
        "bash",
        env={"PATH": os.defpath, "HOME": str(folder), "PYTHONPATH": SOURCE},
        cwd=folder,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )

    async def run(line):
        process.stdin.write(f"{line}\nprintf '\\0%s\\n' $?\n".encode())
        output = (await process.stdout.readuntil(b"\0"))[:-1].decode()
        assert int(await process.stdout.readline()) == 0, f"{line}\n{output}"
        return output

    try:
        yield run
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        await process.wait()


def labels(screen):
    """Of a held node's lines and the table's columns, which are the same at any moment."""
    heads = re.findall(r"^DATABASE .*", screen, re.M)
    return re.findall(r"^  ([A-Z][a-z ]+?)  ", screen, re.M)[:7], [head.split() for head in heads]


@pytest.mark.lab
async def test_the_walk_through_works(tmp_path):
    said = {}
    with open_folder() as temp:
        async with (
            running(temp, tmp_path / "stderr", *START.split()[1:]) as lab,
            shell(tmp_path) as run,
        ):
            exports = "".join([(await lab.stdout.readline()).decode() for _ in range(2)])
            assert "export KUBECONFIG=" in exports, (tmp_path / "stderr").read_text()
            await run(exports)

            async def is_held():
                return "node-a-1" in await run("kubectl get nodedrains -o name")

            for line in STEPS:
                if line.startswith("nodeevictor status"):
                    await until(is_held, "the drain is reported")
                if line.startswith("wait"):  # a reader sits through the 75 s
                    patch = """'{"spec": {"settle": "1s"}}'"""
                    await run(f"kubectl patch -n db drainpolicy orders --type=merge -p {patch}")
                said[line.split()[1]] = await run(line)

    assert said["doctor"].endswith("Nothing is wrong.\n")
    assert all(node in said["plan"] for node in ("node-a-1", "node-b-2", "node-c-3"))
    assert labels(said["status"]) == labels(SAMPLE)
    assert "db/orders (foundationdb)" in said["explain"]
    assert "is paused: backup running" in said["pause"]
    assert "has ended" in said["resume"]
    assert "node/node-a-1 drained" in (tmp_path / "drain.log").read_text()
    assert "node-a-1" in (tmp_path / "upgrade.html").read_text()
