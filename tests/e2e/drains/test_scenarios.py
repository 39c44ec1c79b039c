"""The scenarios that rest most on how Kubernetes behaves, on the real control plane."""

from tests.scenarios.drainers.test_autoscaler import (
    test_it_scales_down_guarded_nodes_but_never_starts_behind_a_zero_budget,
)
from tests.scenarios.drainers.test_deadlines import (
    test_karpenters_deadline_is_its_node_claims_less_the_pods_grace,
)
from tests.scenarios.drainers.test_restarts import (
    test_kured_reboots_local_disks_under_maintenance_and_no_data_is_copied,
)
from tests.scenarios.foundationdb.test_traps import (
    test_trap_01_a_budget_of_all_but_one_stays_shut_when_the_replacement_is_ready,
    test_trap_25_the_webhook_answers_while_fdbcli_hangs,
)
from tests.scenarios.test_budgets import (
    test_a_pdb_that_keeps_being_reverted_is_left_alone,
    test_a_pod_that_comes_later_with_the_members_labels_is_not_held,
    test_an_edit_in_mid_drain_wins,
)
from tests.scenarios.test_evacuation import test_a_no_execute_taint_is_reported_and_opens_its_zone
from tests.scenarios.test_policies import (
    test_deleting_a_policy_in_mid_drain_waits_and_starts_nothing,
)
from tests.scenarios.test_zones import (
    test_a_deployment_waits_for_each_replacement,
    test_with_all_nodes_drained_at_once_zones_go_in_turn,
)

__all__ = [
    "test_a_deployment_waits_for_each_replacement",
    "test_a_no_execute_taint_is_reported_and_opens_its_zone",
    "test_a_pdb_that_keeps_being_reverted_is_left_alone",
    "test_a_pod_that_comes_later_with_the_members_labels_is_not_held",
    "test_an_edit_in_mid_drain_wins",
    "test_deleting_a_policy_in_mid_drain_waits_and_starts_nothing",
    "test_it_scales_down_guarded_nodes_but_never_starts_behind_a_zero_budget",
    "test_karpenters_deadline_is_its_node_claims_less_the_pods_grace",
    "test_kured_reboots_local_disks_under_maintenance_and_no_data_is_copied",
    "test_trap_01_a_budget_of_all_but_one_stays_shut_when_the_replacement_is_ready",
    "test_trap_25_the_webhook_answers_while_fdbcli_hangs",
    "test_with_all_nodes_drained_at_once_zones_go_in_turn",
]
