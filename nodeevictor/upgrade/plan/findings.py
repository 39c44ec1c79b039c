"""Finds what a forecast cannot show: gaps in the evidence, other obstacles, and assumptions."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from msgspec import UNSET, UnsetType

from nodeevictor.cluster.fit import unsuitable
from nodeevictor.cluster.tolerations import tolerated_mark
from nodeevictor.kube.objects import Budget
from nodeevictor.model import names
from nodeevictor.model.annotations import read_annotations
from nodeevictor.model.drain_state import Move, Strategy
from nodeevictor.model.holds import Phase, Reason
from nodeevictor.model.plan import MemberDecision
from nodeevictor.model.snapshot import Storage
from nodeevictor.model.summary import MemberSummary
from nodeevictor.model.units import counted, format_duration, format_names
from nodeevictor.upgrade.contents import Contents, claims_of
from nodeevictor.upgrade.forecast.run import Forecast, Upgrade
from nodeevictor.upgrade.karpenter import GracePeriods, Limit
from nodeevictor.upgrade.plan.destination import Closing
from nodeevictor.upgrade.plan.result import Advice, Blocker
from nodeevictor.upgrade.plan.scenario import (
    KARPENTER,
    Scenario,
    drainer_of,
    is_lost,
    picks_its_own_order,
    returns,
)
from nodeevictor.upgrade.published import PublishedPolicy, PublishedState
from nodeevictor.upgrade.trust import blind_spot, is_tied_to
from nodeevictor.upgrade.unguarded import UnguardedClaim

_NEVER_EVICTED = ("DaemonSet", "Node")


@dataclass(frozen=True)
class Evidence:
    """Everything that is known of the cluster and of the upgrade when a plan is judged."""

    published: PublishedState
    scenario: Scenario
    contents: Contents
    budgets: Sequence[Budget]
    no_room: Mapping[tuple[str, str], str]
    unguarded: Sequence[UnguardedClaim] = ()
    grace_periods: GracePeriods = field(default_factory=GracePeriods)
    contested: Sequence[str] = ()  # pods whose only room the scheduler may give to another pod
    closing: Closing = field(default_factory=Closing)

    @cached_property
    def policies(self) -> list[PublishedPolicy]:
        """The policies that have something on the nodes, or could have for all that is known."""
        near, now = self.contents.namespaces(), self.published.now
        return [
            policy
            for policy in self.published.policies
            if is_tied_to(policy, self.scenario.nodes)
            or any(self.contents.guarded_by(policy))
            or (blind_spot(policy, now) and (self.scenario.evacuation or policy.namespace in near))
            or self._may_have_missed_its_pods(policy)
        ]

    def _may_have_missed_its_pods(self, policy: PublishedPolicy) -> bool:
        """Return whether the policy has no member, beside an unguarded pod with a claim."""
        return not policy.members and any(
            pod.metadata.namespace == policy.namespace
            and claims_of(pod)
            and not any(each.guards(pod) for each in self.published.policies)
            for pod in self.contents.pods
        )

    @cached_property
    def limits(self) -> dict[str, Limit]:
        """For each node, the time after which Karpenter would delete the first guarded pod."""
        published, scenario = self.published, self.scenario
        may_drain = not (scenario.evacuation or scenario.reboots)
        may_drain = may_drain and scenario.drainer in (None, KARPENTER)
        pods = defaultdict(list)
        for pod in (pod for policy in self.policies for pod in self.contents.guarded_by(policy)):
            pods[pod.spec.node_name].append(pod)
        return {
            name: limit
            for name in dict.fromkeys(member.node or "" for _, member in self.members())
            if (limit := self.grace_periods.limit(published.nodes[name], pods[name], published.now))
            if may_drain or limit.is_running
        }

    @cached_property
    def movers(self) -> list[PublishedPolicy]:
        """The policies to forecast: `policies`, and any others that guard the same databases.

        A drain under one of those others can keep the upgrade waiting.
        """
        shared = {p.summary.database for p in self.policies if p.summary} - {""}
        siblings = (p for p in self.published.policies if p.state.drain_state.database in shared)
        return list(dict.fromkeys([*self.policies, *siblings]))

    def zone_of(self, node: str) -> str:
        """Return the node's zone label, or "" if it has none."""
        return self.published.nodes[node].metadata.labels.get(names.ZONE_LABEL, "")

    def other_nodes(self, zone: str) -> int:
        """Return how many nodes of the zone are neither in the upgrade nor being drained."""
        published = self.published
        return sum(
            name not in self.scenario.nodes
            and self.zone_of(name) == zone
            and not is_lost(published, self.scenario, name)
            for name in published.nodes
        )

    def members(self) -> Iterator[tuple[PublishedPolicy, MemberSummary]]:
        """Yield each member on the upgrade's nodes, with its policy."""
        for policy in self.policies:
            for node in self.scenario.nodes:
                yield from ((policy, member) for member in policy.members_on(node))


