"""Gathers what the metrics say of the cluster."""

from collections.abc import Iterator

from nodeevictor.cluster.caches import annotations_of
from nodeevictor.daemon.loop import Loop
from nodeevictor.daemon.policy.guard import Guard
from nodeevictor.daemon.reporting.conditions import guarded
from nodeevictor.daemon.reporting.hold_ages import HoldAges
from nodeevictor.daemon.services import Services
from nodeevictor.model.holds import Reason
from nodeevictor.telemetry.gauges import MetricValues, PolicyFigures
from nodeevictor.telemetry.metrics import Replica


def export_figures(services: Services, loop: Loop) -> None:
    """Followers time the holds too, so that a new leader goes on with the same ages."""
    ages = HoldAges()

    def time_holds() -> None:
        member_decisions = (
            member_decision for each in loop.decisions_by_node.values() for member_decision in each
        )
        progress = {guard.key: guard.drain_state for guard in loop.guards()}
        ages.update(member_decisions, progress, services.clock())

    def figures() -> MetricValues:
        now, exists = services.clock(), services.cluster.nodes.get
        return MetricValues(
            policies=[_policy(guard, now) for guard in loop.guards()],
            decisions_by_node={
                node: [ages.with_last_transfer(each) for each in member_decisions]
                for node, member_decisions in loop.decisions_by_node.items()
                if exists(node)
            },
            holds=[hold for hold in ages.figures(now) if exists(hold.node)],
            pauses=list(_pauses(services, loop)),
        )

    loop.after_pass.append(time_holds)
    services.metrics.replica = Replica(
        is_leader=lambda: services.leadership.is_leader,
        stands_down=lambda: bool(services.leadership.standing_down),
        figures=figures,
        clock=services.clock,
    )


def _policy(guard: Guard, now: float) -> PolicyFigures:
    matched, poller = guard.matched(), guard.poller
    observation = poller.observation if poller else None
    read_at = poller.last_read_at if poller else None
    failure = observation.blocker if observation else None
    return PolicyFigures(
        policy=guard.key,
        driver=next(iter(guard.config.target), ""),
        gate=guard.config.spec.gate,
        valid=guard.problem is None,
        guarded=bool(guarded(guard, matched)[0]),
        readable=observation is not None and not (failure and failure.reason is Reason.UNREADABLE),
        open_zones=guard.open_zones(guard.drain_state),
        reading_age=None if read_at is None else now - read_at,
        spare_faults=observation.spare_faults if observation else None,
        tight_budgets=len(matched.changed),
    )


def _pauses(services: Services, loop: Loop) -> Iterator[tuple[str, str]]:
    if annotations_of(services.cluster.own_namespace).paused:
        yield "namespace", services.settings.namespace
    for guard in loop.guards():
        if annotations_of(guard.status_store.policy).paused:
            yield "policy", guard.key
    for node in sorted(services.cluster.paused):
        yield "node", node
