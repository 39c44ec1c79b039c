"""What a seed decides before the run: the cluster, its databases, its drainers and its faults."""

import enum
import random
from dataclasses import dataclass, replace

from nodeevictor.kube.client import Json

LARGE = 50
MOST_NODES = 200


class Volume(enum.StrEnum):
    LOCAL = "local"
    NETWORK = "network"
    EPHEMERAL = "ephemeral"
    NONE = "none"


class Kind(enum.StrEnum):
    FAULTS = "drains under faults"
    SIGNS = "signs with no drainer"
    PLAN = "a planned upgrade"
    UPGRADE = "a NodeUpgrade under faults"


class Surge(enum.StrEnum):
    """When a node that is destroyed gets its successor."""

    BEFORE = "before"
    AFTER = "after"
    NEVER = "never"


@dataclass(frozen=True, slots=True, kw_only=True)
class DatabasePlan:
    name: str  # its namespace too
    kind: str
    size: int
    volume: Volume
    copies: int  # of each shard
    copy_seconds: int
    budget: Json | None  # the limits of the user's PDB
    budget_is_owned: bool
    shares_nodes: bool
    policy: Json  # without the driver's section
    excludes: bool
    sets: int = 1  # StatefulSets. A workload policy covers several with a selector
    replaces_soon: bool = True  # its operator gives up a failed member in a minute, not in hours

    @property
    def delete_claims(self) -> bool | None:
        """None is the default, which deletes a released disk's claim once its node is gone."""
        return self.policy.get("deleteClaims")


@dataclass(frozen=True, slots=True, kw_only=True)
class DrainPlan:
    drainer: str
    nodes: int
    at_once: int
    starts_after: float
    surge: Surge = Surge.BEFORE
    then_replaces: bool = False  # its user leaves `intent` on, and later replaces the first node


@dataclass(frozen=True, slots=True, kw_only=True)
class UpgradePlan:
    platform: str  # Karpenter, Replace, Update, or none
    max_nodes: int
    has_destination: bool = False
    canary: int = 0
    soak: int = 0
    approve: bool = False
    windows: tuple[tuple[int, int], ...] = ()  # when each opens, and for how long, in seconds
    whim: str = ""  # its user will `pause` or `delete` it, or a `stranger` brings unguarded data


@dataclass(frozen=True, slots=True, kw_only=True)
class Scenario:
    seed: int
    nodes: int
    zones: int
    databases: tuple[DatabasePlan, ...]
    drains: tuple[DrainPlan, ...]
    replicas: int
    faults: int
    deadline: int  # what stands for the 15 minutes of EKS
    timer_resolutions: tuple[float, float]  # of the daemon's timers
    reports: bool  # whether NodeDrains and outlines are written
    kind: Kind = Kind.FAULTS
    given_database: str | None = None  # the first one's kind, if it was not drawn
    has_rollout: bool = False
    upgrade: UpgradePlan | None = None
    only_faults: tuple[str, ...] = ()  # narrows the draw, to look for one kind of mistake

    def __str__(self) -> str:
        head = f"{self.kind[0].upper()}{self.kind[1:]}: {self.nodes} nodes in {self.zones} zones, "
        head += f"{self.replicas} replicas of the daemon"
        lines = [
            f"{d.name}: {d.size}{f' in {d.sets} sets' * (d.sets > 1)} on {d.volume} volumes, "
            f"PDB {d.budget}, policy {d.policy}"
            for d in self.databases
        ]
        lines += [f"{d.drainer}: {d.nodes} nodes, {d.at_once} at once" for d in self.drains]
        return "\n".join([head, *lines, *([str(self.upgrade)] if self.upgrade else [])])


_KINDS = {"hook": 36, "patroni": 22, "statefulset": 26, "deployment": 11, "foundationdb": 5}
# By the seed modulo 20. These are not drawn, so that a new kind leaves other seeds as they were.
_FIRST_KINDS = {2: "ceph", 7: "opensearch"}
_DRAINERS = {
    "kubectl": 5,
    "eks": 5,
    "karpenter": 3,
    "cluster-autoscaler": 1,
    "kured": 3,
    "reboot": 1,
    "evacuate": 4,
    "descheduler": 1,
}


