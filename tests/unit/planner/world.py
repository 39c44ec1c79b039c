"""A small world for the planner: nodes, databases that know the truth, and a virtual clock."""

import itertools
from dataclasses import dataclass, field

from nodeevictor.drivers.common.procedures import Restart
from nodeevictor.model.annotations import Annotations
from nodeevictor.model.drain_state import DrainState, PrepareState, Strategy
from nodeevictor.model.holds import Hold, Reason, Transfer
from nodeevictor.model.observation import (
    Health,
    MemberStatus,
    MoveStatus,
    Observation,
    Traits,
    for_every_strategy,
    unreadable,
)
from nodeevictor.model.snapshot import (
    Database,
    HealthySince,
    Member,
    Node,
    OtherPods,
    Request,
    Rules,
    Snapshot,
    Storage,
)
from nodeevictor.planner import health_tracking as steadiness
from nodeevictor.planner.decide import decide

_uids = (f"uid-{n}" for n in itertools.count())


def traits(*strategies, sees_data=True, own_zones=False):
    return Traits(
        strategies=frozenset({Strategy.MAINTENANCE, *strategies}),
        sees_data=sees_data,
        own_zones=own_zones,
        settle=0,
        drain_interval=1,
        rest_interval=1000,
        max_reading_age=5,
        read_timeout=5,
    )


REBUILDS = traits(Strategy.REBUILD)
BLIND = traits(Strategy.REBUILD, sees_data=False)
EXCLUDES = traits(Strategy.EXCLUSION, own_zones=True)


@dataclass
class Machine:
    zone: str
    marked_since: float | None = None
    request: Request | None = None
    scaling_down: bool = False
    annotations: Annotations = field(default_factory=Annotations)
    other_pods: OtherPods | None = field(default_factory=OtherPods)
    extras: dict = field(default_factory=dict)  # further fields of its `Node`


@dataclass
class Replica:
    node: str | None  # of its pod, or of its local disk
    zone: str | None
    uid: str = field(default_factory=lambda: next(_uids))
    running: bool = True
    up: bool = True
    terminating: bool = False
    has_data: bool = True
    excluded: bool = False
    scaled_down: bool = False
    restart: Request | None = None
    data_bytes: int | None = None
    storage: Storage | None = None  # if it is not its store's
    extras: dict = field(default_factory=dict)  # further fields of its `Member`


@dataclass(frozen=True, kw_only=True)
class StoreRules:
    """A store's constraint and its procedure."""

    members: dict
    maintained: frozenset
    excluded: frozenset
    empty: frozenset = frozenset()
    veto: Hold | None
    transfer: Transfer
    irreversible: bool

    def check(self, leaving, absent):
        return self.veto

    def needs_prepare(self, order):
        return any(self._is_unset(move) for move in order.moves)

    def status(self, move, successors):
        return MoveStatus(
            self._unprepared(move)
            if move.is_active
            else Restart(self.members).awaited_return(move),
            lapsed=move.prepare_state is PrepareState.DONE and move.member not in self.maintained,
            irreversible=self.irreversible and move.member in self.excluded,
            undo_on_return=self.undoes_on_return(move),
        )

    def undoes_on_return(self, move):
        return False

    def _unprepared(self, move):
        if move.strategy is Strategy.EXCLUSION and move.member in self.members:
            if (
                self.members[move.member].health is not Health.DRAINED
                and move.member not in self.empty
            ):
                return Hold(Reason.REPLICATING, "copying", transfer=self.transfer)
        elif self._is_unset(move):
            return Hold(Reason.ENTERING_MAINTENANCE, "entering")
        return None

    def _is_unset(self, move):
        if move.strategy is Strategy.MAINTENANCE:
            return move.member not in self.maintained
        return move.strategy is Strategy.EXCLUSION and move.member not in self.excluded


