"""Runs the forecast, and judges it: whether the upgrade finishes, and whether each node fits."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from nodeevictor.model import names
from nodeevictor.model.annotations import read_annotations
from nodeevictor.model.holds import Phase
from nodeevictor.model.units import (
    counted,
    format_duration,
    format_instant,
    format_names,
    parse_duration,
)
from nodeevictor.upgrade.forecast.run import Forecast, Release, Step, Upgrade, forecast
from nodeevictor.upgrade.plan import findings
from nodeevictor.upgrade.plan.capacity import spare_capacity
from nodeevictor.upgrade.plan.findings import Evidence
from nodeevictor.upgrade.plan.result import Blocker, NodeFit, Outcome, RateUsed, Result, ZoneStep
from nodeevictor.upgrade.plan.sampling import Sample, take_sample
from nodeevictor.upgrade.plan.scenario import (
    KARPENTER,
    Scenario,
    drainer_of,
    drainers_of,
    marks_all_first,
    picks_its_own_order,
    upgrade_of,
)
from nodeevictor.upgrade.published import PublishedState
from nodeevictor.upgrade.trust import daemon_problem
from nodeevictor.upgrade.unguarded import UnguardedClaim


def why_no_plan(
    published: PublishedState, nodes: Sequence[str], unguarded: Sequence[UnguardedClaim]
) -> str:
    """Return why the daemon would guard nothing, as a clause, or "" if it would guard.

    The clause goes on to name each of the `unguarded` claims that may be on these nodes.
    """
    at_stake = (claim.description for claim in unguarded if any(map(claim.may_be_on, nodes)))
    return "; ".join([daemon_problem(published), *at_stake])


def cannot_tell(published: PublishedState, scenario: Scenario, problem: str) -> Result:
    """Return the result for an upgrade that cannot be judged because of `problem`."""
    summary, method = f"Cannot tell: {problem}", _method(published, scenario)
    return Result(outcome=Outcome.UNKNOWN, summary=summary, method=method, unknowns=[problem])


def assess(evidence: Evidence) -> Result:
    """Return how the upgrade would go, from a forecast and from what a forecast cannot show."""
    published, scenario = evidence.published, evidence.scenario
    upgrade = upgrade_of(
        published, scenario, evidence.movers, evidence.no_room, evidence.contents.pods
    )
    sample = take_sample(evidence, upgrade)

    def foresee(order: Sequence[str], *, one_by_one: bool) -> Forecast:
        chosen = sample.of(replace(upgrade, wanted=order))
        return sample.extended(forecast(chosen, now=published.now, one_by_one=one_by_one))

    run = foresee(scenario.nodes, one_by_one=scenario.is_one_by_one)
    runs = [run]
    if picks_its_own_order(published, scenario):  # then the first node may have to wait too
        runs.append(foresee(scenario.nodes[::-1], one_by_one=True))
    stalls = [member_decision for each in runs for member_decision in each.causes]
    if stalls and scenario.is_one_by_one:  # what would stop the nodes that it never got to
        later = foresee(scenario.nodes, one_by_one=False).causes
        stalls += [
            member_decision
            for member_decision in later
            if member_decision.hold.reason.phase is Phase.BLOCKED
        ]
    blockers = findings.blockers(evidence, stalls)
    unknowns = findings.unknowns(evidence, upgrade, run)
    if not blockers:
        unknowns += _refused_at_the_start(evidence, upgrade)
        unknowns += _races_with_the_drainer(evidence, upgrade, sample)
    # A sample shows how long each node is held only if none has to queue behind those left out.
    has_queue = bool(sample.stand_ins) and not (
        scenario.is_one_by_one and _clocks_start_anew(evidence)
    )
    nodes = _fit(evidence, runs, blockers, is_sure=not (unknowns or has_queue))
    is_timed = run.is_timed and not (blockers or unknowns)
    seconds = round(run.seconds * _scale(evidence, sample), 1) if is_timed else None
    outcome, summary = _conclude(nodes, blockers, unknowns, seconds, has_steps=bool(run.steps))
    read = [p.summary.read_at for p in evidence.policies if p.summary and p.summary.read_at]
    return Result(
        outcome=outcome,
        summary=summary,
        method=_method(published, scenario),
        seconds=seconds,
        read_at=format_instant(min(read)) if read else None,
        steps=[_zone_step(step) for step in run.steps],
        nodes=nodes,
        rates=_rates(upgrade, run),
        spare_capacity=spare_capacity(evidence, upgrade, stalls, blockers),
        blockers=blockers,
        unknowns=unknowns,
        irreversible=findings.irreversible(evidence, upgrade),
        notes=[*_sampling_note(scenario, sample), *findings.notes(evidence, upgrade)],
    )


def _refused_at_the_start(evidence: Evidence, upgrade: Upgrade) -> list[str]:
    """Return a clause if AKS would find a PDB that `gate: Budget` keeps tight at rest."""
    gated = [each.key for each in upgrade.databases if each.rules.mark_is_request]
    if not gated or "aks" not in drainers_of(evidence.published, evidence.scenario):
        return []
    return [
        f"{format_names(gated)}: AKS refuses to start an upgrade while a PDB allows nothing, as "
        "under gate: Budget. Use gate: Webhook"
    ]


def _races_with_the_drainer(evidence: Evidence, upgrade: Upgrade, sample: Sample) -> list[str]:
    """Return a clause if the upgrade stalls in some of the orders that its drainer may pick.

    Under `gate: Budget` every mark counts as a request. So where all the nodes are marked first,
    the daemon follows an order of its own, and a member may stay down on a node that has to wait.
    """
    published, scenario = evidence.published, evidence.scenario
    gated = [each.key for each in upgrade.databases if each.rules.mark_is_request]
    if not (gated and picks_its_own_order(published, scenario)):
        return []
    if not any(marks_all_first(published, scenario, name) for name in scenario.nodes):
        return []
    for order in (scenario.nodes, scenario.nodes[::-1]):
        marked = sample.of(replace(upgrade, wanted=order, marks_all_first=True))
        if forecast(marked, now=published.now, one_by_one=True).stalls:
            drainer = format_names(drainers_of(published, scenario))
            return [
                f"{format_names(gated)}: {drainer} marks every node first, and under gate: Budget "
                "the daemon cannot see which one is being drained. It stalls if they pick "
                "different nodes. Evacuate the nodes first, or use gate: Webhook"
            ]
    return []


def _clocks_start_anew(evidence: Evidence) -> bool:
    """Return whether every node's deadline counts from its own turn, and not from now."""
    nodes = (evidence.published.nodes[name] for name in evidence.scenario.nodes)
    is_dated = any(read_annotations(node.metadata.annotations).deadline for node in nodes)
    return not (is_dated or any(limit.is_running for limit in evidence.limits.values()))


