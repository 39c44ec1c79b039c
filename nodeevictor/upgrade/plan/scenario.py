"""Turns the cluster, and what the user says of an upgrade, into the input of a forecast."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from nodeevictor.cluster.node_claims import NODE_POOL_LABEL
from nodeevictor.cluster.scheduling import PodToSchedule
from nodeevictor.cluster.signals import describe, destroying_hints, read_signals
from nodeevictor.cluster.storage import is_pinned, lasting_affinities
from nodeevictor.kube.objects import Pod
from nodeevictor.model import names
from nodeevictor.model.drainers import UNKNOWN, Drainer
from nodeevictor.model.holds import Phase
from nodeevictor.model.schema import nearest
from nodeevictor.model.selectors import Selector
from nodeevictor.model.snapshot import Node, Storage
from nodeevictor.upgrade.contents import Contents
from nodeevictor.upgrade.errors import UnknownNameError
from nodeevictor.upgrade.forecast.database import Subject
from nodeevictor.upgrade.forecast.rates import rates_of
from nodeevictor.upgrade.forecast.run import Upgrade
from nodeevictor.upgrade.published import PublishedPolicy, PublishedState

KARPENTER = "karpenter"  # its row in the table of drainers
# These take a node away whether or not another has come.
_NO_SUCCESSOR = ("node-termination-handler", "aks-auto-drain")
_MARKS_ALL_FIRST = ("eks",)


@dataclass(frozen=True, kw_only=True)
class Scenario:
    """An upgrade as the user describes it: which nodes go, who drains them, and how."""

    nodes: Sequence[str]
    evacuation: bool = False
    together: bool = False
    drainer: str | None = None
    reboots: bool = False
    surge: bool | None = None
    deadline: float | None = None  # seconds for each node
    speed: float | None = None  # bytes a second
    recovery: float | None = None
    to: Selector | None = None  # the only nodes on which members may land

    @property
    def is_one_by_one(self) -> bool:
        """Whether each node is drained only after the one before it has been released."""
        return not (self.evacuation or self.together)


def drainer_of(published: PublishedState, scenario: Scenario, name: str) -> Drainer:
    """Return the drainer that would drain the node. Raises `UnknownNameError` for a wrong name.

    The scenario's drainer comes first, then one that is about to destroy the node or has marked
    it, then the node's platform.
    """
    table = published.drainers
    if scenario.drainer:
        if scenario.drainer not in table:
            hint = nearest(scenario.drainer, list(table))
            raise UnknownNameError(f"there is no drainer {scenario.drainer}; the nearest is {hint}")
        return table[scenario.drainer]
    if scenario.reboots or scenario.evacuation:
        return table[UNKNOWN]
    signals = read_signals(published.nodes[name], table)
    is_karpenters = NODE_POOL_LABEL in published.nodes[name].metadata.labels
    at_work = (*destroying_hints(signals, table), *signals.marks)
    found = (*at_work, *([KARPENTER] if is_karpenters else ()), *signals.platforms)
    return next((table[row] for row in found if row != UNKNOWN), table[UNKNOWN])


def drainers_of(published: PublishedState, scenario: Scenario) -> set[str]:
    """Return the names of the drainers that would drain the upgrade's nodes."""
    return {drainer_of(published, scenario, name).name for name in scenario.nodes}


def picks_its_own_order(published: PublishedState, scenario: Scenario) -> bool:
    """Return whether the nodes go one by one, in an order that the user does not choose."""
    is_several = scenario.is_one_by_one and len(scenario.nodes) > 1
    return is_several and drainers_of(published, scenario) != {UNKNOWN}


def marks_all_first(published: PublishedState, scenario: Scenario, name: str) -> bool:
    """Return whether the node's drainer marks every node of an upgrade before it drains one."""
    return drainer_of(published, scenario, name).name in _MARKS_ALL_FIRST


def returns(published: PublishedState, scenario: Scenario, name: str) -> bool:
    """Return whether the node comes back with its disks, whether or not the daemon can tell."""
    return _node_of(published, scenario, name, hears_drainer=True).annotations.reboots


def _node_of(
    published: PublishedState, scenario: Scenario, name: str, *, hears_drainer: bool
) -> Node:
    """Return the node as the planner would see it once its drainer has asked for an eviction.

    Only the webhook hears who asks. Without it, the daemon knows a drainer only by its mark.
    """
    node, table = published.nodes[name], published.drainers
    signals = read_signals(node, table)
    if name not in scenario.nodes or scenario.evacuation:
        return describe(node, signals, table, marked_since=None)
    annotations = signals.annotations
    if scenario.reboots:
        annotations = replace(annotations, reboots=True, replaced=False)
    row = drainer_of(published, scenario, name)
    # Without the mark of an autoscaler, the planner would not take its request for a drain.
    is_marked = row.scales_down if hears_drainer else bool(row.marks)
    marks = (*signals.marks, row.name) if is_marked else signals.marks
    asked = replace(
        signals, cordoned=True, marked_by_condition=False, annotations=annotations, marks=marks
    )
    requesters = [row.name] if hears_drainer else []
    return describe(node, asked, table, marked_since=None, requesters=requesters)