@dataclass
class Store:
    replicas: dict
    storage: Storage
    traits: Traits
    rules: Rules
    size: int
    drain_state: DrainState = field(default_factory=DrainState)
    observation: Observation | None = None
    healthy_since: HealthySince = field(default_factory=HealthySince)
    disrupted_at: float = 0
    maintained: set = field(default_factory=set)
    readable: bool = True
    unnamed_missing: int = 0
    veto: Hold | None = None
    degraded: Hold | None = None
    shares: str = ""
    transfer: Transfer = field(default_factory=lambda: Transfer(1, 2))
    irreversible: bool = True
    emptied_votes: bool = False  # an emptied member stays up, as in OpenSearch
    excluded_is_down: bool = False  # as FoundationDB's driver reports it
    extras: dict = field(default_factory=dict)  # further fields of its `Database`

    def read(self, now):
        def member_status(replica):
            drained = replica.excluded and not replica.has_data
            drained &= not (self.emptied_votes and replica.up)
            is_emptying = self.excluded_is_down and replica.excluded and replica.up and not drained
            is_up = replica.up and not is_emptying
            health = Health.DRAINED if drained else Health.UP if is_up else Health.DOWN
            return MemberStatus(
                health=health,
                pod_uid=replica.uid,
                zone=replica.zone,
                detail="is down",
                data_bytes=replica.data_bytes,
                is_emptying=is_emptying,
            )

        rules = StoreRules(
            members={
                name: member_status(each)
                for name, each in self.replicas.items()
                if not each.scaled_down
            },
            maintained=frozenset(self.maintained),
            excluded=frozenset(name for name, each in self.replicas.items() if each.excluded),
            empty=frozenset(
                n for n, each in self.replicas.items() if each.excluded and not each.has_data
            ),
            veto=self.veto,
            transfer=self.transfer,
            irreversible=self.irreversible,
        )
        self.observation = Observation(
            taken_at=now,
            constraints=(rules,),
            procedures=for_every_strategy(rules),
            members=rules.members,
            size=self.size,
            unnamed_missing=self.unnamed_missing,
            degraded=self.degraded,
            database=self.shares,
        )
        if not self.readable:
            self.observation = unreadable(now, "no answer")
        self.healthy_since = steadiness.observe(self.healthy_since, self.observation, self.traits)

    def view(self, key):
        members = {
            name: Member(
                id=name,
                pod=name,
                pod_uid=each.uid,
                scheduled=each.running,
                ready=each.up,
                terminating=each.terminating,
                node=each.node,
                zone=each.zone,
                storage=self.storage if each.storage is None else each.storage,
                loses_data_with_pod=self.storage is Storage.EPHEMERAL,
                restart=each.restart,
                scaled_down=each.scaled_down,
                **each.extras,
            )
            for name, each in self.replicas.items()
        }
        return Database(
            key=key,
            traits=self.traits,
            rules=self.rules,
            members=members,
            drain_state=self.drain_state,
            observation=self.observation,
            healthy_since=self.healthy_since,
            disrupted_at=self.disrupted_at,
            **self.extras,
        )


