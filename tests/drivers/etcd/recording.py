"""Records what real etcd answers, on loopback: `python -m tests.drivers.etcd.recording`."""

import asyncio
import contextlib
import json
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import aiohttp

from nodeevictor.lab.host import programs

RECORDED = Path(__file__).with_name("recorded.json")
READS = ("maintenance/status", "maintenance/alarm", "cluster/member/list")
PODS = ("etcd-0", "etcd-1", "etcd-2")


class Servers:
    def __init__(self, program, folder):
        self._program, self._folder, self.processes = program, folder, {}
        self._clients, self.peers = {}, {}
        with contextlib.ExitStack() as stack:
            for urls in (self._clients, self.peers):
                for name in (*PODS, "etcd-3", "other"):
                    port = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
                    urls[name] = f"http://127.0.0.1:{port.getsockname()[1]}"

    def start(self, name, among, state="new"):
        flags = {
            "name": name,
            "data-dir": self._folder / name,
            "listen-client-urls": self._clients[name],
            "advertise-client-urls": self._clients[name],
            "listen-peer-urls": self.peers[name],
            "initial-advertise-peer-urls": self.peers[name],
            "initial-cluster": ",".join(f"{each}={self.peers[each]}" for each in among),
            "initial-cluster-state": state,
        }
        argv = [self._program, *(f"--{key}={value}" for key, value in flags.items())]
        self.processes[name] = subprocess.Popen(argv, stderr=subprocess.DEVNULL)

    def stop(self, name):
        process = self.processes.pop(name)
        process.send_signal(signal.SIGKILL)
        process.wait()

    async def call(self, name, path, body=None):
        """The status code and the answer, or None if there is none within two seconds."""
        url, limit = f"{self._clients[name]}/v3/{path}", aiohttp.ClientTimeout(total=2)
        with contextlib.suppress(aiohttp.ClientError, TimeoutError):
            async with aiohttp.request("POST", url, json=body or {}, timeout=limit) as response:
                return response.status, await response.json(content_type=None)
        return None

    async def succeed(self, name, path, body=None, until=lambda _: True):
        async with asyncio.timeout(60):
            while True:
                answer = await self.call(name, path, body)
                if answer and answer[0] == 200 and until(answer[1]):
                    return answer[1]
                await asyncio.sleep(0.2)

    async def lead(self, name):
        own = (await self.succeed(name, READS[0]))["header"]["member_id"]
        for each in PODS:
            await self.call(each, "maintenance/transfer-leadership", {"targetID": own})
        await self.succeed(name, READS[0], until=lambda status: status.get("leader") == own)

    async def answers(self, *names):
        return {n: {f"/v3/{path}": await self.call(n, path) for path in READS} for n in names}


async def record(etcd):
    for name in PODS:
        etcd.start(name, PODS)
    etcd.start("other", ["other"])
    for name in (*PODS, "other"):
        await etcd.succeed(name, READS[1])
    await etcd.lead("etcd-0")
    yield "healthy", await etcd.answers(*PODS)
    yield "another cluster", await etcd.answers("other")

    own = (await etcd.succeed("etcd-1", READS[0]))["header"]["member_id"]
    alarm = {"memberID": own, "alarm": "NOSPACE"}
    await etcd.succeed("etcd-0", READS[1], alarm | {"action": "ACTIVATE"})
    yield "alarm", await etcd.answers(*PODS)
    await etcd.succeed("etcd-0", READS[1], alarm | {"action": "DEACTIVATE"})

    for is_learner, scene in ((False, "unstarted voter"), (True, "learner")):
        new = {"peerURLs": [etcd.peers["etcd-3"]], "isLearner": is_learner}
        added = (await etcd.succeed("etcd-0", "cluster/member/add", new))["member"]["ID"]
        if is_learner:
            etcd.start("etcd-3", [*PODS, "etcd-3"], "existing")
            await etcd.succeed("etcd-3", READS[0], until=lambda status: "leader" in status)
        yield scene, await etcd.answers(*PODS, "etcd-3")
        await etcd.succeed("etcd-0", "cluster/member/remove", {"ID": added})

    etcd.stop("etcd-2")
    yield "one down", await etcd.answers(*PODS)
    etcd.stop("etcd-1")
    yield "quorum just lost", await etcd.answers("etcd-0")  # for a moment it still claims to lead
    await etcd.succeed("etcd-0", READS[0], until=lambda status: "leader" not in status)
    yield "no leader", await etcd.answers("etcd-0")


async def main():
    folder = await programs.install(programs.KUBERNETES)
    with tempfile.TemporaryDirectory() as data:
        etcd = Servers(folder / "etcd", Path(data))
        try:
            scenes = {name: answers async for name, answers in record(etcd)}
        finally:
            for name in list(etcd.processes):
                etcd.stop(name)
    lines = (f"{json.dumps(name)}: {json.dumps(answers)}" for name, answers in scenes.items())
    RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    asyncio.run(main())