def is_replaced_first(published: PublishedState, scenario: Scenario, name: str) -> bool:
    """Return whether a new node would be added in this node's place before its drain."""
    if scenario.evacuation or scenario.surge is not None:
        return bool(scenario.surge)
    # A platform brings its new nodes before it asks for an old one, so no more are on their way.
    is_held = published.is_marked(name) or published.open_drain(name) is not None
    return not is_held and _gets_a_successor(published, scenario, name)


def _gets_a_successor(published: PublishedState, scenario: Scenario, name: str) -> bool:
    """Return whether a new node takes this node's place, before or after its drain."""
    if scenario.surge is not None:
        return True
    row = drainer_of(published, scenario, name)
    return row.node == "Destroyed" and not row.scales_down and row.name not in _NO_SUCCESSOR


def is_lost(published: PublishedState, scenario: Scenario, name: str) -> bool:
    """Return whether the upgrade takes the node away, and puts none in its place."""
    if name not in scenario.nodes:
        return published.is_marked(name) or is_outside(published, scenario, name)
    if scenario.evacuation:
        return not scenario.surge
    is_made_up_for = returns(published, scenario, name) or _gets_a_successor(
        published, scenario, name
    )
    return not is_made_up_for


def is_outside(published: PublishedState, scenario: Scenario, name: str) -> bool:
    """Return whether the upgrade has a destination, and this node is not in it."""
    return bool(scenario.to and not scenario.to.matches(published.nodes[name].metadata.labels))


def reuses_room(published: PublishedState, scenario: Scenario) -> bool:
    """Return whether each node is replaced before the next goes, so that one spare serves all."""
    return scenario.is_one_by_one and all(
        _gets_a_successor(published, scenario, name) for name in scenario.nodes
    )


def searches_for_room(
    published: PublishedState, scenario: Scenario, contents: Contents
) -> Iterator[tuple[list[PodToSchedule], set[str]]]:
    """Yield each batch of pods that must find room together, with the nodes closed to them.

    Pods that a volume ties to a zone come first, so that no pod with a choice takes their place.
    """
    by_node: dict[str, list[PodToSchedule]] = {}
    for pod in sorted(contents.pods, key=lambda p: (p.metadata.namespace, p.metadata.name)):
        guards = (policy for policy in published.policies if policy.guards(pod))
        if not pod.is_finished and any(not _is_replaced(policy, pod) for policy in guards):
            to_schedule = PodToSchedule(pod, contents.volumes_of(pod), contents.catalog)
            by_node.setdefault(pod.spec.node_name, []).append(to_schedule)
    needy = [_needing_room(published, scenario, name, some) for name, some in by_node.items()]
    is_reused, marked = (
        reuses_room(published, scenario),
        {
            n
            for n in published.nodes
            if published.is_marked(n) or is_outside(published, scenario, n)
        },
    )
    batches = needy if is_reused else [[each for some in needy for each in some]]
    for batch in filter(None, batches):
        closed, name = marked.union(scenario.nodes), batch[0].pod.spec.node_name
        if is_reused and not marks_all_first(published, scenario, name):
            closed = marked | {name}  # a pod may pass through a node whose turn is yet to come
        yield sorted(batch, key=lambda each: not _is_tied(each)), closed
    # A node returns only once its last member has left, which may wait for the first to be back.
    for name, some in by_node.items():
        crowded = [each for each in some if _shares_its_node(published, each.pod)]
        if crowded and not scenario.evacuation and returns(published, scenario, name):
            yield crowded, marked | {name}


def worst_placements(
    published: PublishedState, scenario: Scenario, batch: Sequence[PodToSchedule], closed: set[str]
) -> Iterator[tuple[list[PodToSchedule], list[PodToSchedule], set[str]]]:
    """Yield, for each zone, the pods that may come to it, those tied to it, and the closed nodes.

    The scheduler places one pod at a time, so a pod that could go anywhere may take the only place
    of a pod whose volume is in that zone.
    """
    free = [each for each in batch if not _is_tied(each)]
    zones = {n: node.metadata.labels.get(names.ZONE_LABEL) for n, node in published.nodes.items()}
    by_zone: dict[str | None, list[PodToSchedule]] = {}
    for each in filter(_is_tied, batch if free else ()):
        if not _can_await_a_successor(published, scenario, each.pod):
            by_zone.setdefault(zones[each.pod.spec.node_name], []).append(each)
    for zone, tied in by_zone.items():
        yield free, tied, closed | {name for name in zones if zones[name] != zone}