def blockers(evidence: Evidence, stalls: Sequence[MemberDecision]) -> list[Blocker]:
    """Return what would stop the upgrade, or let it lose data. `stalls` are the forecast's."""
    found: dict[tuple[str | None, str], Blocker] = {}

    def add(
        policy: str | None,
        reason: str,
        message: str,
        *nodes: str,
        advice: Advice | UnsetType = UNSET,
    ) -> None:
        blocker = Blocker(reason=reason, message=message, policy=policy, advice=advice)
        known = found.setdefault((policy, reason if policy else message), blocker).nodes
        known += [node for node in dict.fromkeys(nodes) if node not in known]

    for policy in evidence.policies:
        guarded = policy.conditions.get("Guarded")
        if policy.summary and (invalid := policy.summary.invalid):
            add(policy.key, invalid.reason, invalid.hold.message)
        elif guarded and guarded.status == "False" and not evidence.scenario.evacuation:
            message = f"a drain would not be held: {guarded.message}."
            add(policy.key, "NotGuarded", message, advice=Advice.CHECK_THE_GUARD)
    for policy, reason, message, node in _ways_past_the_guard(evidence):
        add(policy.key, reason, message, node)
    for node, limit in evidence.limits.items():
        if limit.seconds <= 0:
            add(None, "GracePeriodTooShort", f"{limit.shortfall}.", node)
    for claim, nodes in _doomed_claims(evidence):
        add(None, "UnguardedData", f"{claim.description}.", *nodes, advice=Advice.GUARD_THE_DATA)
    if shut_out := evidence.closing.shut_out:
        message = (
            f"{format_names(evidence.closing.nodes)} could take a member, and would be closed "
            f"while members move, so {format_names(shut_out)} could not start again meanwhile. "
            "Give the database a node selector that leaves those nodes out, or name no destination."
        )
        add(None, "DestinationShutsOut", message, *evidence.scenario.nodes)
    for member_decision in stalls:
        add(
            member_decision.database,
            member_decision.hold.reason.label,
            member_decision.hold.message,
            member_decision.node,
        )
    for key, message, nodes in _too_few_nodes(evidence):
        add(key, Reason.NO_CAPACITY.label, message, *nodes)
    for key, reason, message, node in _blocked_now(evidence):
        add(key, reason, message, node)
    for budget, node in () if evidence.scenario.evacuation else _spent_budgets(evidence):
        message = (
            f"PDB {budget}, of pods that no policy guards, allows no disruption now. "
            f"{Reason.BUDGET_FORBIDS.remedy}, or mend its pods."
        )
        add(None, Reason.BUDGET_EXHAUSTED.label, message, node)
    return list(found.values())


