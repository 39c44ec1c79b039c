"""A PDB's own spec, its tightened spec, and the annotation from which it is restored. Pure."""

import math

import msgspec
from msgspec.structs import replace

from nodeevictor.kube.objects import Budget, BudgetSpec
from nodeevictor.model import names
from nodeevictor.model.drain_state import Stored
from nodeevictor.model.selectors import Requirement, Selector

FORMAT_VERSION = 2
FIELDS = dict(zip(BudgetSpec.__struct_fields__, BudgetSpec.__struct_encode_fields__, strict=True))
_OUT_OF_REACH = 2**31 - 1
# Kubernetes reads this as 0. Karpenter launches no node ahead for a pod whose PDB says 0 or "0%",
# which it takes for a pod that will never leave.
_NONE_FOR_NOW = "00%"
_NOT_RELEASED = Requirement(names.RELEASED, "DoesNotExist")


class Manager(Stored, frozen=True, kw_only=True):
    """An entry of `metadata.managedFields`."""

    manager: str
    operation: str
    api_version: str


class Saved(Stored, frozen=True, kw_only=True):
    """The annotation on a tightened PDB, which keeps the spec and field managers to restore."""

    version: int
    policy: str
    original: BudgetSpec
    owners: dict[str, tuple[Manager, ...]] = {}  # by spec field
    written: BudgetSpec | None = None  # absent in format 1

    @property
    def ours(self) -> BudgetSpec:
        """The tightened spec that the daemon wrote."""
        if self.written:
            return self.written
        spec = tightened(self.original)
        return spec if spec.max_unavailable is None else replace(spec, max_unavailable=0)


def read_saved(budget: Budget) -> Saved | str | None:
    """Return the PDB's saved spec, None if it has none, or a clause on why it is unusable."""
    text = budget.metadata.annotations.get(names.SAVED_BUDGET)
    if text is None:
        return None
    unreadable = f"has an annotation {names.SAVED_BUDGET} that cannot be read"
    try:
        saved = msgspec.json.decode(text, type=Saved)
        allowed_at_full_health(saved.original, 1)
    except (msgspec.DecodeError, RecursionError, ValueError, OverflowError):
        return unreadable
    if saved.version > FORMAT_VERSION:
        return "was tightened by a newer nodeevictor"
    return saved if saved.written or saved.version < FORMAT_VERSION else unreadable


def tightened(spec: BudgetSpec) -> BudgetSpec:
    """Return the spec that allows no eviction except of a pod that the daemon has released.

    It uses the same one of `minAvailable` and `maxUnavailable` as the original. Otherwise the
    owner's manifest could not be applied again.
    """
    selector = spec.selector or Selector()
    by_maximum = spec.max_unavailable is not None
    return BudgetSpec(
        selector=replace(selector, match_expressions=(*selector.match_expressions, _NOT_RELEASED)),
        min_available=None if by_maximum else _OUT_OF_REACH,
        max_unavailable=_NONE_FOR_NOW if by_maximum else None,
        unhealthy_pod_eviction_policy="IfHealthyBudget",
    )


def users_spec(budget: Budget) -> BudgetSpec:
    """Return the PDB's spec without the daemon's changes. A field that was edited since stays.

    Only a field's value tells whether it was edited. Its managers do not, since Argo CD and Flux
    apply the live value of a field that they ignore, and so come to own the daemon's value.
    """
    saved, spec = read_saved(budget), budget.spec
    if isinstance(saved, Saved):
        untouched = [name for name in FIELDS if getattr(spec, name) == getattr(saved.ours, name)]
        spec = replace(spec, **{name: getattr(saved.original, name) for name in untouched})
    if spec.selector and _NOT_RELEASED in spec.selector.match_expressions:
        kept = tuple(each for each in spec.selector.match_expressions if each != _NOT_RELEASED)
        spec = replace(spec, selector=replace(spec.selector, match_expressions=kept))
    return spec


def is_tight(budget: Budget) -> bool:
    """Whether the PDB still has exactly the spec that the daemon wrote."""
    saved = read_saved(budget)
    return isinstance(saved, Saved) and budget.spec == saved.ours


def has_our_values(spec: BudgetSpec) -> bool:
    """Whether the spec has a value that only the daemon writes."""
    selects_as_we_do = spec.selector and _NOT_RELEASED in spec.selector.match_expressions
    has_our_limit = spec.min_available == _OUT_OF_REACH or spec.max_unavailable == _NONE_FOR_NOW
    return bool(selects_as_we_do) or has_our_limit


def allowed_at_full_health(spec: BudgetSpec, pods: int) -> int:
    """Return how many evictions the spec allows when all of its `pods` are healthy."""

    def scaled(value: int | str) -> int:
        return value if isinstance(value, int) else math.ceil(int(value.rstrip("%")) * pods / 100)

    if spec.max_unavailable is not None:
        return scaled(spec.max_unavailable)
    if spec.min_available is not None:
        return max(0, pods - scaled(spec.min_available))
    return 0  # with neither field, Kubernetes expects no pods and allows nothing


def follows_health(budget: Budget) -> bool:
    """Whether the PDB is ECK's, which allows one pod down only while the cluster is green."""
    owner = budget.metadata.controller
    return owner is not None and owner.kind == "Elasticsearch"
