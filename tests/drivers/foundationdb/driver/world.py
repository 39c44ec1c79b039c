"""A database that a test edits by hand, judged by the real driver and planner, with no I/O.

It starts as the recorded healthy cluster. Each group has a node of its own, `node-<group>`.

    zone-a  storage-1 (two processes), storage-4, log-1
    zone-b  storage-2, log-2, stateless-1
    zone-c  storage-3, log-3
"""

import copy
import gzip
import itertools
import json
from pathlib import Path

import msgspec
from msgspec.structs import replace

from nodeevictor.drivers.foundationdb import exclusion, membership, wake_up
from nodeevictor.drivers.foundationdb.driver import FoundationDBDriver
from nodeevictor.drivers.foundationdb.history import ProcessGroupHistory
from nodeevictor.drivers.foundationdb.identity import list_time, uses_the_slot
from nodeevictor.drivers.foundationdb.observation import evaluate
from nodeevictor.drivers.foundationdb.raw_status import RawStatus
from nodeevictor.drivers.foundationdb.resource import (
    CLASS_LABEL,
    GROUP_LABEL,
    Cluster,
    DetailedPod,
)
from nodeevictor.drivers.foundationdb.status import parse_status
from nodeevictor.kube import objects
from nodeevictor.model import snapshot
from nodeevictor.model.annotations import Annotations
from nodeevictor.model.drain_state import DrainState, PrepareState
from nodeevictor.model.holds import Reason
from nodeevictor.model.names import WAKE_UP, ZONE_LABEL
from nodeevictor.model.snapshot import Storage
from nodeevictor.planner import health_tracking
from nodeevictor.planner.decide import decide

RECORDED = Path(__file__).parent.parent / "recorded"
GIB = 1024**3
STAMP = "2026-01-01T00:00:00Z"
KEY = "db/orders"
# What a member that may start its move is told first.
ADMITTED = (Reason.EVICTING, Reason.ENTERING_MAINTENANCE, Reason.REPLICATING)
_serial = itertools.count(1)


def story(name):
    with gzip.open(RECORDED / f"{name}.jsonl.gz") as lines:
        return [json.loads(line) for line in lines]


def lean(status):
    """A copy without the bulk that nothing reads."""
    kept = {k: v for k, v in status["cluster"].items() if k not in ("clients", "machines")}
    return msgspec.json.decode(msgspec.json.encode({**status, "cluster": kept}))


_HEALTHY = lean(json.loads((RECORDED / "healthy.json").read_text()))