def _is_tied(to_schedule: PodToSchedule) -> bool:
    return bool(lasting_affinities(to_schedule.volumes, to_schedule.catalog))


def _shares_its_node(published: PublishedState, pod: Pod) -> bool:
    """Return whether the pod has no local disk, and its database has another member on its node."""
    for policy in published.policies:
        members = policy.summary.members if policy.summary and policy.guards(pod) else ()
        here = {each.pod: each for each in members if each.node == pod.spec.node_name}
        if len(here) > 1 and (own := here.get(pod.metadata.name)):
            return own.storage is not Storage.LOCAL
    return False


def _is_replaced(policy: PublishedPolicy, pod: Pod) -> bool:
    """Return whether an operator starts a new member in place of this pinned pod."""
    traits = policy.summary.traits if policy.summary else None
    return traits is not None and bool(traits.stranded_remedy) and is_pinned(pod)


def _needing_room(
    published: PublishedState, scenario: Scenario, name: str, pods_to_schedule: list[PodToSchedule]
) -> list[PodToSchedule]:
    """Return the pods that can count neither on the node's return nor on its replacement."""
    if not scenario.evacuation and returns(published, scenario, name):
        return []
    if not is_replaced_first(published, scenario, name):
        return pods_to_schedule
    return [each for each in pods_to_schedule if not _suits_the_successor(published, each.pod)]


def _suits_the_successor(published: PublishedState, pod: Pod) -> bool:
    """Return whether the pod selects a node that differs from its own only in name."""
    node, other = published.nodes[pod.spec.node_name], f"successor-of-{pod.spec.node_name}"
    labels = node.metadata.labels | {names.HOSTNAME_LABEL: other}
    successor = replace(node, metadata=replace(node.metadata, name=other, labels=labels))
    return pod.spec.selects(successor)


def _can_await_a_successor(published: PublishedState, scenario: Scenario, pod: Pod) -> bool:
    """Return whether a pod with nowhere to go can stay Pending until its node is done.

    The daemon evicts such a pod when a drainer asks for it, but not in an evacuation.
    """
    name = pod.spec.node_name
    drain = published.open_drain(name)
    if scenario.evacuation or (drain and drain.phase == Phase.BLOCKED.value):
        return False
    if returns(published, scenario, name):
        return True
    return _gets_a_successor(published, scenario, name) and _suits_the_successor(published, pod)


def upgrade_of(
    published: PublishedState,
    scenario: Scenario,
    policies: Sequence[PublishedPolicy],
    no_room: Mapping[tuple[str, str], str],
    pods: Sequence[Pod],
) -> Upgrade:
    """Return the input of a forecast. `no_room` says why each pod in it has nowhere to go."""
    awaiting = {
        key
        for pod in pods
        if (key := (pod.metadata.namespace, pod.metadata.name)) in no_room
        if _can_await_a_successor(published, scenario, pod)
    }
    subjects = []
    for policy in policies:
        summary, progress = policy.summary, policy.state.drain_state
        if summary and summary.traits and summary.rules:
            places = ((m.id, no_room.get((policy.namespace, m.pod))) for m in summary.members)
            subject = Subject(
                key=policy.key,
                summary=summary,
                traits=summary.traits,
                rules=summary.rules,
                drain_state=progress,
                paused=policy.annotations.paused,
                deleted=policy.source.metadata.deletion_timestamp is not None,
                rates=rates_of(summary, progress.durations, scenario.speed, scenario.recovery),
                no_room={member: why for member, why in places if why},
                awaiting=frozenset(
                    m.id for m in summary.members if (policy.namespace, m.pod) in awaiting
                ),
            )
            subjects.append(subject)
    named = {member.node or "" for each in subjects for member in each.summary.members}
    named |= {move.node for each in subjects for move in each.drain_state.moves}
    heard = {m.node for s in subjects if not s.rules.mark_is_request for m in s.summary.members}
    return Upgrade(
        databases=subjects,
        nodes={
            name: _node_of(published, scenario, name, hears_drainer=name in heard)
            for name in published.nodes.keys() & {*named, *scenario.nodes}
        },
        wanted=scenario.nodes,
        surging=frozenset(n for n in scenario.nodes if is_replaced_first(published, scenario, n)),
        returning=frozenset(n for n in scenario.nodes if returns(published, scenario, n)),
        evacuation=scenario.evacuation,
        paused=published.annotations.paused,
    )
