"""Takes real Ceph through what a drain can meet, and records all that the driver asks and hears.

`python -m tests.drivers.ceph.story` rewrites the recording that CI judges.
"""

import asyncio
import contextlib
import gzip
import signal
import time
from pathlib import Path

import msgspec
from msgspec.structs import replace

from nodeevictor.drivers.ceph.driver import CephDriver
from nodeevictor.drivers.ceph.spec import CephSpec
from nodeevictor.drivers.common.contract import DriverContext, DriverError
from nodeevictor.kube import resources
from nodeevictor.kube.objects import Node, Pod
from nodeevictor.lab import workloads
from nodeevictor.lab.ceph.cluster import CephCluster
from nodeevictor.lab.ceph.writer import Writer
from nodeevictor.lab.cluster import Lab
from nodeevictor.lab.waiting import until
from nodeevictor.model.drain_state import PrepareState, Stage, Strategy
from nodeevictor.model.plan import Finish, Prepare
from tests.drivers.ceph.stand_in import NAMESPACE, move_of, unprepared
from tests.support.observations import cluster_state_of, released

RECORDING = Path(__file__).parent / "recorded" / "story.jsonl.gz"


class Recorder:
    def __init__(self, lab):
        self.lab, self.frames = lab, []
        self._nodes, self._calls = [], []
        context = DriverContext(lab.kube, NAMESPACE, time.time, lambda: self._nodes)
        self._driver = CephDriver(CephSpec.of(cluster="rook-ceph"), context)
        run = self._driver._cli.run

        async def run_and_note(pod, command):
            done = await run(pod, command)
            self._calls.append(
                [command, done.exit_code, done.stdout.decode(), done.stderr.decode()]
            )
            return done

        self._driver._cli.run = run_and_note

    async def read(self, step, *moves):
        """None if Ceph cannot be read."""
        members, at = await self._begin(step, "read", moves)
        with contextlib.suppress(DriverError):
            return await self._driver.read(members, moves, at)

    async def read_until(self, step, condition, *moves):
        async def is_met():
            observation = await self.read(step, *moves)
            return observation if observation and condition(observation) else None

        return await until(is_met, step, 180, interval=2.5)

    async def prepare(self, step, move):
        move = replace(move, prepare_state=PrepareState.STARTED)
        members, _ = await self._begin(step, "prepare", [move])
        await self._driver.prepare(Prepare((move,), ()), members)
        return replace(move, prepare_state=PrepareState.DONE)

    async def finish(self, step, move, stage):
        move = replace(move, stage=stage)
        members, _ = await self._begin(step, "finish", [move])
        await self._driver.finish(Finish((move,), ()), members)

    async def ask(self, step, *commands):
        """What a person would be told."""
        await self._begin(step, "ask", [])
        session = await self._driver._cli.session()
        for command in commands:
            await session.write(command)

    async def _begin(self, step, act, moves):
        at, kube = time.time(), self.lab.kube
        scope = await self._driver.resolve_selector()
        nodes = await kube.list_all(resources.NODES.path(), Node)
        pods = await kube.list_all(resources.PODS.path(NAMESPACE), Pod)
        self._nodes, self._calls = [(node, False) for node in nodes], []
        objects = {"nodes": nodes, "pods": pods, "deployments": self._driver._deployments}
        self.frames.append(
            {"step": step, "act": act, "at": at, "moves": moves, "calls": self._calls}
            | {"objects": msgspec.to_builtins(objects)}
        )
        return self._driver.members([pod for pod in pods if scope.includes(pod)], {}), at


@contextlib.contextmanager
def frozen(lab, observation, *members):
    pods = (cluster_state_of(observation).pod_of(member).metadata.name for member in members)
    processes = [lab.kubelet.container(NAMESPACE, pod, "osd")._process for pod in pods]
    for process in processes:
        process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        for process in processes:
            process.send_signal(signal.SIGCONT)


def is_clean(observation):
    return cluster_state_of(observation).groups.are_clean


async def meet_a_stranger(recorder):
    lab, labels = recorder.lab, {"app": "rook-ceph-osd", "ceph-osd-id": "9"}
    stranger = workloads.deployment("rook-ceph-osd-9", NAMESPACE, 1, labels=labels)
    stranger["metadata"]["labels"] = labels
    await lab.apply(stranger)
    await lab.wait_ready(NAMESPACE, 1, "ceph-osd-id=9")
    await recorder.read("an unknown OSD")
    await recorder.ask("asking about it", "osd ok-to-stop 9", "osd safe-to-destroy 9")
    await lab.kube.delete(resources.DEPLOYMENTS.path(NAMESPACE, "rook-ceph-osd-9"))
    await lab.wait_ready(NAMESPACE, 0, "ceph-osd-id=9")