class World:
    def __init__(self, status=_HEALTHY, *, storage=Storage.LOCAL, settle=None):
        self.status = lean(status)
        self.storage = storage
        traits = FoundationDBDriver.traits
        self.rules = snapshot.Rules(
            settle=traits.settle if settle is None else settle,
            first_settle=traits.first_settle if settle is None else 0,
            mark_delay=300,
        )
        self.now = 1_800_000_000.0
        self.spec = {"version": "7.3.80"}
        self.entries, self.pods, self.nodes, self.maintenance_list = {}, {}, {}, {}
        self.siblings, self.marked, self.annotations = [], set(), Annotations()
        self.notes, self.volumes = {}, {}
        self.returned, self.former = set(), set()
        self.drain_state, self.driver_state = DrainState(), {}
        self.restart_daemon()
        for process in self.state["processes"].values():
            self._adopt(process["locality"]["instance_id"], process["locality"]["zoneid"])
        for zone in ("zone-a", "zone-b", "zone-c"):
            self.add_node(f"spare-{zone}", zone)

    @classmethod
    def settled(cls, *args, **options):
        world = cls(*args, **options)
        world.wait(80)
        return world

    # The database

    @property
    def state(self):
        return self.status["cluster"]

    def processes(self, group):
        everyone = self.state["processes"].values()
        return [p for p in everyone if p.get("locality", {}).get("instance_id") == group]

    def storage_roles(self, group):
        return [r for p in self.processes(group) for r in p["roles"] if r["role"] == "storage"]

    def stop(self, group, count=None):
        stopped = self.processes(group)[:count]
        self.state["processes"] = {
            key: each for key, each in self.state["processes"].items() if each not in stopped
        }
        return stopped

    def start(self, processes, **locality):
        for process in processes:
            process["locality"].update(locality)
            self.state["processes"][f"process-{next(_serial)}"] = {**process, "uptime_seconds": 0}

    def add_group(self, group, zone, *, like, own=True, **locality):
        process = copy.deepcopy(self.processes(like)[0])
        process["roles"] = [role for role in process["roles"] if role["role"] != "coordinator"]
        for role in process["roles"]:
            role["id"] = f"id-{next(_serial)}"
        self.start([process], instance_id=group, process_id=f"{group}-1", zoneid=zone, **locality)
        if own:
            self._adopt(group, zone)

    def set_copies(self, left, *, healthy):
        name = "healthy" if healthy else "healing"
        state = {"name": name, "healthy": healthy, "min_replicas_remaining": left}
        self.state["data"]["team_trackers"] = [{"state": state}]

    def set_maintenance(self, zone, seconds=600):
        self.state.update(maintenance_zone=zone, maintenance_seconds_remaining=seconds)
        self.set_fault_tolerance(0 if zone else 1)

    def set_fault_tolerance(self, zones):
        self.state["fault_tolerance"] = dict.fromkeys(self.state["fault_tolerance"], zones)

    def set_disks(self, *groups, used, size):
        for group in groups:
            roles = self.storage_roles(group)
            for role in roles:
                role.update(kvstore_used_bytes=used // len(roles), kvstore_total_bytes=size)
                role.update(kvstore_free_bytes=size - used, kvstore_available_bytes=size - used)

    def set_halls(self, halls):
        """Makes it `three_data_hall`. `halls` gives each zone's."""
        self.state["configuration"]["redundancy_mode"] = "three_data_hall"
        self.set_copies(3, healthy=True)
        self.state["logs"][0].update(log_replication_factor=4, log_fault_tolerance=3)
        for process in self.state["processes"].values():
            process["locality"]["data_hall"] = halls[process["locality"]["zoneid"]]

    def wipe(self, group):
        for role in self.storage_roles(group):
            del role["stored_bytes"], role["data_lag"]

    def exclude(self, group, *, emptied=False):
        for process in self.processes(group):
            process.update(excluded=True, roles=[] if emptied else process["roles"])

    # Kubernetes

    def mark(self, group, **more):
        self.entries[group].update(removalTimestamp=STAMP, **more)

    def evacuate(self, group):
        self.exclude(group, emptied=True)
        self.mark(group, exclusionTimestamp=STAMP)

    def add_node(self, name, zone, **spec):
        metadata = {"name": name, "uid": name, "labels": {ZONE_LABEL: zone}}
        self.nodes[name] = {"metadata": metadata, "spec": spec}

    def add_pod(self, group, node, phase="Running", count=1):
        kind = group.split("-")[-2]
        env = [{"name": f"{kind.upper()}_SERVERS_PER_POD", "value": str(count)}]
        name = f"orders-{kind}-{group.split('-')[-1]}"
        volume = {"name": "data", "persistentVolumeClaim": {"claimName": f"{name}-data"}}
        scheduled = {"type": "PodScheduled", "status": str(bool(node))}
        self.entries.setdefault(group, {"processGroupID": group, "processClass": kind})
        self.pods[group] = {
            "metadata": {
                "name": name,
                "uid": f"uid-{next(_serial)}",
                "labels": {GROUP_LABEL: group, CLASS_LABEL: kind},
            },
            "spec": {
                "nodeName": node,
                "volumes": [volume],
                "containers": [{"name": "foundationdb", "env": env}],
            },
            "status": {"phase": phase, "conditions": [scheduled]},
        }

    def take_down(self, group):
        del self.pods[group]
        return self.stop(group)

    def terminate(self, group):
        self.pods[group]["metadata"]["deletionTimestamp"] = STAMP

    def leave_disk(self, group):
        """The group goes from the CR, and its local disk stays on its node."""
        self.take_down(group)
        del self.entries[group]
        self.former.add(group)

    def bring_back(self, group, processes, zone=None):
        zone = zone or processes[0]["locality"]["zoneid"]
        self.add_pod(group, f"spare-{zone}", count=len(processes))
        self.start(processes, zoneid=zone)

    def drain(self, *groups):
        self.marked |= {f"node-{group}" for group in groups}

    @property
    def cluster(self):
        status = {"runningVersion": "7.3.80", "processGroups": list(self.entries.values())}
        body = {
            "metadata": {"name": "orders", "annotations": self.notes},
            "spec": self.spec,
            "status": status,
        }
        return msgspec.convert(body, Cluster)

    @property
    def roster(self):
        pods = [msgspec.convert(pod, objects.Pod) for pod in self.pods.values()]
        return membership.members_of_groups(pods, self.cluster, self.driver_state)

    # The daemon

    def restart_daemon(self):
        self.history, self.healthy_since, self.observation = (
            ProcessGroupHistory(),
            snapshot.HealthySince(),
            None,
        )

    def read(self, after=1):
        self.now += after
        for process in self.state.get("processes", {}).values():
            if "uptime_seconds" in process:
                process["uptime_seconds"] += after
        if (self.state.get("recovery_state") or {}).get("seconds_since_last_recovered", -1) >= 0:
            self.state["recovery_state"]["seconds_since_last_recovered"] += after
        detailed = [msgspec.convert(pod, DetailedPod) for pod in self.pods.values()]
        nodes = self.nodes.items()
        raw_status = RawStatus(
            taken_at=self.now,
            ended_at=self.now,
            status=parse_status(msgspec.json.encode(self.status)),
            cluster=self.cluster,
            members=self.roster,
            siblings=self.siblings,
            details={pod.metadata.uid: pod.spec for pod in detailed},
            maintenance_list=dict(self.maintenance_list),
            moves=self.drain_state.moves,
            nodes=[(msgspec.convert(n, objects.Node), name in self.marked) for name, n in nodes],
            volumes=self.volumes,
            database="orders",
        )
        self.history, self.observation, emptied = evaluate(self.history, raw_status)
        if not self.observation.blocker:
            self.driver_state = membership.with_emptied(self.driver_state, emptied)
        traits = FoundationDBDriver.traits
        self.healthy_since = health_tracking.observe(self.healthy_since, self.observation, traits)
        return self.observation

    def wait(self, seconds):
        """Reads now, and then every 20 s or sooner."""
        self.read(0.001)
        while seconds > 0:
            self.read(min(20, seconds))
            seconds -= 20

    def health(self, group):
        return self.observation.members[group].health

    def database(self, key=KEY):
        members = {}
        for name, expected in self.roster.by_id.items():
            node = expected.pod.spec.node_name if expected.pod else ""
            storage = self.storage if expected.volumes else Storage.NONE
            members[name] = snapshot.Member(
                id=name,
                pod=expected.pod_name,
                pod_uid=expected.pod.metadata.uid if expected.pod else "",
                scheduled=bool(node),
                ready=bool(node),
                node=node or (f"node-{name}" if storage is Storage.LOCAL else None),
                storage=storage,
                terminating=bool(expected.pod and expected.pod.is_terminating),
                rescheduled_on_node=name in self.returned,
            )
        for name in self.former | (membership.emptied_in(self.driver_state) - members.keys()):
            members[name] = snapshot.Member(
                id=name,
                pod=f"orders-{name}",
                node=f"node-{name}",
                storage=Storage.LOCAL,
                scaled_down=True,
            )
        return snapshot.Database(
            key=key,
            traits=FoundationDBDriver.traits,
            rules=self.rules,
            members=members,
            drain_state=self.drain_state,
            observation=self.observation,
            healthy_since=self.healthy_since,
        )

    def snapshot(self, *databases, also_draining=()):
        marked = self.marked | {f"node-{group}" for group in also_draining}
        nodes = {}
        for name in self.nodes:
            nodes[name] = snapshot.Node(name=name, uid=name, other_pods=snapshot.OtherPods())
            if name in marked:
                request = snapshot.Request(0, self.now)
                nodes[name] = replace(
                    nodes[name], marked_since=0, request=request, annotations=self.annotations
                )
        return snapshot.Snapshot(nodes=nodes, databases=databases or (self.database(),))

    def hold(self, group):
        """What the group is told, or would be if its node were drained now. Records nothing."""
        decision = decide(self.snapshot(also_draining=[group]), now=self.now)[KEY]
        return next(
            member_decision.hold
            for member_decision in decision.member_decisions
            if member_decision.member == group
        )

    def reason(self, group):
        return self.hold(group).reason

    def may_start(self, group):
        return self.reason(group) in ADMITTED

    def step(self):
        """Reads, decides, and makes the changes that the driver's actions would. Evicts nothing."""
        self.read()
        decision = decide(self.snapshot(), now=self.now)[KEY]
        self.drain_state = decision.drain_state
        if order := decision.finish:
            self._set_removals((), order.moves)
            for move in filter(uses_the_slot, order.moves):
                self.maintenance_list.pop(move.member, None)
                if not any(map(uses_the_slot, order.remaining)):
                    self.set_maintenance(None)
            self.drain_state = self.drain_state.with_prepare_state(
                order.moves, PrepareState.CLEARED
            )
        elif order := decision.prepare:
            self._set_removals(order.moves, ())
            if note := wake_up.due(self.history):
                self.notes[WAKE_UP] = note
            for move in filter(uses_the_slot, order.moves):
                self.maintenance_list[move.member] = list_time(move)
                self.set_maintenance(move.zone)
            self.drain_state = self.drain_state.with_prepare_state(order.moves, PrepareState.DONE)
        return decision

    def record_and_crash(self):
        """The daemon stores its decision, and dies before it acts on it."""
        self.read()
        self.drain_state = decide(self.snapshot(), now=self.now)[KEY].drain_state
        assert self.drain_state.moves

    def freed_within(self, seconds):
        """The disks that have been let go by then, at a pass every 5 s."""
        for _ in range(seconds // 5):
            self.now += 4
            if freed := self.step().drain_state.freed:
                return {disk.member for disk in freed}
        return set()

    def evicted_within(self, steps):
        for _ in range(steps):
            if evicted := self.step().evict:
                return {move.member for move in evicted}
        return set()

    @property
    def removals(self):
        return list(self.spec.get("processGroupsToRemove", ()))

    def _set_removals(self, keep, drop):
        self.spec["processGroupsToRemove"] = exclusion.removal_list(self.cluster, keep, drop)

    def _adopt(self, group, zone):
        self.add_node(f"node-{group}", zone)
        self.add_pod(group, f"node-{group}", count=len(self.processes(group)))
        self.entries[group]["faultDomain"] = zone


def under_maintenance(*groups):
    """A world in which these groups have just been evicted, and their stopped processes."""
    world = World.settled(storage=Storage.NETWORK)
    world.drain(*groups)
    assert world.evicted_within(2) == set(groups)
    stopped = {group: world.take_down(group) for group in groups}
    world.step()
    return world, stopped


def excluding(group):
    """A world in which the operator has just marked this group, at our request."""
    world = World.settled()
    world.drain(group)
    world.step()
    assert world.removals == [group]
    world.mark(group)
    world.step()
    return world
