"""Scenarios with local disks, on the real control plane."""

from tests.scenarios.test_anchors import (
    test_under_a_budget_gate_a_pdb_holds_the_anchor_and_the_report_has_the_caveats,
)
from tests.scenarios.test_local_disks import (
    storage,
    test_a_deleted_pods_disk_holds_the_drain_until_its_data_is_safe,
)

__all__ = [
    "storage",
    "test_a_deleted_pods_disk_holds_the_drain_until_its_data_is_safe",
    "test_under_a_budget_gate_a_pdb_holds_the_anchor_and_the_report_has_the_caveats",
]