def _too_few_nodes(evidence: Evidence) -> Iterator[tuple[str, str, list[str]]]:
    """Yield each policy whose database would be left with fewer nodes than it needs zones.

    Its driver judges each node alone, and would count the same spare node for all of them.
    """
    published, scenario = evidence.published, evidence.scenario
    for policy in evidence.policies:
        needed = policy.summary.nodes_needed if policy.summary else 0
        used = {member.node or "" for member in policy.members} if needed else set()
        lost = [n for n in scenario.nodes if n in used and is_lost(published, scenario, n)]
        if not lost:
            continue
        pods = list(evidence.contents.guarded_by(policy))
        left = sum(
            name in used or any(not unsuitable(pod, node, ()) for pod in pods)
            for name, node in published.nodes.items()
            if not is_lost(published, scenario, name)
        )
        if left < needed:
            message = (
                f"each node is a zone of the database, which needs {needed}, and {left} would be "
                f"left. Add {counted(needed - left, 'node')} that can take its pods."
            )
            yield policy.key, message, lost


def unknowns(evidence: Evidence, upgrade: Upgrade, run: Forecast) -> list[str]:
    """Return a clause for each gap in the evidence that keeps the forecast from being trusted."""
    found = []
    published, scenario = evidence.published, evidence.scenario
    drainers = {
        drainer_of(published, scenario, member.node or "").name for _, member in evidence.members()
    }
    if KARPENTER in drainers and evidence.grace_periods.unread_claims:
        found.append(evidence.grace_periods.unread_claims)
    if evidence.contested:
        found.append(
            f"the only room for {format_names(evidence.contested)} may go to another pod that "
            "moves, as the scheduler picks. Add a node in the zone of each one's volume"
        )
    for policy in evidence.policies:
        summary = policy.summary
        if summary and summary.invalid:
            continue
        listed = {member.pod for member in policy.members}
        unlisted = [
            pod.metadata.name
            for pod in evidence.contents.pods
            if policy.guards(pod) and pod.metadata.name not in listed and not pod.is_finished
        ]
        guarded = policy.conditions.get("Guarded")
        begun = {move.member for move in policy.state.drain_state.moves}
        to_start = [move for move in _moves(run, policy) if move.member not in begun]
        if why := blind_spot(policy, evidence.published.now):
            found.append(f"{policy.key}: {why}")
        elif guarded and guarded.status == "Unknown" and not evidence.scenario.evacuation:
            found.append(f"{policy.key}: no probe has shown yet that its evictions reach the gate")
        elif unlisted:
            found.append(f"{policy.key}: the daemon has not seen {format_names(unlisted)} yet")
        elif summary and not summary.is_probed and any(move.strategy for move in to_start):
            found.append(
                f"{policy.key}: a move is under way, and until it ends the database cannot be "
                "asked whether it can spare the other members"
            )
        elif to_start and summary and summary.degraded and summary.degraded.may_pass:
            found.append(f"{policy.key}: {summary.degraded.cause}. Plan again once that has ended")
        elif kept_out := run.kept_out.get(policy.key):
            found.append(
                f"{policy.key}: {format_names(kept_out)} would not start again, since the policy "
                "keeps local claims. Take deleteClaims: false out of it"
            )
        elif crowded := _may_gain_votes(evidence, policy, to_start):
            found.append(
                f"{policy.key}: half of its members are on {crowded}, and they may come to hold "
                f"most of the votes as the others leave. Move one of them off {crowded} first"
            )
        elif zones := _zones_to_vanish(evidence, upgrade, to_start):
            found.append(
                f"{policy.key}: no other node is open in zone {format_names(zones)}, and its "
                "capacity was judged with these nodes still there. Add one"
            )
    return found


