"""The writes that tighten and restore a PDB. Each starts from a live read, and may be repeated."""

import msgspec

from nodeevictor.cluster import pdb_forms
from nodeevictor.cluster.pdb_forms import FIELDS, Manager, Saved
from nodeevictor.kube.client import FIELD_MANAGER, Json, Kube
from nodeevictor.kube.objects import Budget, BudgetSpec
from nodeevictor.model import names


async def tighten(kube: Kube, path: str, policy: str) -> bool:
    """Save the owner's spec and tighten the PDB in one write. Return whether it was written."""
    raw = await kube.get(path, Json)
    budget = msgspec.convert(raw, Budget)
    earlier = pdb_forms.read_saved(budget)
    if isinstance(earlier, str) or (earlier and earlier.policy != policy):
        return False
    original = pdb_forms.users_spec(budget)
    written = pdb_forms.tightened(original)
    if earlier and budget.spec == written == earlier.ours:
        return False
    saved = Saved(
        version=pdb_forms.FORMAT_VERSION,
        policy=policy,
        original=original,
        owners=(earlier.owners if earlier else {}) | _other_owners(raw),
        written=written,
    )
    annotations = raw["metadata"].setdefault("annotations", {})
    annotations[names.SAVED_BUDGET] = msgspec.json.encode(saved).decode()
    await kube.replace(path, _with_spec(raw, written))
    return True


async def restore(kube: Kube, path: str) -> bool:
    """Put back the owner's spec and field ownership. Return whether the PDB had a saved spec.

    The annotation goes with the last write, so a restore that is cut short can be repeated.
    """
    raw = await kube.find(path, Json)
    if raw is None:
        return False
    budget = msgspec.convert(raw, Budget)
    saved = pdb_forms.read_saved(budget)
    if not isinstance(saved, Saved):
        return False
    spec = pdb_forms.users_spec(budget)
    if spec != budget.spec:
        raw = await kube.replace(path, _with_spec(raw, spec))
    # Changing a field makes it ours, so ownership can only be handed back in a write of its own.
    del raw["metadata"]["annotations"][names.SAVED_BUDGET]
    raw["metadata"]["managedFields"] = _handed_back(raw, saved) or [{}]  # [] would change nothing
    await kube.replace(path, raw)
    return True


async def annotate(kube: Kube, path: str, budget: Budget, saved: str) -> None:
    """Puts a saved original back on the PDB, unless it has changed since we saw it."""
    raw = await kube.get(path, Json)
    raw["metadata"]["resourceVersion"] = budget.metadata.resource_version
    raw["metadata"].setdefault("annotations", {})[names.SAVED_BUDGET] = saved
    await kube.replace(path, raw)


async def respecify(kube: Kube, path: str, spec: BudgetSpec) -> None:
    """Replace the spec of a PDB that we created."""
    await kube.replace(path, _with_spec(await kube.get(path, Json), spec))


def spec_as_json(spec: BudgetSpec) -> Json:
    """Return the JSON form of a PDB's spec, without its unset fields."""
    fields = msgspec.json.decode(msgspec.json.encode(spec), type=Json)
    return {key: value for key, value in fields.items() if value is not None}


def _with_spec(raw: Json, spec: BudgetSpec) -> Json:
    unknown = {key: value for key, value in raw["spec"].items() if key not in FIELDS.values()}
    return raw | {"spec": unknown | spec_as_json(spec)}


def _manager(entry: Json) -> Manager:
    return Manager(
        manager=entry.get("manager", ""),
        operation=entry.get("operation", ""),
        api_version=entry.get("apiVersion", ""),
    )


def _is_ours(entry: Json) -> bool:
    return (entry.get("manager"), entry.get("operation")) == (FIELD_MANAGER, "Update")


def _other_owners(raw: Json) -> dict[str, tuple[Manager, ...]]:
    entries = [each for each in raw["metadata"].get("managedFields", ()) if not _is_ours(each)]
    owners = {
        key: tuple(
            _manager(entry)
            for entry in entries
            if f"f:{key}" in entry.get("fieldsV1", {}).get("f:spec", {})
        )
        for key in FIELDS.values()
    }
    return {key: managers for key, managers in owners.items() if managers}


def _handed_back(raw: Json, saved: Saved) -> list[Json]:
    entries = [each for each in raw["metadata"].get("managedFields", ()) if not _is_ours(each)]
    taken_since = _other_owners(raw)
    for key, managers in saved.owners.items():
        if key in taken_since or key not in raw["spec"]:
            continue
        for manager in managers:
            entry = next(
                (e for e in entries if _manager(e) == manager and not e.get("subresource")), None
            )
            if entry is None:
                entry = msgspec.to_builtins(manager) | {"fieldsType": "FieldsV1"}
                entries.append(entry)
            entry.setdefault("fieldsV1", {}).setdefault("f:spec", {})[f"f:{key}"] = {}
    return entries