async def restart_an_osd(recorder, ceph):
    lab, observation = recorder.lab, await recorder.read_until("before the restart", is_clean)
    other = move_of(observation, "osd.3", Strategy.MAINTENANCE)
    await recorder.read("two zones", move_of(observation, "osd.2", Strategy.MAINTENANCE), other)

    def only_the_frozen_is_silent(since):
        return lambda each: cluster_state_of(each).history.unheard(range(4), since) == [3]

    with frozen(lab, observation, "osd.3"):
        observation = await recorder.read("freezing")
        observation = await recorder.read_until(
            "freezing", lambda each: each.taken_at > observation.taken_at + 4
        )
        move = move_of(observation, "osd.2", Strategy.MAINTENANCE)
        await recorder.read("approved", move)
        move = await recorder.prepare("setting noout", move)
        await recorder.read_until("one is frozen", only_the_frozen_is_silent(move.started_at), move)
    await recorder.read_until("ready to stop", lambda each: not unprepared(each, move), move)

    # With the others frozen, the statistics are surely as old as they are for a few seconds anyway.
    with frozen(lab, observation, "osd.0", "osd.1", "osd.3"):
        await lab.kubelet.kill(NAMESPACE, move.pod)
        await ceph.client.command("osd down", ids=["2"])
        await recorder.read("stale statistics", other)
    move = replace(move, stage=Stage.RELEASED)
    await recorder.read_until("away", lambda each: not each.degraded, move)
    await lab.kube.delete(resources.PODS.path(NAMESPACE, move.pod))
    await recorder.read_until(
        "coming back", lambda each: not each.status(released(move)).hold, move
    )
    await recorder.finish("clearing noout", move, Stage.RECOVERED)


async def lose_the_manager(recorder, ceph):
    await ceph.kill_manager()
    await recorder.ask("status with no manager", "status")
    await recorder.read("no manager")
    await ceph.start_manager()
    return await recorder.read_until("a new manager", is_clean)


async def empty_an_osd(recorder, observation):
    move = await recorder.prepare("weight to 0", move_of(observation, "osd.0", Strategy.EXCLUSION))
    await recorder.read("just begun", move)
    await recorder.finish("withdrawing", move, Stage.WITHDRAWN)
    observation = await recorder.read_until("withdrawn", is_clean)
    move = await recorder.prepare("again", move_of(observation, "osd.0", Strategy.EXCLUSION))
    await recorder.read_until("emptying", lambda each: not unprepared(each, move), move)
    await recorder.lab.kubelet.stop(NAMESPACE, move.pod)
    await recorder.read_until(
        "empty and down", lambda each: 0 not in cluster_state_of(each).maps.up, move
    )
    await recorder.finish("done with it", move, Stage.RECOVERED)


async def scrub(recorder, ceph):
    await ceph.client.command("osd deep-scrub", who="all")
    await recorder.read_until("scrubbing", lambda _: "+scrubbing" in str(recorder.frames[-1]))


async def record(lab, path):
    """Returns the rows that were acknowledged, and those lost."""
    for number, zone in enumerate("aabc"):
        await lab.add_node(f"node-{number}", zone)
    await lab.create_namespace(NAMESPACE)
    recorder = Recorder(lab)
    try:
        async with CephCluster(lab, NAMESPACE, is_local=True) as ceph, Writer(ceph.client) as rows:
            await recorder.read_until(
                "healthy", lambda r: is_clean(r) and r.members["osd.0"].data_bytes > 2**20
            )
            await meet_a_stranger(recorder)
            await restart_an_osd(recorder, ceph)
            await empty_an_osd(recorder, await lose_the_manager(recorder, ceph))
            await scrub(recorder, ceph)
            monitor = (await lab.pods(NAMESPACE, "mon=c"))[0]
            await lab.kubelet.kill(NAMESPACE, monitor.name)
            await recorder.read_until(
                "a monitor is down", lambda r: "mon.c" not in cluster_state_of(r).in_quorum
            )
            loss = await rows.read_back()
    finally:
        lines = b"\n".join(map(msgspec.json.encode, recorder.frames))
        path.write_bytes(gzip.compress(lines, mtime=0))
    return len(rows.acknowledged), loss.rows


async def main():
    async with Lab() as lab:
        print("rows acknowledged and lost:", await record(lab, RECORDING))


if __name__ == "__main__":
    asyncio.run(main())
