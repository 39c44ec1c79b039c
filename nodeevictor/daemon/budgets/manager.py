"""Decides, for one policy, which PDBs to tighten and which to obey, and keeps them so."""

import contextlib
import math
from collections.abc import Callable, Collection, Mapping

from nodeevictor.cluster import pdb_forms, pdb_labels
from nodeevictor.daemon.budgets import strangers, writes
from nodeevictor.daemon.budgets.matching import MatchedPdb, MatchedPdbs
from nodeevictor.daemon.services import Services
from nodeevictor.kube.errors import ConflictError
from nodeevictor.kube.objects import Budget, BudgetSpec, Pod
from nodeevictor.kube.resources import BUDGETS
from nodeevictor.model import names
from nodeevictor.model.observation import Health, Observation
from nodeevictor.model.selectors import Selector
from nodeevictor.model.snapshot import LEADER
from nodeevictor.telemetry.events import ObjectReference

__all__ = ["MatchedPdbs", "PdbManager"]

_REVERTS_TOLERATED = 3
_REVERTS_WITHIN = 600.0
_OPERATOR_CATCHES_UP = 60.0
_COVERS_OTHERS = "also covers other workloads"


class PdbManager:
    def __init__(self, services: Services, policy: ObjectReference, on_change: Callable[[], None]):
        self.temporary_name = f"nodeevictor-{policy.name}"[:253].rstrip("-.")
        self._services = services
        self._policy = policy
        self._on_change = on_change
        self._selected_from: Mapping[str, Pod] = {}
        self._selected: dict[str, tuple[Budget, frozenset[str]]] = {}
        self._strangers = strangers.Strangers(services, policy.namespace)
        self._roles: dict[str, tuple[Selector | None, str]] = {}  # as last proven, by PDB
        self._originals: dict[str, tuple[str, str]] = {}  # by PDB: its UID, and our annotation
        self._unhealthy_at = -math.inf
        # Both last for one drain.
        self._tightened_at: dict[str, list[float]] = {}
        self._too_wide: Selector | None = None  # for a temporary PDB

    def survey(
        self,
        pods: Mapping[str, Pod],
        size: int,
        selector: Selector | None,
        *,
        may_write: bool,
        kept: Collection[str] = (),
        observation: Observation | None = None,
        is_only_lock: bool = False,
    ) -> MatchedPdbs:
        """From the caches alone. `pods` are by member, and `kept` names the operator's own."""
        pdbs, temporary, neighbour = [], None, False
        for budget in self._services.cluster.budgets_in(self._policy.namespace):
            name = budget.metadata.name
            if names.ANCHOR in budget.metadata.labels and budget.metadata.controller:
                continue
            if name == self.temporary_name and _is_temporary(budget):
                temporary = budget
                continue
            spec, saved = pdb_forms.users_spec(budget), pdb_forms.read_saved(budget)
            chosen = spec.selector
            members = self._selected_by(budget, chosen, pods)
            is_ours = isinstance(saved, pdb_forms.Saved) and saved.policy == self._policy.name
            if is_ours:
                text = budget.metadata.annotations[names.SAVED_BUDGET]
                self._originals[name] = budget.metadata.uid, text
            if members or is_ours:
                covered = size if len(members) == len(pods) else len(members)
                selected = [pods[member] for member in members]
                allows, when_up = self._allowance(budget, spec, selected, covered, observation)
                role = self._leadership(name, chosen, members, pods, observation)
                why = "" if may_write else "is left alone under budgets: Leave"
                why = "is kept by the database's operator" if name in kept else why
                why = why or self._why_left(budget, chosen, is_ours, is_only_lock)
                # Of one that covers only some members, missing pods hide the true number.
                is_unsure = pdb_forms.is_tight(budget) and len(members) < len(pods) < size
                if not (why or is_unsure or pdb_forms.allowed_at_full_health(spec, covered)):
                    why = _COVERS_OTHERS if allows else "allows nothing even at full health"
                    why = "selects only the leader, which hands over" if role == LEADER else why
                pdbs.append(
                    MatchedPdb(budget, members, covered, allows, when_up, role, is_ours, why)
                )
            elif chosen and selector and selector.match_labels:
                # One that narrows our selector, say by role, may match a member at any moment.
                neighbour |= selector.match_labels.items() <= chosen.match_labels.items()
        unfit = selector is None or self._too_wide == selector
        wants_temporary = may_write and not (pdbs or neighbour or unfit)
        return MatchedPdbs(tuple(pdbs), temporary, wants_temporary, pods, size, is_only_lock)

    def intended(self, matched: MatchedPdbs, *, tight: bool) -> tuple[str, ...]:
        intended = set(matched.changed)
        if tight:
            intended.update(pdb.name for pdb in matched.pdbs if not pdb.left_because)
            intended.update([self.temporary_name] if matched.wants_temporary else ())
        return tuple(sorted(intended))

    async def reconcile(
        self,
        matched: MatchedPdbs,
        selector: Selector | None,
        is_member: Callable[[Pod], bool],
        *,
        tight: bool,
    ) -> None:
        if matched.temporary and not (tight and matched.wants_temporary):
            preconditions = {"preconditions": {"uid": matched.temporary.metadata.uid}}
            await self._services.kube.delete(self._path(self.temporary_name), preconditions)
        for pdb in matched.pdbs:
            if await self._put_original_back(pdb.budget):
                continue
            if tight and not pdb.left_because:
                await self._tighten(pdb, is_member)
                continue
            if pdb.is_ours and await writes.restore(self._services.kube, self._path(pdb.name)):
                self._say("BudgetRestored", f"PDB {pdb.name} is as its owner wrote it")
            if tight:
                self._say("BudgetLeftAlone", f"PDB {pdb.name} {pdb.left_because}, and is obeyed")
        if tight and matched.wants_temporary and selector:
            await self._keep_temporary(matched, selector, is_member)
        if not tight:
            self._tightened_at.clear()
            self._too_wide = None
        for pdb in matched.pdbs:
            chosen, members = pdb_forms.users_spec(pdb.budget).selector, len(pdb.members)
            if chosen and self._strangers.is_due(pdb.budget, chosen, max(pdb.size, members)):
                await self._list_strangers(pdb.budget, chosen, is_member)
        self._strangers.keep_only({self.temporary_name, *(each.name for each in matched.pdbs)})

    def _selected_by(
        self, budget: Budget, chosen: Selector | None, pods: Mapping[str, Pod]
    ) -> frozenset[str]:
        """Worked out once for each placing of the members, which a change of a PDB brings too."""
        if self._selected_from is not pods:
            self._selected_from, self._selected = pods, {}
        known = self._selected.get(budget.metadata.name)
        if known is None or known[0] is not budget:
            found = (n for n, pod in pods.items() if chosen and chosen.matches(pod.metadata.labels))
            known = self._selected[budget.metadata.name] = budget, frozenset(found)
        return known[1]

    def _allowance(
        self,
        budget: Budget,
        spec: BudgetSpec,
        members: Collection[Pod],
        covered: int,
        observation: Observation | None,
    ) -> tuple[int, int]:
        """What a PDB allows once all of its pods are up, and once its members are."""
        status, others = budget.status, self._strangers.under(budget.metadata.name, spec.selector)
        if others is None:
            size = covered + max(0, strangers.counted(budget) - max(covered, len(members)))
        else:
            size = covered + len(others)
        if not isinstance(spec.min_available, int):  # Kubernetes then counts by the owners' scale
            size = max(size, status.expected_pods)
        allows = pdb_forms.allowed_at_full_health(spec, size)
        if pdb_forms.follows_health(budget):
            now = self._services.clock()
            if status.current_healthy < size or not _is_healthy(observation):
                self._unhealthy_at = now
            if not allows and size > 1 and now - self._unhealthy_at < _OPERATOR_CATCHES_UP:
                return 1, 1
        allowed = status.disruptions_allowed
        down = covered - sum(pod.is_ready and not pod.is_terminating for pod in members)
        return allows, max(allowed, min(allows, allowed + down))

    def _leadership(
        self,
        name: str,
        chosen: Selector | None,
        members: frozenset[str],
        pods: Mapping[str, Pod],
        observation: Observation | None,
    ) -> str:
        """It is remembered, since the labels trail each switchover."""
        known = self._roles.get(name)
        if known and known[0] == chosen:
            return known[1]
        if len(members) == len(pods) or observation is None:
            return ""
        leaders = [
            member for member, member_status in observation.members.items() if member_status.leader
        ]
        if role := pdb_labels.role_selected(chosen, members, leaders, pods):
            self._roles[name] = chosen, role
        return role

    def _why_left(
        self, budget: Budget, chosen: Selector | None, is_ours: bool, is_only_lock: bool
    ) -> str:
        name, saved = budget.metadata.name, pdb_forms.read_saved(budget)
        if isinstance(saved, str):
            return saved
        if owner := budget.metadata.controller:
            return f"is owned by {owner.kind} {owner.name}"
        if (saved and not is_ours) or _is_temporary(budget):
            return _COVERS_OTHERS
        # The only lock is not given up for a pod that has come under it since.
        if self._strangers.under(name, chosen) and not (is_ours and is_only_lock):
            return _COVERS_OTHERS
        if len(self._recent_tightenings(name)) >= _REVERTS_TOLERATED and not pdb_forms.is_tight(
            budget
        ):
            return "keeps being reverted"
        return ""

    def _recent_tightenings(self, name: str) -> list[float]:
        since = self._services.clock() - _REVERTS_WITHIN
        return [at for at in self._tightened_at.get(name, ()) if at > since]

    async def _put_original_back(self, budget: Budget) -> bool:
        """A tool that copies our values can drop our annotation, or write them after a restore."""
        meta = budget.metadata
        uid, saved = self._originals.get(meta.name, (None, ""))
        is_bare = uid == meta.uid and names.SAVED_BUDGET not in meta.annotations
        if not (is_bare and pdb_forms.has_our_values(budget.spec)):
            return False
        await writes.annotate(self._services.kube, self._path(meta.name), budget, saved)
        return True

    async def _tighten(self, pdb: MatchedPdb, is_member: Callable[[Pod], bool]) -> None:
        original = pdb_forms.users_spec(pdb.budget)
        is_done = pdb_forms.is_tight(pdb.budget) and pdb.budget.spec == pdb_forms.tightened(
            original
        )
        if is_done or original.selector is None:
            return
        if not pdb.is_ours and await self._list_strangers(pdb.budget, original.selector, is_member):
            return
        if await writes.tighten(self._services.kube, self._path(pdb.name), self._policy.name):
            recent = self._recent_tightenings(pdb.name)
            self._tightened_at[pdb.name] = [*recent, self._services.clock()]
            self._say("BudgetTightened", f"PDB {pdb.name} allows no drainer's eviction for now")

    async def _list_strangers(
        self, budget: Budget, selector: Selector, is_member: Callable[[Pod], bool]
    ) -> bool:
        """Returns whether there are any."""
        name = budget.metadata.name
        before = self._strangers.under(name, selector)
        found = await self._strangers.list(name, budget, selector, is_member)
        if before is None or len(before) != len(found):
            self._on_change()
        return bool(found)

    async def _keep_temporary(
        self, matched: MatchedPdbs, selector: Selector, is_member: Callable[[Pod], bool]
    ) -> None:
        """It selects the members, and no other pod that a label can tell from them."""
        name, budget, members = self.temporary_name, matched.temporary, matched.pods.values()
        if budget:
            selected = self._selected_by(budget, budget.spec.selector, matched.pods)
            selects_all = not any(
                selector.matches(pod.metadata.labels) and names.RELEASED not in pod.metadata.labels
                for member, pod in matched.pods.items()
                if member not in selected
            )
            size = max(matched.size, len(members))
            if selects_all and not self._strangers.is_due(budget, selector, size):
                return
        others = await self._strangers.list(name, budget, selector, is_member)
        narrowed = pdb_labels.members_only(selector, members, others)
        if narrowed is None and not matched.is_only_lock:
            self._too_wide = selector
            self._on_change()
            return
        spec = pdb_forms.tightened(BudgetSpec(selector=narrowed or selector))
        if budget is None:
            await self._create_temporary(spec)
        elif budget.spec != spec:
            await writes.respecify(self._services.kube, self._path(name), spec)

    async def _create_temporary(self, spec: BudgetSpec) -> None:
        policy = self._policy
        owner = {
            "apiVersion": names.API_VERSION,
            "kind": policy.kind,
            "name": policy.name,
            "uid": policy.uid,
        }
        metadata = {
            "name": self.temporary_name,
            "labels": {names.TEMPORARY_BUDGET: "true"},
            "ownerReferences": [owner],
        }
        body = {"metadata": metadata, "spec": writes.spec_as_json(spec)}
        with contextlib.suppress(ConflictError):  # our cache has yet to show it
            await self._services.kube.create(BUDGETS.path(policy.namespace), body)
            self._say("BudgetTightened", f"PDB {self.temporary_name} exists for this drain")

    def _path(self, name: str) -> str:
        return BUDGETS.path(self._policy.namespace, name)

    def _say(self, reason: str, message: str) -> None:
        self._services.events.emit(reason, message, self._policy)


def _is_temporary(budget: Budget) -> bool:
    return names.TEMPORARY_BUDGET in budget.metadata.labels


def _is_healthy(observation: Observation | None) -> bool:
    """True before the first reading, which shows nothing wrong."""
    if observation is None:
        return True
    is_down = any(
        member_status.health is Health.DOWN for member_status in observation.members.values()
    )
    return not (observation.blocker or observation.degraded or is_down)
