"""Kubernetes label selectors, and the selector of the pods that a policy guards."""

from collections.abc import Mapping
from typing import Protocol

from msgspec import Struct


class Requirement(Struct, frozen=True, omit_defaults=True):
    """One of a label selector's `matchExpressions`."""

    key: str
    operator: str
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        """Whether these labels meet the requirement. An unknown operator matches nothing."""
        match self.operator:
            case "In":
                return labels.get(self.key) in self.values
            case "NotIn":
                return labels.get(self.key) not in self.values
            case "Exists":
                return self.key in labels
            case "DoesNotExist":
                return self.key not in labels
        return False

    def as_query(self) -> str:
        """Return the requirement as a term of the API's `labelSelector` parameter."""
        if self.operator in ("In", "NotIn"):
            return f"{self.key} {self.operator.lower()} ({','.join(self.values)})"
        return self.key if self.operator == "Exists" else f"!{self.key}"


class Selector(Struct, frozen=True, rename="camel", omit_defaults=True):
    """A Kubernetes label selector."""

    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        """Whether these labels meet every term of the selector."""
        return all(labels.get(key) == value for key, value in self.match_labels.items()) and all(
            requirement.matches(labels) for requirement in self.match_expressions
        )

    def as_query(self) -> str:
        """Return the selector as the API's `labelSelector` parameter."""
        equalities = [f"{key}={value}" for key, value in sorted(self.match_labels.items())]
        return ",".join(equalities + [each.as_query() for each in self.match_expressions])


class _Owner(Protocol):
    @property
    def kind(self) -> str: ...
    @property
    def name(self) -> str: ...


class _Meta(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def labels(self) -> Mapping[str, str]: ...
    @property
    def controller(self) -> _Owner | None: ...


class _Pod(Protocol):
    """The part of a pod that a selector reads. This package cannot import the client's types."""

    @property
    def metadata(self) -> _Meta: ...


def workload_of(meta: _Meta) -> str:
    """Return the workload that makes a pod, as `Kind/name`, or the pod itself if none does."""
    owner = meta.controller
    if owner is None:
        return f"Pod/{meta.name}"
    suffix = f"-{meta.labels.get('pod-template-hash')}"
    if owner.kind == "ReplicaSet" and owner.name.endswith(suffix):
        return f"Deployment/{owner.name.removesuffix(suffix)}"
    return f"{owner.kind}/{owner.name}"


def is_a_jobs(meta: _Meta) -> bool:
    """Whether the pod is a Job's: a backup or a migration that borrows the labels."""
    owner = meta.controller
    return owner is not None and owner.kind == "Job"


class PodSelector(Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    """Which pods of a namespace a policy guards."""

    selector: Selector | None = None
    owner_kind: str = ""  # with an owner, the selector only claims pods that have no controller
    owner_name: str = ""
    name_prefix: str = ""  # only where every member is sure to have it
    non_members: tuple[str, ...] = ()  # workloads that only share the labels, as `Kind/name`

    def rules_out(self, pod: _Pod) -> bool:
        """Whether the pod belongs to a workload that only shares the database's labels."""
        return bool(self.non_members) and workload_of(pod.metadata) in self.non_members

    def includes(self, pod: _Pod) -> bool:
        """Whether the policy guards this pod."""
        meta = pod.metadata
        if not meta.name.startswith(self.name_prefix) or is_a_jobs(meta) or self.rules_out(pod):
            return False
        owner = meta.controller
        if owner is None or not self.owner_kind:
            return self.selector is not None and self.selector.matches(meta.labels)
        if self.owner_kind == "Deployment":
            revision = meta.labels.get("pod-template-hash")
            return (owner.kind, owner.name) == ("ReplicaSet", f"{self.owner_name}-{revision}")
        return (owner.kind, owner.name) == (self.owner_kind, self.owner_name)
