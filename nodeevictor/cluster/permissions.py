"""The RBAC permissions that a policy needs in its namespace, and how to check them."""

import asyncio
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from nodeevictor.drivers.common.info import DriverInfo
from nodeevictor.drivers.common.rbac import Rule
from nodeevictor.drivers.registry import DRIVERS
from nodeevictor.kube.client import Json, Kube
from nodeevictor.kube.resources import OWN_ACCESS_REVIEWS, Resource
from nodeevictor.model import names

GUARD_ROLE = "nodeevictor-guard"
_REVIEWS = Resource("authorization.k8s.io/v1", "subjectaccessreviews")
_ACCOUNT = "system:serviceaccount:"


@dataclass(frozen=True, slots=True)
class Permission:
    """One verb on one resource, which an access review can check."""

    verb: str
    resource: str  # with its subresource, if any
    group: str = ""
    name: str = ""  # so that a Role for that one object is enough
    role: str = GUARD_ROLE  # the ClusterRole in deploy/ that has it
    only_for: str = ""  # what is lost without it, if the policy can go on

    def __str__(self) -> str:
        return f"{self.verb} {self.resource}"


UPGRADE_PERMISSIONS = (  # in the whole cluster, and only for NodeUpgrades
    *(Permission(verb, "nodeupgrades", names.GROUP) for verb in ("get", "list", "watch", "patch")),
    Permission("update", "nodeupgrades/status", names.GROUP),
    Permission("list", "statefulsets", "apps"),
)


def needed_permissions(
    spec: Mapping[str, Any], *, observing: bool = False
) -> tuple[Permission, ...]:
    """Return the permissions that a policy needs. `spec` is as the API server has it."""
    drivers = [info for name, info in DRIVERS.items() if name in spec]
    reads = [
        permission
        for info in drivers
        for permission in _from_rules(info.permissions.to_read(spec[info.name] or {}), info)
    ]
    writes = list(_to_act(spec, drivers))
    if observing:
        writes = [
            replace(permission, only_for="guarding, once observe-only ends")
            for permission in writes
        ]
    return (*reads, *writes)


def _from_rules(rules: Iterable[Rule], info: DriverInfo) -> Iterator[Permission]:
    """Yield one permission for each verb, with the name of the ClusterRole that grants it."""
    for rule in rules:
        for verb in rule.verbs:
            is_own = any(r.allows(verb, rule.resource, rule.group) for r in info.permissions.role)
            role = info.role_name if is_own else GUARD_ROLE
            yield Permission(verb, rule.resource, rule.group, rule.name, role)


def _to_act(spec: Mapping[str, Any], drivers: Sequence[DriverInfo]) -> Iterator[Permission]:
    yield Permission("patch", "pods")
    yield Permission("create", "pods/eviction")
    if spec.get("budgets") != "Leave":
        for verb in ("create", "update", "delete"):
            yield Permission(verb, "poddisruptionbudgets", "policy")
    for info in drivers:
        yield from _from_rules(info.permissions.to_act(spec), info)
    has_operator = any(info.permissions.operator_deletes_claims for info in drivers)
    if spec.get("deleteClaims"):
        yield Permission("delete", "persistentvolumeclaims")
        yield Permission("delete", "pods")
    elif spec.get("deleteClaims") is None and not has_operator:
        purpose = "a member that has left a local disk, to start it afresh"
        yield Permission("delete", "persistentvolumeclaims", only_for=purpose)
        yield Permission("delete", "pods", only_for=purpose)


async def missing_permissions(
    kube: Kube, namespace: str, permissions: Sequence[Permission], user: str | None = None
) -> tuple[Permission, ...]:
    """Return the permissions that `user` lacks, or by default the ones that the caller lacks.

    Asking about another user needs the permission to create subjectaccessreviews.
    """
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
    answer = await kube.create(
        (_REVIEWS if user else OWN_ACCESS_REVIEWS).path(), {"spec": question}
    )
    return bool(answer["status"]["allowed"])


def _groups_of(user: str) -> list[str]:
    groups = ["system:authenticated"]
    if user.startswith(_ACCOUNT):
        groups += ["system:serviceaccounts", f"system:serviceaccounts:{user.split(':')[2]}"]
    return groups


def describe_missing(missing: Sequence[Permission], namespace: str, user: str) -> str:
    """Return a sentence that names the missing permissions and the command that grants them.

    It is empty if none is missing.
    """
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