_SIGNS = {
    "cordon": 6,
    "mark": 2,
    "notice": 3,
    "evacuation": 4,
    "descheduler": 1,
    "descheduler under a taint": 2,
    "eviction under a taint": 3,
}
_PLANNED = {
    "kubectl": 6,
    "eks": 4,
    "karpenter": 3,
    "cluster-autoscaler": 1,
    "kured": 2,
    "reboot": 1,
    "evacuation": 3,
}
_KINDS_WITHOUT_FAULTS = {
    "hook": 20,
    "patroni": 30,
    "statefulset": 26,
    "deployment": 8,
    "opensearch": 9,
    "foundationdb": 4,
    "ceph": 3,
}
DATABASES = (*_KINDS_WITHOUT_FAULTS, "cassandra", "kafka", "cloudnativepg")
_IN_SEVERAL_SETS = {"statefulset": 0.35, "patroni": 0.1, "hook": 0.1}
_MAY_BE_SINGLE = ("patroni", "statefulset", "deployment")
_SIGN_FAULTS = ("kill", "freeze", "late_events", "lying_writes", "slow_calls", "bad_readings")
_UPGRADE_FAULTS = (
    *_SIGN_FAULTS,
    *("kill", "cut_off", "second_leader", "lost_events", "lose_node", "crash_member"),
    *("restart_pod", "pause", "revert", "force_release"),
)
# The seeds of tests/simulation, which keep the scenario that they were picked for.
PINNED = frozenset(
    (3, 65, 77, 219, 238, 246, 294, 314, 455, 541, 777, 1234, 1941, 2312, 2552, 3176, 4680, 4969)
) | {10287, 10507}


def draw(seed: int, database: str | None = None) -> Scenario:
    """Each part has random numbers of its own, so that a new part leaves the others as they are.

    `database` is the kind of the first database, if that is not to be drawn.
    """
    if seed in PINNED:
        return _with_faults(seed, database)
    if seed % 4 == 0:
        return _planned(seed, database)
    if seed % 20 in (9, 17):
        return _with_an_upgrade(seed, database)
    if seed % 20 in (10, 13, 19):
        return _with_signs(seed, database)
    scenario, rng = _with_faults(seed, database), random.Random(f"variants {seed}")
    databases = tuple(_variant(seed, rng, each) for each in scenario.databases)
    drains = tuple(
        replace(each, drainer="reboot", then_replaces=True)
        if each.drainer in ("reboot", "kured") and rng.random() < 0.35
        else each
        for each in scenario.drains
    )
    return _with_deletes(replace(scenario, databases=databases, drains=drains))


def _with_deletes(scenario: Scenario) -> Scenario:
    """No PDB sees a DELETE, and with the daemon down at rest, one ends an emptyDir's data."""
    rng = random.Random(f"deletes {scenario.seed}")
    is_gated = all(
        each.policy.get("gate") != "Budget" and each.volume is not Volume.EPHEMERAL
        for each in scenario.databases
    )
    drains = tuple(
        replace(each, drainer="kubectl --disable-eviction")
        if each.drainer == "kubectl" and is_gated and rng.random() < 0.6
        else each
        for each in scenario.drains
    )
    return replace(scenario, drains=drains, has_rollout=rng.random() < 0.3)


def _variant(seed: int, rng: random.Random, plan: DatabasePlan) -> DatabasePlan:
    if rng.random() < 0.4:
        policy = {key: value for key, value in plan.policy.items() if key != "deleteClaims"}
        plan = replace(plan, policy=policy)
    if random.Random(f"sets {seed} {plan.name}").random() < _IN_SEVERAL_SETS.get(plan.kind, 0):
        plan = replace(plan, sets=min(plan.size, 3))
    return plan


def _with_signs(seed: int, database: str | None) -> Scenario:
    rng = random.Random(f"signs {seed}")
    scenario = _tight_cluster(seed, rng, Kind.SIGNS, database, share_of_defaults=0.2)
    drains = tuple(
        DrainPlan(
            drainer=_pick(rng, _SIGNS),
            nodes=rng.choice((1, 1, 2, 3)),
            at_once=1,
            starts_after=rng.uniform(0, 8),
            surge=Surge.NEVER,
        )
        for _ in range(rng.choice((1, 1, 2)))
    )

    def eager(plan: DatabasePlan) -> DatabasePlan:
        """A policy that never acts on a sign would show little."""
        changes: Json = {"markDelay": rng.choice(("0s", "10s"))}
        changes |= {"startOnNotice": True} if rng.random() < 0.8 else {}
        return replace(plan, policy=plan.policy | changes) if plan.policy else plan

    return replace(
        scenario,
        databases=tuple(map(eager, scenario.databases)),
        drains=drains,
        faults=rng.choice((0, 0, 1, 3)),
        only_faults=_SIGN_FAULTS,
    )


