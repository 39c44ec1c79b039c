"""The PDBs that Rook keeps, and its `noout`, as its `clusterdisruption` controller has them."""

from collections.abc import Mapping, Sequence

from nodeevictor.kube.client import Json
from tests.drivers.ceph.lab_model.cluster import Model, Osd
from tests.simulation import budgets
from tests.simulation.databases.base import owner_reference
from tests.simulation.journal import NOTHING_LEFT, Journal
from tests.simulation.store import Store

_MONITORS = "rook-ceph-mon-pdb"  # the one that names no owner
_PERIOD = 4
_DOUBTS_CLEAN_FOR = 15  # Rook's is a minute
_NOOUT_FOR = 40  # and 30 minutes


class RookBudgets:
    def __init__(self, store: Store, journal: Journal, namespace: str, model: Model):
        self._store = store
        self._journal = journal
        self._namespace = namespace
        self._model = model
        self._draining = ""
        self._has_noout = False
        self._since = self._troubled_at = 0
        self._applied: dict[str, Json] = {}

    def reconcile(self, osds: Sequence[Osd], down: Mapping[Osd, bool]) -> None:
        """`down` tells of each OSD with no running pod whether its node is cordoned or gone."""
        model = self._model
        if self._applied and model.now % _PERIOD:
            return
        excused = self._judge(down)
        absent = sum(not monitor.is_up for monitor in model.monitors.values())
        wanted = {_MONITORS: _budget(max(0, 1 - absent), app="rook-ceph-mon")}
        if self._draining:
            for domain in sorted(set(map(model.domain_of, osds)) - {self._draining}):
                wanted[f"rook-ceph-osd-{domain}"] = _budget(0, domain=domain)
        else:
            wanted["rook-ceph-osd"] = default = _budget(1, app="rook-ceph-osd")
            others = {"key": "osd", "operator": "NotIn", "values": excused}
            default["selector"]["matchExpressions"] = [others] if excused else []
        self._apply(wanted)
        for domain in set(map(model.domain_of, osds)):
            model.bucket_flags.pop(domain, None)
        if self._draining and self._has_noout and model.now - self._since < _NOOUT_FOR:
            model.bucket_flags[self._draining] = {"noout"}

    def _judge(self, down: Mapping[Osd, bool]) -> list[str]:
        """Picks the domain that may go down. Returns the OSDs that count for no budget."""
        model = self._model
        drained = sorted({model.domain_of(osd) for osd, cordoned in down.items() if cordoned})
        if not all(group.state == "active+clean" for group in model.known_groups):
            suspects = drained or sorted(set(map(model.domain_of, down)))
            if suspects and self._draining not in suspects:
                self._draining, self._has_noout, self._since = suspects[0], bool(drained), model.now
            self._troubled_at = model.now
            return []
        if not drained:  # so an emptied OSD on a node that is gone keeps its domain until purged
            self._draining, self._troubled_at = "", model.now
        elif model.now - self._troubled_at < _DOUBTS_CLEAN_FOR:
            return []
        return sorted(str(osd.number) for osd in down)

    def _apply(self, wanted: Mapping[str, Json]) -> None:
        for name in sorted(self._applied.keys() - wanted.keys()):
            self._store.remove(budgets.KIND, self._namespace, name)
        for name, spec in wanted.items():
            found = self._store.get(budgets.KIND, self._namespace, name)
            if found and found["metadata"].get("annotations"):
                self._journal.fail(NOTHING_LEFT, f"Rook's PDB {name} was changed")
            if name not in self._applied:
                owners = [owner_reference("CephCluster", self._namespace)] * (name != _MONITORS)
                body = {"metadata": {"name": name, "ownerReferences": owners}, "spec": spec}
                self._store.create(budgets.KIND, self._namespace, body)
            elif spec != self._applied[name]:
                self._store.patch(budgets.KIND, self._namespace, name, {"spec": spec})
        self._applied = dict(wanted)


def _budget(allowed: int, **labels: str) -> Json:
    return {"selector": {"matchLabels": labels}, "maxUnavailable": allowed}