def irreversible(evidence: Evidence, upgrade: Upgrade) -> list[str]:
    """Return a clause for each thing that the upgrade would do and that cannot be undone.

    The clauses come from the members and not from the forecast, which stops at the first blocker.
    """
    fates: dict[tuple[str, str], list[str]] = defaultdict(list)
    for policy, member in evidence.members():
        summary, node = policy.summary, upgrade.nodes[member.node or ""]
        if not (summary and summary.traits and summary.rules) or member.scaled_down:
            continue
        wanted = summary.rules.strategy
        excludes = Strategy.EXCLUSION in summary.traits.strategies and wanted is None
        is_kept = node.annotations.reboots and not upgrade.evacuation
        dies = member.loses_data_with_pod or (member.storage is Storage.LOCAL and not is_kept)
        if node.annotations.force_release is not None:
            fate = f"forced off with no evidence, since {node.name} has {names.FORCE_RELEASE}"
        elif member.storage and (wanted is Strategy.EXCLUSION or (dies and excludes)):
            fate = "excluded, and so removed for good along with the old volumes"
        elif dies and member.claims and summary.rules.deletes_empty_claims:
            fate = "rebuilt from the other copies, once the old claims are deleted"
        elif member.loses_data_with_pod:
            fate = "rebuilt from the other copies, since the data dies with the pod"
        else:
            continue
        fates[policy.key, fate].append(member.id)
    return [f"{key}: {format_names(ids)} will be {fate}" for (key, fate), ids in fates.items()]


def notes(evidence: Evidence, upgrade: Upgrade) -> list[str]:
    """Return a clause for each warning or assumption that does not change the outcome."""
    found: list[str] = []
    if closed := evidence.closing.nodes:
        found.append(
            f"{format_names(closed)} will take no new pods while members move, since a member "
            "could land there, outside the destination"
        )
    for policy in evidence.policies:
        if not (summary := policy.summary) or not summary.rules:
            continue
        found += (f"{policy.key}: {warning}" for warning in summary.warnings)
        for hold in filter(None, (summary.blocker, summary.degraded)):
            if (left := (hold.until or 0) - evidence.published.now) > 0:
                found.append(f"{policy.key}: {hold.cause}, which ends in {format_duration(left)}")
        others = {member.node for member in summary.members} - {*evidence.scenario.nodes}
        if rivals := [name for name in others if name and evidence.published.is_marked(name)]:
            found.append(
                f"{policy.key}: its members on {format_names(rivals)} are wanted off too, and "
                "may go first"
            )
        if summary.rollout:
            found.append(f"{policy.key}: {summary.rollout} is rolling out, and may go first")
        if summary.unasked:
            smallest = counted(summary.unasked, "node")
            found.append(f"{policy.key}: its smallest {smallest} were judged only by zone")
    found += (
        f"{each.key}: no other node can take {format_names(each.awaiting)}, so each stays down "
        "until its node is back, or its node's successor is Ready"
        for each in upgrade.databases
        if each.awaiting
    )
    leaves_disks = any(
        member.storage is Storage.LOCAL
        and (upgrade.evacuation or not upgrade.nodes[member.node or ""].annotations.reboots)
        for _, member in evidence.members()
    )
    if leaves_disks:
        found.append("This assumes that new local volumes can be made, and are large enough")
    return found


def _ways_past_the_guard(evidence: Evidence) -> Iterator[tuple[PublishedPolicy, str, str, str]]:
    """Yield the policy, reason, message and node for each member that would leave unchecked.

    Such an upgrade would finish, and lose data.
    """
    published, scenario = evidence.published, evidence.scenario
    for policy, member in evidence.members():
        node = member.node or ""
        if read_annotations(published.nodes[node].metadata.annotations).force_release is not None:
            message = f"its members would go with no evidence. Remove {names.FORCE_RELEASE}."
            yield policy, Reason.FORCED.label, message, node
    for policy in () if scenario.evacuation else evidence.policies:
        for pod in filter(policy.guards, evidence.contents.pods):
            row = drainer_of(published, scenario, pod.spec.node_name)
            if row.skips_tolerating and (taint := tolerated_mark(pod.spec, row)):
                message = (
                    f"its pods tolerate {taint}, so they would come back to the node that "
                    f"{row.name} drains, and its anchor pod would hold it. Remove that toleration."
                )
                yield policy, "ToleratesDrainer", message, pod.spec.node_name