def _scale(evidence: Evidence, sample: Sample) -> float:
    """Return how many members move for each one that was in the forecast's sample."""
    places = [member.node for _, member in evidence.members()]
    return len(places) / max(1, sum(node not in sample.stand_ins for node in places)) or 1


def _sampling_note(scenario: Scenario, sample: Sample) -> list[str]:
    if not sample.stand_ins:
        return []
    chosen = counted(len(scenario.nodes) - len(sample.stand_ins), "node")
    return [
        f"The steps are those of {chosen}, the fullest of each kind. The others are taken to go "
        "alike, so the total time is on the long side"
    ]


def _method(published: PublishedState, scenario: Scenario) -> str:
    nodes = counted(len(scenario.nodes), "node")
    if scenario.evacuation:
        return f"Evacuating {nodes}"
    how = ", one at a time" if scenario.is_one_by_one else ", all at once"
    if picks_its_own_order(published, scenario):
        how += ", in any order"
    who = format_names(drainers_of(published, scenario))
    verb = "Rebooting" if scenario.reboots else "Draining"
    return f"{verb} {nodes} with {who}{how if len(scenario.nodes) > 1 else ''}"


def _zone_step(step: Step) -> ZoneStep:
    is_known = step.is_timed and step.end is not None
    return ZoneStep(
        policy=step.database,
        zone=step.zone,
        strategies=step.strategies,
        nodes=step.nodes,
        members=sorted(step.moves),
        bytes=step.data_bytes,
        seconds=round((step.end or 0) - step.start, 1) if is_known else None,
        under_way=step.is_under_way,
    )


