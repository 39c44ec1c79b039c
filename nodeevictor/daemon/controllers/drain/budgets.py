"""`PdbTightener`: makes a policy's PDBs refuse every drainer during a drain, and restores them."""

import contextlib
from collections.abc import Callable

from nodeevictor.cluster import pdb_forms, pdb_labels
from nodeevictor.daemon.policy.budgets import writes
from nodeevictor.daemon.policy.budgets.matching import MatchedPdb, MatchedPdbs
from nodeevictor.daemon.policy.budgets.tracker import PdbTracker
from nodeevictor.kube.client import Kube
from nodeevictor.kube.errors import ConflictError
from nodeevictor.kube.objects import Budget, BudgetSpec, Pod
from nodeevictor.kube.resources import BUDGETS
from nodeevictor.model import names
from nodeevictor.model.selectors import Selector
from nodeevictor.telemetry.events import Events, ObjectReference


class PdbTightener:
    """The writer of one policy's PDBs.

    A tight PDB allows no eviction but of a pod with our `released` label. So the members stay held
    even if the webhook is deleted. If no PDB covers them, a temporary one is created.
    """

    def __init__(
        self,
        kube: Kube,
        events: Events,
        tracker: PdbTracker,
        policy: ObjectReference,
        is_member: Callable[[Pod], bool],
    ):
        self._kube = kube
        self._events = events
        self._tracker = tracker
        self._policy = policy
        self._is_member = is_member

    def names_to_store(self, matched: MatchedPdbs, *, tight: bool) -> tuple[str, ...]:
        """Return the PDBs that we have changed or created, or that `reconcile` is about to.

        They are stored first, so that a crash cannot leave a changed PDB that nobody knows of.
        """
        intended = set(matched.changed)
        if tight:
            intended.update(pdb.name for pdb in matched.pdbs if not pdb.left_because)
            intended.update([self._tracker.temporary_name] if matched.wants_temporary else ())
        return tuple(sorted(intended))

    async def reconcile(
        self, matched: MatchedPdbs, selector: Selector | None, *, tight: bool
    ) -> None:
        """Tighten the PDBs that we may change, or restore them. `selector` selects the members."""
        tracker = self._tracker
        if matched.temporary and not (tight and matched.wants_temporary):
            preconditions = {"preconditions": {"uid": matched.temporary.metadata.uid}}
            await self._kube.delete(self._path(tracker.temporary_name), preconditions)
        for pdb in matched.pdbs:
            if await self._put_original_back(pdb.budget):
                continue
            if tight and not pdb.left_because:
                await self._tighten(pdb)
                continue
            if pdb.is_ours and await writes.restore(self._kube, self._path(pdb.name)):
                self._say(
                    "BudgetRestored", f"PDB {pdb.name} has been restored to what its owner wrote"
                )
            if tight:
                left = f"PDB {pdb.name} {pdb.left_because}"
                self._say("BudgetLeftAlone", f"{left}, so it limits nodeevictor's evictions too")
        if tight and matched.wants_temporary and selector:
            await self._keep_temporary(matched, selector)
        if not tight:
            tracker.end_drain()
        for pdb in matched.pdbs:
            chosen, members = pdb_forms.users_spec(pdb.budget).selector, len(pdb.members)
            if chosen and tracker.non_members.is_due(pdb.budget, chosen, max(pdb.size, members)):
                await tracker.covers_non_members(pdb.budget, chosen, self._is_member)
        tracker.non_members.keep_only({tracker.temporary_name, *(p.name for p in matched.pdbs)})

    async def _put_original_back(self, budget: Budget) -> bool:
        """Restore the annotation with the saved spec, if a PDB has our values and has lost it.

        A tool that copies our values can drop the annotation, or write the values after a restore.
        """
        meta, saved = budget.metadata, self._tracker.last_saved_spec(budget)
        if saved is None or names.SAVED_BUDGET in meta.annotations:
            return False
        if not pdb_forms.has_our_values(budget.spec):
            return False
        await writes.annotate(self._kube, self._path(meta.name), budget, saved)
        return True

    async def _tighten(self, pdb: MatchedPdb) -> None:
        budget, tracker = pdb.budget, self._tracker
        original = pdb_forms.users_spec(budget)
        is_done = pdb_forms.is_tight(budget) and budget.spec == pdb_forms.tightened(original)
        if is_done or original.selector is None:
            return
        if not pdb.is_ours and await tracker.covers_non_members(
            budget, original.selector, self._is_member
        ):
            return
        if await writes.tighten(self._kube, self._path(pdb.name), self._policy.name):
            tracker.record_tightening(pdb.name)
            self._say("BudgetTightened", f"PDB {pdb.name} refuses all evictions but nodeevictor's")

    async def _keep_temporary(self, matched: MatchedPdbs, selector: Selector) -> None:
        """Make our own PDB select the members, and no other pod that a label can tell from them."""
        tracker, budget, members = self._tracker, matched.temporary, matched.pods.values()
        name = tracker.temporary_name
        if budget:
            selected = tracker.selected_by(budget, budget.spec.selector, matched.pods)
            selects_all = not any(
                selector.matches(pod.metadata.labels) and names.RELEASED not in pod.metadata.labels
                for member, pod in matched.pods.items()
                if member not in selected
            )
            size = max(matched.size, len(members))
            if selects_all and not tracker.non_members.is_due(budget, selector, size):
                return
        others = await tracker.non_members.list(name, budget, selector, self._is_member)
        narrowed = pdb_labels.members_only(selector, members, others)
        if narrowed is None and not matched.is_only_lock:
            tracker.record_too_wide(selector)
            return
        spec = pdb_forms.tightened(BudgetSpec(selector=narrowed or selector))
        if budget is None:
            await self._create_temporary(spec)
        elif budget.spec != spec:
            await writes.respecify(self._kube, self._path(name), spec)

    async def _create_temporary(self, spec: BudgetSpec) -> None:
        policy, name = self._policy, self._tracker.temporary_name
        owner = {
            "apiVersion": names.API_VERSION,
            "kind": policy.kind,
            "name": policy.name,
            "uid": policy.uid,
        }
        metadata = {
            "name": name,
            "labels": {names.TEMPORARY_BUDGET: "true"},
            "ownerReferences": [owner],
        }
        body = {"metadata": metadata, "spec": writes.spec_as_json(spec)}
        with contextlib.suppress(ConflictError):  # it exists, and our cache has yet to show it
            await self._kube.create(BUDGETS.path(policy.namespace), body)
            self._say("BudgetTightened", f"PDB {name} exists for this drain")

    def _path(self, name: str) -> str:
        return BUDGETS.path(self._policy.namespace, name)

    def _say(self, reason: str, message: str) -> None:
        self._events.emit(reason, message, self._policy)
