"""Gathers what the metrics say of the cluster."""

from collections.abc import Iterator

from nodeevictor.cluster.caches import controls_of
from nodeevictor.daemon.loop import Loop
from nodeevictor.daemon.policy.guard import Guard
from nodeevictor.daemon.reporting.conditions import guarded
from nodeevictor.daemon.reporting.hold_ages import HoldAges
from nodeevictor.daemon.services import Services
from nodeevictor.model.holds import Reason
from nodeevictor.telemetry.gauges import Figures, PolicyFigures
from nodeevictor.telemetry.metrics import Replica


def export_figures(services: Services, loop: Loop) -> None:
    """Followers time the holds too, so that a new leader goes on with the same ages."""
    ages = HoldAges()

    def time_holds() -> None:
        verdicts = (verdict for each in loop.verdicts_by_node.values() for verdict in each)
        progress = {guard.key: guard.progress for guard in loop.guards()}
        ages.update(verdicts, progress, services.clock())

    def figures() -> Figures:
        now, exists = services.clock(), services.cluster.nodes.get
        return Figures(
            policies=[_policy(guard, now) for guard in loop.guards()],
            verdicts_by_node={
                node: [ages.with_last_transfer(each) for each in verdicts]
                for node, verdicts in loop.verdicts_by_node.items()
                if exists(node)
            },
            holds=[hold for hold in ages.figures(now) if exists(hold.node)],
            pauses=list(_pauses(services, loop)),
        )

    loop.after_pass.append(time_holds)
    services.metrics.replica = Replica(
        is_leader=lambda: services.role.is_leader,
        stands_down=lambda: bool(services.role.standing_down),
        figures=figures,
        clock=services.clock,
    )


def _policy(guard: Guard, now: float) -> PolicyFigures:
    coverage, observer = guard.coverage(), guard.observer
    reading = observer.reading if observer else None
    read_at = observer.last_read_at if observer else None
    failure = reading.failure if reading else None
    return PolicyFigures(
        policy=guard.key,
        driver=next(iter(guard.terms.target), ""),
        gate=guard.terms.spec.gate,
        valid=guard.problem is None,
        guarded=bool(guarded(guard, coverage)[0]),
        readable=reading is not None and not (failure and failure.reason is Reason.UNREADABLE),
        open_zones=guard.open_zones(guard.progress),
        reading_age=None if read_at is None else now - read_at,
        spare_faults=reading.spare_faults if reading else None,
        tight_budgets=len(coverage.changed),
    )


def _pauses(services: Services, loop: Loop) -> Iterator[tuple[str, str]]:
    if controls_of(services.cluster.own_namespace).paused:
        yield "namespace", services.settings.namespace
    for guard in loop.guards():
        if controls_of(guard.record.policy).paused:
            yield "policy", guard.key
    for node in sorted(services.cluster.paused):
        yield "node", node
