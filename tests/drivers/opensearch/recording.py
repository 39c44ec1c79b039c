"""Real OpenSearch's answers to the driver, in named scenes, and the means to play them back.

`RECORD=1 pytest tests/drivers/opensearch/test_real_server.py -k story` writes them anew.
"""

import copy
import functools
import json
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import msgspec

from nodeevictor.drivers.common.contract import DriverContext, DriverError
from nodeevictor.drivers.common.endpoint import ClosedError, Endpoint
from nodeevictor.drivers.opensearch.driver import OpenSearchDriver
from nodeevictor.drivers.opensearch.spec import OpenSearchSpec
from nodeevictor.kube.objects import Pod
from nodeevictor.kube.workloads import Workload
from nodeevictor.lab import workloads
from nodeevictor.model.drain_state import Move, Stage
from nodeevictor.model.plan import Finish, Prepare
from tests.support.observations import preparing

FILE = Path(__file__).with_name("recorded.json")
LABELS = {
    "opensearch.org/opensearch-cluster": "logs",
    "opensearch.org/opensearch-nodepool": "nodes",
}
CALLS = {
    "itself": "/_nodes/_local/os",
    "allegiance": "/_cluster/state/cluster_manager_node,master_node",
    "state": "/_cluster/state/cluster_manager_node,master_node,nodes,routing_table,blocks",
    "votes": "/_cluster/state/metadata/nodeevictor-none*",
    "expansion": "/_cluster/state/metadata",
    "configuration": "/_nodes/_local/settings",
    "stats": "/_nodes/stats/indices,fs/store",
    "settings": "/_cluster/settings",
    "explanation": "/_cluster/allocation/explain",
}
NAMES = {path: name for name, path in CALLS.items()}
OWN = ("itself", "allegiance")


@functools.cache
def recorded():
    return json.loads(FILE.read_text())


def move_of(observation, members, member, strategy, **fields):
    pod = members.by_id[member].pod
    known = {
        "member": member,
        "pod": member,
        "pod_uid": pod.metadata.uid if pod and pod.spec.node_name else "",
        "node": pod.spec.node_name if pod else "",
        "node_uid": "",
        "zone": "a",
        "strategy": strategy,
        "started_at": 0,
        "stage": Stage.PREPARING,
        "driver_data": observation.members[member].driver_data,
    }
    return Move(**known | fields)


def merge(settings, changes):
    for scope, values in changes.items():
        settings[scope] = {k: v for k, v in (settings[scope] | values).items() if v is not None}
    return {"acknowledged": True}


class Recorder:
    def __init__(self):
        self.scenes, self.queries = {}, {}

    async def take(self, name, driver, membership, moves):
        pods = {
            member: expected.pod for member, expected in membership.by_id.items() if expected.pod
        }
        members = {pod.status.pod_ip: member for member, pod in pods.items()}
        scene = {"moves": msgspec.to_builtins(moves), "pods": {}}
        for member, pod in pods.items():
            place = {"uid": pod.metadata.uid, "node": pod.spec.node_name, "phase": pod.status.phase}
            scene["pods"][member] = place
        real = Endpoint.call

        async def call(endpoint, path, **options):
            code, body = await real(endpoint, path, **options)
            holder = scene["pods"][members[endpoint.address]] if NAMES[path] in OWN else scene
            assert code == 200, body
            holder[NAMES[path]], self.queries[NAMES[path]] = json.loads(body), options["query"]
            return code, body

        with mock.patch.object(Endpoint, "call", call):
            observation = await driver.read(membership, moves, 0)
        self.scenes[name] = scene
        return observation

    def save(self):
        scenes = (f"{json.dumps(name)}: {json.dumps(each)}" for name, each in self.scenes.items())
        FILE.write_text(f'{{"queries": {json.dumps(self.queries)},\n' + ",\n".join(scenes) + "}\n")


class Replay:
    """A driver in front of one scene, which a test may edit. Only the settings take writes."""

    def __init__(self, name, **spec):
        self.now, self.driver_state, self.writes = 0, {}, []
        self.sets = {"logs": LABELS}
        self._spec = OpenSearchSpec.model_validate({"cluster": "logs", **spec})
        self.restart()
        self.turn_to(name)

    def restart(self):
        async def list_all(*_, **__):
            made = (
                workloads.stateful_set(name, "db", 3, storage_class="local", labels=labels)
                for name, labels in self.sets.items()
            )
            return [msgspec.convert(each, Workload) for each in made]

        kube = SimpleNamespace(list_all=list_all)
        self.driver = OpenSearchDriver(
            self._spec, DriverContext(kube, "db", lambda: self.now, list)
        )

    def turn_to(self, name):
        self.scene = copy.deepcopy(recorded()[name])
        self.moves = msgspec.convert(self.scene["moves"], list[Move])

    async def read(self):
        await self.driver.resolve_selector()
        self.roster = self.driver.members(self._pods(), self.driver_state)
        with self._answering():
            self.observation = await self.driver.read(self.roster, self.moves, self.now)
        self.driver_state = self.driver.members(self._pods(), self.driver_state).driver_state
        return self.observation

    def move(self, member, strategy, **fields):
        return move_of(self.observation, self.roster, member, strategy, **fields)

    async def unprepared(self):
        """Of the scene's own move."""
        return (await self.read()).status(preparing(self.moves[0])).hold

    async def prepare(self, *moves):
        with self._answering():
            await self.driver.prepare(Prepare(moves, ()), self.roster)

    async def finish(self, *moves, remaining=()):
        with self._answering():
            await self.driver.finish(Finish(moves, remaining), self.roster)

    def without_awareness(self):
        """Which member is alone in its zone differs from one recording to the next."""
        del self.scene["settings"]["persistent"]["cluster.routing.allocation.awareness.attributes"]
        return self

    def node_id(self, member):
        return next(iter(self.scene["pods"][member]["itself"]["nodes"]))

    def copies(self, index):
        return self.scene["state"]["routing_table"]["indices"][index]["shards"]

    def _pods(self):
        made = []
        for member, pod in self.scene["pods"].items():
            meta = {"name": member, "uid": pod["uid"], "deletionTimestamp": pod.get("deleted")}
            status = {"phase": pod["phase"], "podIP": f"127.0.8.{member[-1]}"}
            body = {"metadata": meta, "spec": {"nodeName": pod["node"]}, "status": status}
            made.append(msgspec.convert(body, Pod))
        return made

    def _answering(self):
        async def call(endpoint, path, *, limit, query, order=None, method=""):
            name, pod = NAMES[path], self.scene["pods"][f"logs-{endpoint.address[-1]}"]
            if method == "PUT":
                self.writes.append(order)
                return 200, json.dumps(merge(self.scene["settings"], order)).encode()
            assert query == recorded()["queries"][name], "the call has changed: record anew"
            answer = (pod if name in OWN else self.scene).get(name)
            if answer is None:
                raise (ClosedError if name in OWN else DriverError)("does not answer")
            return answer if isinstance(answer, tuple) else (200, json.dumps(answer).encode())

        return mock.patch.object(Endpoint, "call", call)
