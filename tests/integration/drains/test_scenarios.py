"""One scenario of each mechanism, with the real kubectl, scheduler, PDBs and RBAC."""

from tests.scenarios.test_budgets import (
    test_the_budget_gate_holds_with_no_webhook_and_takes_a_mark_for_a_request,
)
from tests.scenarios.test_evacuation import (
    test_an_evacuation_checks_for_room_and_then_empties_zone_by_zone,
)
from tests.scenarios.test_webhook import (
    test_a_moved_pod_is_not_evicted_twice_and_is_held_on_its_new_node,
)
from tests.scenarios.test_zones import test_a_drain_that_starts_with_its_cordon_evicts_nothing_early

__all__ = [
    "test_a_drain_that_starts_with_its_cordon_evicts_nothing_early",
    "test_a_moved_pod_is_not_evicted_twice_and_is_held_on_its_new_node",
    "test_an_evacuation_checks_for_room_and_then_empties_zone_by_zone",
    "test_the_budget_gate_holds_with_no_webhook_and_takes_a_mark_for_a_request",
]
