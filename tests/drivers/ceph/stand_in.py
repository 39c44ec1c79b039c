"""Puts given objects and given output of `ceph` under the real driver."""

import contextlib

import aiohttp
import msgspec

from nodeevictor.drivers.ceph.driver import CephDriver
from nodeevictor.drivers.ceph.spec import CephSpec
from nodeevictor.drivers.common.contract import DriverContext
from nodeevictor.kube.objects import Node, Pod
from nodeevictor.model.drain_state import Move, Stage
from tests.simulation.store import parse_query
from tests.support.observations import cluster_state_of

NAMESPACE = "rook-ceph"


def command_of(argv):
    """Without the wrapper and the options."""
    return " ".join(word for word in argv[3:] if not word.startswith("--"))


def move_of(observation, member, strategy, **changes):
    """As the planner would propose it."""
    member_status, pod = observation.members[member], cluster_state_of(observation).pod_of(member)
    fields = {
        "member": member,
        "pod": pod.metadata.name,
        "pod_uid": member_status.pod_uid,
        "node": pod.spec.node_name,
        "node_uid": "",
        "zone": member_status.zone,
        "strategy": strategy,
        "started_at": observation.taken_at,
        "stage": Stage.PREPARING,
        "driver_data": member_status.driver_data,
    }
    return Move(**fields | changes)


def unprepared(observation, move):
    return observation.status(move).hold


class Site:
    """`objects` has lists by their plural, and `run` gives (code, stdout, stderr) for a command."""

    def __init__(self, run):
        self.run, self.objects, self.now = run, {}, 0.0
        self.calls = []  # (pod, container, argv)
        self.driver_state = {}
        self.restart_daemon()

    def restart_daemon(self, cluster="rook-ceph"):
        context = DriverContext(self, NAMESPACE, lambda: self.now, self._nodes)
        self.driver = CephDriver(CephSpec.of(cluster=cluster), context)

    async def roster(self):
        scope = await self.driver.resolve_selector()
        pods = msgspec.convert(self.objects["pods"], list[Pod])
        members = self.driver.members(
            [pod for pod in pods if scope.includes(pod)], self.driver_state
        )
        self.driver_state = dict(members.driver_state)
        return members

    async def read(self, *moves):
        return await self.driver.read(await self.roster(), moves, self.now)

    async def list_all(self, path, kind, *, selector, attempts):
        query = parse_query("", selector, "")
        found = [each for each in self.objects[path.rpartition("/")[2]] if query.matches(each)]
        return msgspec.convert(found, list[kind])

    @contextlib.asynccontextmanager
    async def websocket(self, path, *, params, protocol):
        argv = [word for key, word in params if key == "command"]
        self.calls.append((path.split("/")[-2], dict(params)["container"], argv))
        code, stdout, stderr = self.run(command_of(argv))
        cause = {"reason": "ExitCode", "message": str(code)}
        outcome = {"details": {"causes": [cause]}} if code else {"status": "Success"}
        parts = (b"\1" + stdout, b"\2" + stderr, b"\3" + msgspec.json.encode(outcome))

        async def frames():
            for data in parts:
                yield aiohttp.WSMessage(aiohttp.WSMsgType.BINARY, data, None)

        yield frames()

    def _nodes(self):
        return [(node, False) for node in msgspec.convert(self.objects["nodes"], list[Node])]
