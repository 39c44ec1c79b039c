"""The real judgement and the real planner, over pods that the test moves by hand."""

import itertools

import msgspec

from nodeevictor.drivers.workload import objects
from nodeevictor.drivers.workload.deployment import ResolvedDeployments
from nodeevictor.drivers.workload.leader_worker_set import ResolvedLeaderWorkerSet
from nodeevictor.drivers.workload.pods import ReadinessCutoff
from nodeevictor.drivers.workload.stateful_set import ResolvedStatefulSet
from nodeevictor.kube.objects import Pod
from nodeevictor.model.drain_state import DrainState
from nodeevictor.model.snapshot import (
    Database,
    Member,
    Node,
    OtherPods,
    Request,
    Rules,
    Snapshot,
    Storage,
)
from nodeevictor.model.units import format_instant
from nodeevictor.planner.decide import decide
from tests.unit.planner.world import BLIND

BROKEN_AFTER = 120
LONG = 3600
ANTI_AFFINITY = (
    "0/2 nodes are available: 2 node(s) didn't match pod anti-affinity rules. preemption: "
    "0/2 nodes are available: 2 No preemption victims found for incoming pod."
)
RUNNING = {"started": True, "state": {"running": {}}}
CRASHED = {"started": False, "state": {"waiting": {"reason": "CrashLoopBackOff"}}}
_uids = (f"uid-{n}" for n in itertools.count())


def _workload(shape, name, spec, status, generation=1):
    manifest = {
        "metadata": {"name": name, "generation": generation},
        "spec": {"selector": {}, "template": {}, **spec},
        "status": {"observedGeneration": 1, **(status or {})},
    }
    return msgspec.convert(manifest, shape)


def stateful_set(replicas, *, minimum=None, generation=1, **spec):
    spec = {"replicas": replicas, "podManagementPolicy": "Parallel", **spec}
    workload = _workload(objects.StatefulSet, "db", spec, {"updateRevision": "new"}, generation)
    return ResolvedStatefulSet(workload, minimum)


def deployment_object(replicas, *, name="web", status=None, **spec):
    return _workload(objects.Deployment, name, {"replicas": replicas, **spec}, status)


def deployment(replicas, *, minimum=None, **options):
    return ResolvedDeployments({"": deployment_object(replicas, **options)}, {"": minimum})


def groups(replicas, size, *, minimum=None, status=None, template=None, **spec):
    template = {"size": size, "workerTemplate": {}, **(template or {})}
    spec = {"replicas": replicas, "leaderWorkerTemplate": template, **spec}
    return ResolvedLeaderWorkerSet(_workload(objects.LeaderWorkerSet, "llm", spec, status), minimum)


class DriverHarness:
    """A node's name starts with its zone. `pods` reads "db-0:a1 db-1:b1", all long Ready."""

    def __init__(self, resolved, pods, storage=Storage.NETWORK, *, max_unavailable=1, **rules):
        self.now = 1_800_000_000.0
        self.resolved, self.storage = resolved, storage
        self.rules = Rules(max_unavailable=max_unavailable, **rules)
        self.storages, self.budgets = {}, ()
        self.pods, self.nodes, self.evicted = {}, {}, []
        self.drain_state = DrainState()
        self._disks = {}
        for each in pods.split():
            self.put(*each.split(":"), age=2 * LONG)

    def put(self, name, node, *, ready=True, age=0, labels=None, annotations=None):
        """A new pod of that name. With no node, the scheduler has found none."""
        since = format_instant(self.now - age)
        condition = {"type": "Ready", "status": str(ready), "lastTransitionTime": since}
        if not node:
            condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
            condition["message"] = ANTI_AFFINITY
        self.pods[name] = {
            "metadata": {
                "name": name,
                "uid": next(_uids),
                "creationTimestamp": since,
                "labels": labels or {},
                "annotations": annotations or {},
                "ownerReferences": [{"kind": "Any", "name": "any", "controller": True}],
            },
            "spec": {"nodeName": node or ""},
            "status": {
                "phase": "Running" if node else "Pending",
                "conditions": [condition],
                "containerStatuses": [RUNNING] if node else [],
            },
        }
        if node:
            self.nodes.setdefault(node, {})
            self._disks[name] = node

    def set_ready(self, name, ready, *, since=0, crashed=False):
        status = self.pods[name]["status"]
        changed = format_instant(self.now - since)
        status["conditions"][0] |= {"status": str(ready), "lastTransitionTime": changed}
        status["containerStatuses"] = [CRASHED if crashed else RUNNING]

    def crash_loop(self, *names):
        for name in names:
            self.set_ready(name, False, since=LONG, crashed=True)

    def terminate(self, name):
        self.pods[name]["metadata"]["deletionTimestamp"] = format_instant(self.now)

    def mark(self, node, **fields):
        self.nodes.setdefault(node, {}).update(marked_since=self.now, **fields)

    def drain(self, *nodes, **fields):
        for node in nodes:
            self.mark(node, request=Request(self.now, float("inf")), **fields)

    def read(self):
        members = self.resolved.members([msgspec.convert(each, Pod) for each in self.pods.values()])
        moment = ReadinessCutoff(self.now, BROKEN_AFTER)
        return members, self.resolved.evaluate(members, self.drain_state.moves, moment).observation(
            moment.taken_at
        )

    def run(self, *, after=0):
        """Enough passes for all that needs no outside event. Evicted pods go at once.

        As in the daemon, one reading serves several passes, unless a pod is evicted.
        """
        self.now += after
        before, evidence = len(self.evicted), None
        for turn in range(6):
            self.now += 1
            evidence = evidence if evidence and turn % 3 else self.read()
            self.decision = decide(self._snapshot(*evidence), now=self.now)["db"]
            self.drain_state = self.decision.drain_state
            assert len(self.drain_state.open_zones) <= 1
            for move in self.decision.evict:
                del self.pods[move.pod]
                self.evicted.append(move.pod)
                evidence = None
        return self.evicted[before:]

    def hold(self, member):
        found = [each for each in self.decision.member_decisions if each.member == member]
        return min(found, key=lambda each: each.precedence).hold

    def reason(self, member):
        return self.hold(member).reason.label

    def _snapshot(self, members, observation):
        database = Database(
            key="db",
            traits=BLIND,
            rules=self.rules,
            members={
                name: self._member(name, expected.pod) for name, expected in members.by_id.items()
            },
            drain_state=self.drain_state,
            observation=observation,
            budgets=self.budgets,
        )
        nodes = {
            name: Node(name=name, uid=name, other_pods=OtherPods(), **fields)
            for name, fields in self.nodes.items()
        }
        return Snapshot(nodes=nodes, databases=(database,))

    def _member(self, name, pod):
        storage = self.storages.get(name, self.storage)
        running_on = pod.spec.node_name if pod else ""
        disk = self._disks.get(name) if storage is Storage.LOCAL else None
        node = running_on or (disk if disk in self.nodes else None)
        return Member(
            id=name,
            pod=name,
            pod_uid=pod.metadata.uid if pod else "",
            scheduled=bool(running_on),
            ready=bool(pod and pod.is_ready),
            terminating=bool(pod and pod.is_terminating),
            node=node,
            zone=node and node[0],
            storage=storage,
            loses_data_with_pod=storage is Storage.EPHEMERAL,
        )
