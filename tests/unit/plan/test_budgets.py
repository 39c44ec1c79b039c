"""`plan` and `doctor` on the PDBs that operators write."""

import msgspec
import pytest

from nodeevictor.cli.doctor import budgets
from nodeevictor.cli.session import Target
from nodeevictor.lab import workloads
from nodeevictor.model.drain_state import Strategy
from nodeevictor.model.snapshot import UnmanagedPdb
from nodeevictor.upgrade.plan.result import Outcome
from tests.unit.plan.fleets import fleet, members, pod, policy
from tests.unit.plan.test_assessment import NEW, OLD, plan
from tests.unit.planner.world import traits


@pytest.mark.parametrize(("allows", "stalls"), [(1, True), (2, False)])
def test_two_local_disks_on_a_node_need_a_pdb_that_allows_both(allows, stalls):
    listed = members("a1", *OLD)
    obeyed = UnmanagedPdb(
        name="es",
        members=frozenset(member.id for member in listed),
        allowed=allows,
        allows_nothing=False,
        allows_at_most=allows,
    )
    database = policy(listed, budgets=(obeyed,), traits=traits(Strategy.EXCLUSION))
    result = plan(database, nodes=["a1"])
    assert (result.outcome is Outcome.STALLS) is stalls
    assert ("BudgetForbids" in str(result)) is stalls

    made = workloads.budget("es", "ns", {"app": "db"}, minAvailable=4 - allows)
    pods = [pod(member.pod, member.node) for member in listed]
    judged = [msgspec.convert(made, budgets.JudgedBudget)]
    found = list(budgets.check(fleet([database], [*OLD, *NEW]), judged, pods, Target()))
    assert ["a drain of a1 keeps db-0, db-1" in each.message for each in found] == [True] * stalls