def _rates(upgrade: Upgrade, run: Forecast) -> list[RateUsed]:
    known = {subject.key: subject.rates for subject in upgrade.databases}
    untimed = {(step.database, each) for step in run.steps for each in step.untimed}
    found = []
    for key, strategy in dict.fromkeys((s.database, e) for s in run.steps for e in s.strategies):
        rate = None if (key, strategy) in untimed else known[key][strategy]
        used = RateUsed(
            policy=key,
            strategy=strategy,
            bytes_per_second=rate.bytes_per_second if rate else None,
            source=rate.source if rate else None,
        )
        found.append(used)
    return found


def _deadline(evidence: Evidence, name: str, release: Release | None) -> tuple[float, str] | None:
    """Return the seconds that the node has once its drain starts, and the limit's source."""
    asked_at = release.asked_at if release else 0
    found = [_stated_deadline(evidence, name, asked_at)]
    if limit := evidence.limits.get(name):
        found.append((max(0, limit.seconds - asked_at * limit.is_running), KARPENTER))
    return min(filter(None, found), default=None)


def _stated_deadline(evidence: Evidence, name: str, asked_at: float) -> tuple[float, str] | None:
    published, scenario = evidence.published, evidence.scenario
    if scenario.deadline is not None:
        return scenario.deadline, "--deadline"
    if scenario.evacuation:
        return None
    if at := read_annotations(published.nodes[name].metadata.annotations).deadline:
        return max(0, at - published.now - asked_at), names.DEADLINE
    row = drainer_of(published, scenario, name)
    return (parse_duration(row.deadline), row.name) if row.deadline else None


def _fit(
    evidence: Evidence, runs: Sequence[Forecast], blockers: Sequence[Blocker], *, is_sure: bool
) -> list[NodeFit]:
    """Return, for each node, how long it would be held and whether that fits its deadline."""
    run, wanted = runs[0], evidence.scenario.nodes
    counts = Counter(member.node for _, member in evidence.members())
    stalled = {member_decision.node for member_decision in run.stalls}.union(
        *(each.nodes for each in blockers)
    )
    is_sure = is_sure and all(each.nodes for each in blockers)
    found = []
    for name in dict.fromkeys([*(n for n in run.releases if n in wanted), *wanted]):
        releases = [each.releases[name] for each in runs if name in each.releases]
        least = max((each.released_at - each.asked_at for each in releases), default=0)
        is_known = is_sure and name in run.releases and name not in stalled
        is_known = is_known and all(each.is_timed for each in releases)
        limit, source = _deadline(evidence, name, run.releases.get(name)) or (None, None)
        fits = None
        if limit is not None and (name in stalled or least > limit or is_known):
            fits = name not in stalled and round(least, 1) <= limit
        fit = NodeFit(
            name=name,
            members=counts[name],
            seconds=round(least, 1) if is_known else None,
            deadline_seconds=limit,
            deadline_source=source,
            fits=fits,
            stalls=name in stalled,
        )
        found.append(fit)
    return found


def _conclude(
    nodes: Sequence[NodeFit],
    blockers: Sequence[Blocker],
    unknowns: Sequence[str],
    seconds: float | None,
    *,
    has_steps: bool,
) -> tuple[Outcome, str]:
    limited = [node for node in nodes if node.deadline_seconds is not None]
    if blockers:
        reasons = format_names({blocker.reason for blocker in blockers})
        return Outcome.STALLS, f"It would stall: {reasons}"
    if unknowns:
        return Outcome.UNKNOWN, "Cannot tell whether it would finish"
    if late := [node.name for node in limited if node.fits is False]:
        return Outcome.LATE, f"{format_names(late)} would miss the deadline"
    if any(node.fits is None for node in limited):
        return Outcome.UNKNOWN, "Nothing blocks it, but with no rate there is no telling if it fits"
    if not has_steps:
        return Outcome.FINISHES, "No guarded member has to move"
    if seconds is None:
        return Outcome.FINISHES, "It would finish. How long it takes is not known yet"
    fits = ", and every node fits its deadline" if limited else ""
    return Outcome.FINISHES, f"It would finish in about {format_duration(max(1, seconds))}{fits}"
