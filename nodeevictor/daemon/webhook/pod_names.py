"""Regular expressions for the names of the pods that the webhook is called for. Pure.

An eviction shows only a pod's name. While the daemon is down, every pod that the webhook is called
for is refused, so the patterns match as few strangers as is safe.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from nodeevictor.daemon.policy.view import PolicyView
from nodeevictor.kube.objects import Pod
from nodeevictor.model.selectors import PodSelector, workload_of

_GENERATED = "[b-df-hj-np-tv-xz24-9]"  # the alphabet of Kubernetes' random suffixes and hashes
_SUFFIXES = {"StatefulSet": "[0-9]+", "Deployment": f"{_GENERATED}{{1,10}}-{_GENERATED}{{5}}"}
_LONGEST_PREFIX = 47  # Kubernetes cuts a longer one short, to fit a hash and a suffix after it
_OURS = "nodeevictor-.*"  # the names of probes


@dataclass(frozen=True, slots=True)
class PodNames:
    """The names of guarded pods, as two patterns for each namespace."""

    included: Mapping[str, str]
    excluded: Mapping[str, str]

    def as_cel(self, name: str) -> str:
        """Return a CEL test of whether the expression `name` is such a name."""

        def matches(patterns: Mapping[str, str]) -> str:
            test = f"request.namespace in m && {name}.matches(m[request.namespace])"
            return f"[{json.dumps(patterns, sort_keys=True)}].all(m, {test})"

        test = matches(self.included) if self.included else "false"
        return f"{test} && !{matches(self.excluded)}" if self.excluded else test


def pod_names(views: Iterable[PolicyView], others: Mapping[str, Sequence[Pod]]) -> PodNames:
    """Return the names that the members of these policies can have.

    `others` has, by namespace, a sample pod of each StatefulSet and Deployment. Where a policy
    selects by label, any name can be a member's but those of the workloads that it does not select.
    """
    by_namespace: dict[str, list[PolicyView]] = {}
    for view in views:
        by_namespace.setdefault(view.namespace, []).append(view)
    included = {
        namespace: any_of(pattern for view in its for pattern in _patterns(view))
        for namespace, its in by_namespace.items()
    }
    excluded = {
        namespace: any_of(strangers)
        for namespace, its in by_namespace.items()
        if (strangers := list(_strangers(its, others.get(namespace, ()))))
    }
    return PodNames(included, excluded)


def is_exact(view: PolicyView) -> bool:
    """Whether the policy's spec alone gives the form of its members' names."""
    return all(map(_suffix, view.config.fallback_selectors))


def any_of(patterns: Iterable[str]) -> str:
    """Return a pattern that matches a whole name if one of these does."""
    return f"^({'|'.join(sorted(set(patterns)))})$"


def literal(name: str) -> str:
    """Return the pattern of exactly this name. A hyphen needs no escape, and is very common."""
    return re.escape(name).replace(r"\-", "-")


def _suffix(selector: PodSelector) -> str:
    is_cut = selector.name_prefix != f"{selector.owner_name}-" or (
        selector.owner_kind == "Deployment" and len(selector.name_prefix) > _LONGEST_PREFIX
    )
    return "" if is_cut else _SUFFIXES.get(selector.owner_kind, "")


def _patterns(view: PolicyView) -> Iterator[str]:
    patterns = [
        literal(each.name_prefix) + (f"({suffix}|{_OURS})" if (suffix := _suffix(each)) else ".*")
        for each in view.config.fallback_selectors
    ] or [".*"]
    yield from patterns
    # A pod with no controller can be a member under another name.
    loose = (pod.metadata for pod in view.cached_pods.values() if not pod.metadata.controller)
    yield from (literal(m.name) for m in loose if not re.match(any_of(patterns), m.name))


def _strangers(views: Sequence[PolicyView], samples: Iterable[Pod]) -> Iterator[str]:
    for sample in samples:
        kind, _, name = workload_of(sample.metadata).partition("/")
        suffix = _suffix(PodSelector(owner_kind=kind, owner_name=name, name_prefix=f"{name}-"))
        if not suffix or any(
            view.selects(sample) or view.config.presumes(sample) for view in views
        ):
            continue
        pattern = f"{literal(name)}-{suffix}"
        known = (n for v in views for n in (*v.cached_pods, *(m.pod for m in v.members.values())))
        if not any(view.not_synced for view in views) and not any(
            re.fullmatch(pattern, each) for each in known
        ):
            yield pattern