def _with_an_upgrade(seed: int, database: str | None) -> Scenario:
    """Its policies let every member move, so that the upgrade must finish."""
    rng, scenario = random.Random(f"upgrade {seed}"), _with_faults(seed, database)
    platform = rng.choice(("", "", "Karpenter", "Replace", "Update"))
    windows = [(120 * n, rng.choice((30, 60))) for n in range(1, 4)]
    upgrade = UpgradePlan(
        platform=platform,
        max_nodes=rng.choice((1, 2, 2, 32)),
        has_destination=rng.random() < 0.3,
        canary=rng.choice((0, 0, 1, 1, 2)),
        soak=rng.choice((0, 30)),
        approve=rng.random() < 0.5,
        windows=(*windows, (480, 86400)) if rng.random() < 0.25 else (),
        whim=rng.choice(("", "", "", "pause", "delete", "stranger")),
    )

    def movable(plan: DatabasePlan) -> DatabasePlan:
        policy = {key: value for key, value in plan.policy.items() if key != "gate"}
        policy["deleteClaims"] = True
        if plan.kind == "statefulset" and plan.volume is not Volume.NETWORK:
            policy["strategy"] = "Rebuild"
        if plan.kind == "foundationdb" and rng.random() < 0.5:
            policy = {}
        budget = None if plan.budget == {"maxUnavailable": 0} else plan.budget
        return replace(plan, policy=policy, budget=budget, shares_nodes=False)

    return replace(
        scenario,
        kind=Kind.UPGRADE,
        nodes=min(scenario.nodes, LARGE),
        databases=tuple(map(movable, scenario.databases[:3])),
        drains=(DrainPlan(drainer="evacuate", nodes=rng.randint(2, 5), at_once=1, starts_after=0),),
        faults=rng.choice((0, 0, 2, 4, 6, 9)),
        only_faults=_UPGRADE_FAULTS,
        reports=True,
        upgrade=upgrade,
    )


def _planned(seed: int, database: str | None) -> Scenario:
    rng = random.Random(f"planned {seed}")
    scenario = _tight_cluster(seed, rng, Kind.PLAN, database, share_of_defaults=0.55)
    drainer = _pick(rng, _PLANNED)
    surges = {
        "kubectl": rng.choice(list(Surge)),
        "eks": Surge.BEFORE,
        "karpenter": Surge.BEFORE,
    }
    drain = DrainPlan(
        drainer=drainer,
        nodes=rng.choice((1, 2, 2, 3, 4)),
        at_once=10 if drainer == "evacuation" else rng.choice((1, 1, 10)),
        starts_after=0,
        surge=surges.get(drainer, Surge.NEVER),
    )
    databases = tuple(replace(each, replaces_soon=False) for each in scenario.databases)
    return replace(scenario, databases=databases, drains=(drain,), reports=True)


def _tight_cluster(
    seed: int, rng: random.Random, kind: Kind, database: str | None, share_of_defaults: float
) -> Scenario:
    """Few spare nodes and no autoscaler, so that a member may have no place to go."""
    kinds = [_pick(rng, _KINDS_WITHOUT_FAULTS) for _ in range(rng.choice((1, 1, 1, 2)))]
    kinds[0] = database or kinds[0]
    is_foundationdb = "foundationdb" in kinds
    nodes = rng.randint(7, 14) if is_foundationdb else rng.choice((3, 3, 4, 4, 5, 6, 6, 7, 9))
    zones = 3 if is_foundationdb else rng.choice((1, 2, 3, 3, 3))
    has_defaults, databases = rng.random() < share_of_defaults, []
    for number, name in enumerate(kinds):
        plan = _variant(seed, rng, _database(rng, number, nodes, zones, name))
        if name in ("patroni", "statefulset") and rng.random() < 0.25:
            policy = {key: value for key, value in plan.policy.items() if key != "strategy"}
            plan = replace(plan, volume=Volume.NETWORK, policy=policy)
        if name in _MAY_BE_SINGLE and rng.random() < 0.2:
            budget = plan.budget and dict.fromkeys(
                plan.budget, int("minAvailable" not in plan.budget)
            )
            plan = replace(plan, size=1, sets=1, copies=1, budget=budget)
        if has_defaults:
            plan = replace(plan, policy={}, excludes=plan.excludes or name == "opensearch")
        databases.append(plan)
    return Scenario(
        seed=seed,
        kind=kind,
        nodes=nodes,
        zones=zones,
        databases=tuple(databases),
        drains=(),
        replicas=rng.choice((1, 1, 1, 2)),
        faults=0,
        deadline=900,
        timer_resolutions=rng.choices(((0, 0), (0.5, 2), (1, 3)), (5, 15, 80))[0],
        reports=False,
    )


