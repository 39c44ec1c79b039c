"""Turns a policy's spec into a driver and rules, or says why it cannot."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from nodeevictor.api.policy import PolicySpec
from nodeevictor.drivers.common.contract import Driver, DriverContext
from nodeevictor.drivers.registry import DRIVERS
from nodeevictor.kube.objects import Pod
from nodeevictor.model.drain_state import Strategy
from nodeevictor.model.observation import Traits
from nodeevictor.model.schema import problems
from nodeevictor.model.selectors import PodSelector
from nodeevictor.model.snapshot import Rules
from nodeevictor.model.units import parse_duration


@dataclass(frozen=True, slots=True)
class Problem:
    """A reason for which a policy cannot be acted on, as its `Valid` condition shows it."""

    reason: str
    cause: str


@dataclass(frozen=True, slots=True)
class PolicyConfig:
    """A policy's parsed spec, with the driver that it names.

    An invalid spec still gets the safest configuration that can be made of it.
    """

    spec: PolicySpec
    target: Mapping[str, Any] = field(default_factory=dict)  # {driver field: its section}
    driver: Driver | None = None
    problem: Problem | None = None

    @property
    def fallback_selectors(self) -> tuple[PodSelector, ...]:
        """The selectors that follow from the spec alone, before the database's objects are read."""
        return tuple(self.driver.fallback_selectors) if self.driver else ()

    @property
    def name_prefixes(self) -> set[str]:
        """The prefixes of the pods' names. The webhook is called only for names with one."""
        return {pod_selector.name_prefix for pod_selector in self.fallback_selectors} or {""}

    def presumes(self, pod: Pod) -> bool:
        """Return whether the spec alone suggests that the pod belongs to the database."""
        return any(pod_selector.includes(pod) for pod_selector in self.fallback_selectors)

    def selects(
        self, pod: Pod, resolved: PodSelector | None, *, has_pods: Callable[[], bool]
    ) -> bool:
        """Return whether the policy applies to a pod of its namespace.

        `resolved` is the selector from the database's own objects. Once it has matched some pod
        (`has_pods`), the guesses in the fallback selectors no longer count.
        """
        if resolved and resolved.includes(pod):
            return True
        if resolved and resolved.rules_out(pod):
            return False
        return self.presumes(pod) and not has_pods()

    def rules(self, traits: Traits, budget_allows: int | None) -> Rules:
        """Return the spec's settings for the planner, with the driver's defaults filled in."""
        spec = self.spec
        limit = spec.max_unavailable
        if limit is None and not traits.sees_data:
            limit = 1 if traits.grouped else max(1, budget_allows or 1)
        return Rules(
            strategy=None if spec.strategy == "Auto" else Strategy(spec.strategy),
            mark_delay=None if spec.mark_delay == "Never" else parse_duration(spec.mark_delay),
            mark_is_request=spec.gate == "Budget",
            max_unavailable=limit if isinstance(limit, int) else None,
            max_excluded_nodes=spec.max_excluded_nodes,
            maintenance_limit=parse_duration(spec.maintenance_limit),
            settle=traits.settle if spec.settle is None else parse_duration(spec.settle),
            first_settle=traits.first_settle if spec.settle is None else 0,
            start_on_notice=spec.start_on_notice,
            delete_claims=bool(spec.delete_claims),
            delete_released_claims=spec.delete_claims is not False and not traits.own_zones,
        )


def parse_policy(
    raw: Mapping[str, Any],
    context: DriverContext,
    *,
    last_target: Mapping[str, Any],
    mid_drain: bool,
    running: PolicyConfig | None = None,
) -> PolicyConfig:
    """Return the configuration for a spec, which has a `problem` if the spec is invalid.

    The `running` driver is kept while its section is unchanged, since it remembers earlier
    readings. `last_target` is the last usable driver section. It stays in force if the new one is
    unusable, or names another database in mid-drain.
    """

    def driver_for(target: Mapping[str, Any]) -> Driver | None:
        if running and running.target == target:
            return running.driver
        return _build_driver(target, context)

    problem = None
    try:
        spec = PolicySpec.model_validate(raw)
    except ValidationError as error:
        mistakes = (f"spec{key and '.'}{key}: {text}" for key, text in problems(error, PolicySpec))
        problem = Problem("InvalidSpec", "; ".join(mistakes))
        spec = _usable_part(raw)

    target: Mapping[str, Any] = {name: raw[name] for name in DRIVERS if name in raw}
    driver = driver_for(target)
    last_driver = driver_for(last_target) if last_target != target else None
    if last_driver and (
        driver is None
        or (mid_drain and last_driver.fallback_selectors != driver.fallback_selectors)
        or (mid_drain and last_target.keys() != target.keys())  # only its own driver ends a move
    ):
        cause = "it names another database while the last one is being drained"
        problem = problem or Problem("TargetChanged", cause)
        target, driver = last_target, last_driver

    if driver and spec.strategy != "Auto" and spec.strategy not in driver.traits.strategies:
        offered = " and ".join(sorted(driver.traits.strategies))
        cause = f"spec.strategy: {next(iter(target))} has no {spec.strategy}, only {offered}"
        problem = problem or Problem("UnsupportedStrategy", cause)
    if driver is None and problem:
        cause = f"{problem.cause}; its pods cannot be identified, so it guards none"
        return PolicyConfig(spec, problem=Problem(problem.reason, cause))
    return PolicyConfig(spec, target, driver, problem)


def _usable_part(raw: Mapping[str, Any]) -> PolicySpec:
    """Keep `gate` and `budgets`: a mistake elsewhere must not swap them for the defaults."""
    if raw.get("gate") == "Budget":
        return PolicySpec.model_construct(gate="Budget")
    return PolicySpec.model_construct(
        budgets="Leave" if raw.get("budgets") == "Leave" else "Tighten"
    )


def _build_driver(target: Mapping[str, Any], context: DriverContext) -> Driver | None:
    if len(target) != 1 or not target.keys() <= DRIVERS.keys():
        return None
    ((name, section),) = target.items()
    info = DRIVERS[name]
    try:
        return info.build(info.spec.model_validate(section), context)
    except ValidationError as error:
        mistaken = {each["loc"][:1] for each in error.errors()}
    # A mistake in a port or a limit leaves no doubt about which pods to hold.
    kept = {k: v for k, v in section.items() if (k,) not in mistaken} if all(mistaken) else section
    return _build_driver({name: kept}, context) if kept != section else None