class World:
    """A node's name starts with its zone. Members are named after their database and a number."""

    def __init__(self):
        self.now = 10_000.0
        self.nodes, self.stores = {}, {}
        self.evicted = []
        self.last_request_at = None
        self.paused = False
        self.max_copying_nodes = None
        self.plan = {}

    def add(self, key, nodes, storage=Storage.NETWORK, traits=REBUILDS, **rules):
        for node in nodes.split():
            self.nodes.setdefault(node, Machine(node[0]))
        replicas = {f"{key}-{n}": Replica(node, node[0]) for n, node in enumerate(nodes.split())}
        self.stores[key] = Store(replicas, storage, traits, Rules(**rules), len(replicas))
        return self.stores[key]

    def replica(self, name):
        return self.stores[name.partition("-")[0]].replicas[name]

    def mark(self, *nodes):
        for node in nodes:
            self.nodes[node].marked_since = self.nodes[node].marked_since or self.now

    def drain(self, *nodes):
        self.mark(*nodes)
        for node in nodes:
            before = self.nodes[node].request
            self.nodes[node].request = Request(before.first_at if before else self.now, self.now)
            self.last_request_at = self.now

    def evacuate(self, *nodes):
        self.mark(*nodes)
        for node in nodes:
            self.nodes[node].annotations = Annotations(evacuate=True)
            self.nodes[node].extras["voluntary"] = True

    def uncordon(self, node):
        self.nodes[node].marked_since = self.nodes[node].request = None

    def snapshot(self):
        nodes = {
            name: Node(
                name=name,
                uid=name,
                marked_since=each.marked_since,
                request=each.request,
                scaling_down=each.scaling_down,
                annotations=each.annotations,
                other_pods=each.other_pods,
                **{"takes_pods": not (each.marked_since or each.extras)} | each.extras,
            )
            for name, each in self.nodes.items()
        }
        return Snapshot(
            nodes=nodes,
            databases=tuple(store.view(key) for key, store in self.stores.items()),
            last_request_at=self.last_request_at,
            paused=self.paused,
            max_copying_nodes=self.max_copying_nodes,
        )

    def step(self, times=1, *, seconds=1, read=True, crash=None):
        """One pass of the daemon. `crash(key)` may end it "before" or "after" it stores."""
        for _ in range(times):
            self.now += seconds
            for store in self.stores.values() if read else ():
                store.read(self.now)
            self.plan = decide(self.snapshot(), now=self.now)
            for key, decision in self.plan.items():
                stop = crash(key) if crash else None
                if stop != "before":
                    self.stores[key].drain_state = decision.drain_state
                if stop is None:
                    self._act(self.stores[key], decision)

    def run(self):
        """Enough passes for everything that needs no outside event."""
        self.step(5)

    def reason(self, member):
        member_decision = self.member_decision(member)
        return member_decision.hold.reason if member_decision else None

    def member_decision(self, member):
        member_decisions = self.plan[member.partition("-")[0]].member_decisions
        found = [each for each in member_decisions if each.member == member]
        return min(found, key=lambda each: each.precedence, default=None)

    def stop_pod(self, name):
        """The pod goes, and its successor is Pending."""
        replica, store = self.replica(name), self.stores[name.partition("-")[0]]
        if replica.excluded and not replica.has_data:
            del store.replicas[name]
            return
        replica.uid, replica.restart = next(_uids), None
        replica.running = replica.up = replica.terminating = False
        if store.storage is not Storage.LOCAL:
            replica.node = None
            replica.zone = replica.zone if store.traits.own_zones else None
        replica.has_data &= store.storage is not Storage.EPHEMERAL

    def start_pod(self, name, node, *, up=True):
        self.nodes.setdefault(node, Machine(node[0]))
        replica = self.replica(name)
        replica.node, replica.zone, replica.running, replica.up = node, node[0], True, up
        replica.has_data |= up

    def is_freed(self, name):
        return any(
            disk.member == name for disk in self.stores[name.partition("-")[0]].drain_state.freed
        )

    def _act(self, store, decision):
        for move in decision.evict:
            replica = store.replicas[move.member]
            assert replica.uid == move.pod_uid
            replica.terminating, replica.up = True, False
            self.evicted.append(move.member)
        if decision.finish:
            store.maintained -= {move.member for move in decision.finish.moves}
            store.drain_state = store.drain_state.with_prepare_state(
                decision.finish.moves, PrepareState.CLEARED
            )
        if decision.prepare:
            for move in decision.prepare.moves:
                assert move.prepare_state is not PrepareState.NONE, (
                    "set in the database before it was recorded"
                )
                if move.strategy is Strategy.MAINTENANCE:
                    store.maintained.add(move.member)
                elif move.strategy is Strategy.EXCLUSION and move.member in store.replicas:
                    store.replicas[move.member].excluded = True
            store.drain_state = store.drain_state.with_prepare_state(
                decision.prepare.moves, PrepareState.DONE
            )
        if decision.evict or decision.finish or decision.prepare:
            store.disrupted_at = self.now