def _with_faults(seed: int, database: str | None) -> Scenario:
    rng = random.Random(f"scenario {seed}")
    given = {0: database or _FIRST_KINDS.get(seed % 20)}
    is_dear = given[0] == "ceph"  # its drains are long, so all else is small
    is_large = seed % 9 == 0 and not is_dear
    nodes = rng.randint(LARGE + 1, MOST_NODES) if is_large else _small(rng)
    zones = rng.choice((1, 2, 3, 3, 3, 3, min(nodes, 5)))
    count = rng.choices((1, 2, 3, 4, 5), (52, 32, 10, 3, 3))[0]
    if database == "foundationdb":
        nodes, zones = max(nodes, 7 + seed % 6), max(zones, 3)
    count = min(count, 2) if is_dear else count
    databases = tuple(_database(rng, n, nodes, zones, given.get(n)) for n in range(count))
    drains = tuple(
        DrainPlan(
            drainer=_pick(rng, _DRAINERS),
            nodes=rng.randint(2, 7) if is_large else rng.choice((1, 2, 2, 3)),
            at_once=rng.choice((1, 2, 10)),
            starts_after=rng.uniform(0, 8) * n,
        )
        for n in range(rng.choice((1, 1, 2)))
    )
    if is_dear:
        drains = tuple(replace(each, nodes=min(each.nodes, 3 - len(drains))) for each in drains)
    return Scenario(
        seed=seed,
        nodes=nodes,
        zones=zones,
        databases=databases,
        drains=drains,
        replicas=rng.choice((1, 1, 2)),
        faults=rng.choice((0, 2, 3, 4, 6, 6, 9, 9, 14)),
        deadline=rng.choice((20, 40)),
        timer_resolutions=rng.choices(((0, 0), (0, 3), (0.5, 2), (1, 3)), (5, 15, 15, 65))[0],
        reports=rng.random() < 0.1,
    )


def _small(rng: random.Random) -> int:
    return rng.randint(3, 9) if rng.random() < 0.8 else rng.randint(10, LARGE)


def _pick(rng: random.Random, weights: dict[str, int]) -> str:
    return rng.choices(list(weights), list(weights.values()))[0]


def _database(
    rng: random.Random, number: int, nodes: int, zones: int, given: str | None
) -> DatabasePlan:
    kind = given or _pick(rng, _KINDS)
    is_sharded = kind in ("hook", "opensearch", "cassandra", "kafka")
    if kind == "foundationdb" and (nodes < 7 or zones < 3):
        kind = "hook"
    size = min(nodes, rng.choice((3, 4, 4, 5, 6) if is_sharded else (2, 3, 3, 3, 4, 5)))
    if nodes > LARGE and number == 0 and kind not in ("patroni", "cloudnativepg"):
        size = rng.randint(size, 12)
    volume = rng.choices(list(Volume), (12, 5, 1, 0))[0]
    policy: Json = {
        "settle": rng.choice(("0s", "0s", "2s", "5s")),
        "markDelay": rng.choice(("0s", "10s", "5m", "Never")),
        "maintenanceLimit": rng.choice(("20s", "30m", "30m")),
        "deleteClaims": rng.random() < 0.6,
    }
    if kind == "foundationdb":
        size, volume = rng.randint(3, 5), rng.choice((Volume.LOCAL, Volume.NETWORK))
    elif kind == "ceph":
        size, volume = min(size, 5), Volume.NETWORK if volume is Volume.NETWORK else Volume.LOCAL
    elif kind == "deployment":
        volume = Volume.NONE
    elif (kind == "statefulset" and volume is not Volume.NETWORK and rng.random() < 0.93) or (
        kind == "opensearch" and volume is not Volume.NETWORK and rng.random() < 0.2
    ):
        policy["strategy"] = "Rebuild"
    if rng.random() < 0.1:
        policy["maxUnavailable"] = rng.choice((1, 2))
    if rng.random() < 0.1:
        policy["startOnNotice"] = True
    budget = rng.choices(
        (None, {"maxUnavailable": 1}, {"minAvailable": size - 1}, {"maxUnavailable": 2}),
        (3, 3, 3, 1),
    )[0]
    lock = _pick(rng, {"both": 76, "Budget": 10, "Leave": 8, "owned": 4, "forbids": 2})
    if lock == "Budget":
        policy["gate"] = lock
    elif lock == "Leave":
        policy["budgets"] = lock
    elif lock == "forbids":
        budget = {"maxUnavailable": 0}
    return DatabasePlan(
        name=f"{kind}{number}",
        kind=kind,
        size=size,
        volume=volume,
        copies=rng.choice((2, 2, 2, 3) if size < 4 else (2, 3)) if is_sharded else size,
        copy_seconds=rng.choice((1, 2, 4, 4, 8, 25)),
        budget=None if kind == "ceph" else budget,  # Rook has its own
        budget_is_owned=lock == "owned",
        shares_nodes=kind != "foundationdb" and rng.random() < 0.08,
        policy=policy,
        excludes=kind in ("foundationdb", "ceph")
        or (kind == "opensearch" and "strategy" not in policy)
        or (kind == "kafka" and rng.random() < 0.8)
        or (kind == "hook" and rng.random() < 0.6),
    )