def _doomed_claims(evidence: Evidence) -> Iterator[tuple[UnguardedClaim, list[str]]]:
    """Yield each unguarded claim, with the nodes whose replacement may destroy its disk."""
    published, scenario = evidence.published, evidence.scenario
    doomed = [
        name
        for name in (scenario.nodes if evidence.unguarded else ())
        if scenario.evacuation or not returns(published, scenario, name)
    ]
    for claim in evidence.unguarded:
        if nodes := list(filter(claim.may_be_on, doomed)):
            yield claim, nodes


def _blocked_now(evidence: Evidence) -> Iterator[tuple[str, str, str, str]]:
    """Yield the policy, reason, message and node for each block of a drain now under way.

    They are read from the NodeDrains, since a policy's summary does not show them all.
    """
    published, scenario = evidence.published, evidence.scenario
    for name in () if scenario.reboots or scenario.surge else scenario.nodes:
        drain, node = published.open_drain(name), published.nodes[name]
        if drain and read_annotations(node.metadata.annotations).evacuate == scenario.evacuation:
            for each in drain.members:
                # NoRoom holds a node that is only marked, and ends once a drainer asks.
                is_lifted = each.reason == Reason.NO_ROOM.label and not scenario.evacuation
                if each.phase == Phase.BLOCKED.value and not is_lifted:
                    yield each.policy, each.reason, each.message, name


def _moves(run: Forecast, policy: PublishedPolicy) -> list[Move]:
    return [m for step in run.steps if step.database == policy.key for m in step.moves.values()]


def _may_gain_votes(evidence: Evidence, policy: PublishedPolicy, moves: Sequence[Move]) -> str:
    """Return a node whose members may hold a majority of the votes when its turn comes, or "".

    The driver judged each node by today's voters, and the database picks new ones as members leave.
    """
    summary = policy.summary
    if not (summary and summary.traits and summary.traits.moves_votes):
        return ""
    local = {member.id for member in summary.members if member.storage is Storage.LOCAL}
    together = Counter(
        m.node for m in moves if m.member in local and m.strategy is not Strategy.EXCLUSION
    )
    published, scenario = evidence.published, evidence.scenario
    is_in_order = scenario.is_one_by_one and not picks_its_own_order(published, scenario)
    for node, count in together.items():
        goes_first = all(m.node == node for m in (moves[:1] if is_in_order else moves))
        if count > 1 and 2 * count == summary.size and not goes_first:
            return node
    return ""


def _zones_to_vanish(evidence: Evidence, upgrade: Upgrade, moves: Sequence[Move]) -> set[str]:
    """Return the zones in which the upgrade would leave no node for an excluded member's data.

    A driver judges capacity by the nodes that take pods now, which still include the upgrade's.
    """
    nodes = evidence.scenario.nodes
    now_open = {name for name in nodes if not evidence.published.is_marked(name)}
    return {
        zone
        for move in moves
        if move.strategy is Strategy.EXCLUSION and move.node in nodes
        if move.node not in upgrade.surging and (zone := evidence.zone_of(move.node))
        if move.zone == zone and not evidence.other_nodes(zone)
        if any(evidence.zone_of(name) == zone for name in now_open - {move.node})
    }


def _spent_budgets(evidence: Evidence) -> Iterator[tuple[str, str]]:
    """Yield each PDB of unguarded pods that allows no disruption, with a node that it holds."""
    spent = [budget for budget in evidence.budgets if budget.status.disruptions_allowed < 1]
    for pod in evidence.contents.pods if spent else ():
        meta, owner = pod.metadata, pod.metadata.controller
        if not pod.is_ready or pod.is_terminating or (owner and owner.kind in _NEVER_EVICTED):
            continue
        if names.ANCHOR in meta.labels or any(p.guards(pod) for p in evidence.published.policies):
            continue
        for budget in spent:
            selector = budget.spec.selector
            is_near = budget.metadata.namespace == meta.namespace
            if is_near and selector and selector.matches(meta.labels):
                yield f"{meta.namespace}/{budget.metadata.name}", pod.spec.node_name
