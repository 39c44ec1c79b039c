"""The rights that a policy needs in its namespace, and how to ask for them."""

import asyncio
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from nodeevictor.kube.client import Json, Kube
from nodeevictor.kube.resources import Resource

GUARD_ROLE = "nodeevictor-guard"
_OWN_REVIEWS = Resource("authorization.k8s.io/v1", "selfsubjectaccessreviews")
_REVIEWS = Resource("authorization.k8s.io/v1", "subjectaccessreviews")
_ACCOUNT = "system:serviceaccount:"
_FOUNDATIONDB = "apps.foundationdb.org"
_WORKLOADS = {
    "StatefulSet": ("get", "statefulsets", "apps"),
    "Deployment": ("get", "deployments", "apps"),
    "LeaderWorkerSet": ("get", "leaderworkersets", "leaderworkerset.x-k8s.io"),
    "KnativeService": ("list", "deployments", "apps"),
}


@dataclass(frozen=True, slots=True)
class Permission:
    verb: str
    resource: str  # with its subresource, if any
    group: str = ""
    name: str = ""  # so that a Role for that one object is enough
    role: str = GUARD_ROLE  # the ClusterRole in deploy/ that has it
    only_for: str = ""  # what is lost without it, if the policy can go on

    def __str__(self) -> str:
        return f"{self.verb} {self.resource}"


def needed_permissions(
    spec: Mapping[str, Any], *, observing: bool = False
) -> tuple[Permission, ...]:
    """`spec` is a policy's, as the API server has it."""
    writes = list(_to_act(spec))
    if observing:
        writes = [
            replace(permission, only_for="guarding, once observe-only ends")
            for permission in writes
        ]
    return (*_to_read(spec), *writes)


def _to_read(spec: Mapping[str, Any]) -> Iterator[Permission]:
    if (workload := spec.get("workload")) and workload.get("kind") in _WORKLOADS:
        verb, resource, group = _WORKLOADS[workload["kind"]]
        yield Permission(verb, resource, group, workload.get("name", "") if verb == "get" else "")
    if workload and workload.get("selector"):
        yield from (Permission("list", each, "apps") for each in ("statefulsets", "deployments"))
    for driver in ("patroni", "hook", "opensearch"):
        if section := spec.get(driver):
            yield Permission("list", "statefulsets", "apps")
            if secret := section.get("secret"):
                yield Permission("get", "secrets", name=secret, role=f"nodeevictor-{driver}")
    if "ceph" in spec:
        yield Permission("list", "deployments", "apps")
        yield from (Permission(v, "pods/exec", role="nodeevictor-ceph") for v in ("get", "create"))
    if "foundationdb" in spec:
        role = "nodeevictor-foundationdb"
        yield from (Permission(v, "pods/exec", role=role) for v in ("get", "create"))
        yield from (
            Permission(v, "foundationdbclusters", _FOUNDATIONDB, role=role) for v in ("get", "list")
        )


def _to_act(spec: Mapping[str, Any]) -> Iterator[Permission]:
    yield Permission("patch", "pods")
    yield Permission("create", "pods/eviction")
    if spec.get("budgets") != "Leave":
        for verb in ("create", "update", "delete"):
            yield Permission(verb, "poddisruptionbudgets", "policy")
    if "foundationdb" in spec and spec.get("strategy") != "Maintenance":
        cluster, role = spec["foundationdb"].get("cluster", ""), "nodeevictor-foundationdb"
        yield Permission("patch", "foundationdbclusters", _FOUNDATIONDB, cluster, role)
    for verb in ("create", "delete"):
        yield Permission(
            verb, "pods", only_for="anchors, which hold a local disk whose pod is gone"
        )
    if spec.get("deleteClaims"):
        yield Permission("delete", "persistentvolumeclaims")
    elif spec.get("deleteClaims") is None and not spec.keys() & {"ceph", "foundationdb"}:
        purpose = "a member that has left a local disk, to start it afresh"
        yield Permission("delete", "persistentvolumeclaims", only_for=purpose)


async def missing_permissions(
    kube: Kube, namespace: str, permissions: Sequence[Permission], user: str | None = None
) -> tuple[Permission, ...]:
    """Those that the caller lacks; or that `user` does, which takes the right to ask."""
    allowed = await asyncio.gather(
        *(_is_allowed(kube, namespace, each, user) for each in permissions)
    )
    return tuple(
        permission for permission, has in zip(permissions, allowed, strict=True) if not has
    )


async def _is_allowed(kube: Kube, namespace: str, permission: Permission, user: str | None) -> bool:
    resource, _, subresource = permission.resource.partition("/")
    question: Json = {
        "resourceAttributes": {
            "namespace": namespace,
            "verb": permission.verb,
            "group": permission.group,
            "resource": resource,
            "subresource": subresource,
            "name": permission.name,
        }
    }
    if user:
        question |= {"user": user, "groups": _groups_of(user)}
    answer = await kube.create((_REVIEWS if user else _OWN_REVIEWS).path(), {"spec": question})
    return bool(answer["status"]["allowed"])


def _groups_of(user: str) -> list[str]:
    groups = ["system:authenticated"]
    if user.startswith(_ACCOUNT):
        groups += ["system:serviceaccounts", f"system:serviceaccounts:{user.split(':')[2]}"]
    return groups


def describe_missing(missing: Sequence[Permission], namespace: str, user: str) -> str:
    """Ends in the command that grants them. Empty if none is missing."""
    if not missing:
        return ""
    whom = ["--user", user]
    if user.startswith(_ACCOUNT):
        whom = ["--serviceaccount", user.removeprefix(_ACCOUNT)]
    commands = (
        shlex.join(
            [
                "kubectl",
                "-n",
                namespace,
                "create",
                "rolebinding",
                role,
                "--clusterrole",
                role,
                *whom,
            ]
        )
        for role in dict.fromkeys(permission.role for permission in missing)
    )
    verbs: dict[str, list[str]] = {}
    for permission in missing:
        verbs.setdefault(permission.resource, []).append(permission.verb)
    named = ", ".join(f"{'/'.join(each)} {resource}" for resource, each in verbs.items())
    purposes = dict.fromkeys(permission.only_for for permission in missing)
    why = "" if "" in purposes else f", and needs that for {' and '.join(purposes)}"
    return f"nodeevictor may not {named} in {namespace}{why}; run: {' && '.join(commands)}"
