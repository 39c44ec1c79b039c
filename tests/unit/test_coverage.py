"""Which PDBs the daemon takes for its own to tighten."""

import json
from pathlib import Path
from types import SimpleNamespace

import msgspec

from nodeevictor.daemon.policy.budgets.tracker import PdbTracker
from nodeevictor.kube.objects import Budget, Pod
from nodeevictor.telemetry.events import ObjectReference

TIGHT = json.loads((Path(__file__).parent / "stored" / "budget-1.json").read_text())


def test_a_pdb_over_some_members_stays_tight_while_their_pods_are_missing():
    def why_left(size):
        policy = ObjectReference("DrainPolicy", "db", "uid", "ns")
        tracker = PdbTracker(None, cluster, lambda: 0, policy)
        (pdb,) = tracker.match(pods, size, None, may_write=True).pdbs
        return pdb.left_because

    budget = msgspec.convert(TIGHT, Budget)  # minAvailable: 60% of app=db
    cluster = SimpleNamespace(budgets_in=lambda namespace: [budget])
    pods = {
        name: msgspec.convert({"metadata": {"name": name, "labels": {"app": app}}}, Pod)
        for name, app in (("storage-1", "db"), ("log-1", "other"))
    }
    assert why_left(size=4) == ""
    assert why_left(size=2) == "allows nothing even at full health"
