"""How a driver declares the RBAC permissions that it needs in a policy's namespace."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

# A policy's spec, or a driver's section of it, as the API server has it. It may be invalid.
RawSpec = Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Rule:
    """An RBAC rule for one resource."""

    verbs: tuple[str, ...]
    resource: str  # with its subresource, if any
    group: str = ""
    name: str = ""  # of the one object that is needed, so that a Role for that object is enough

    def allows(self, verb: str, resource: str, group: str) -> bool:
        """Whether this rule, in a role, grants the verb on the resource."""
        return verb in self.verbs and (resource, group) == (self.resource, self.group)


GET_SECRETS = Rule(("get",), "secrets")
EXEC = Rule(("get", "create"), "pods/exec")
LIST_STATEFUL_SETS = Rule(("list",), "statefulsets", "apps")
LIST_DEPLOYMENTS = Rule(("list",), "deployments", "apps")


@dataclass(frozen=True, slots=True, kw_only=True)
class Permissions:
    """A driver's own ClusterRole, and the permissions that are checked for each of its policies.

    Each permission that is checked must be in that role or in nodeevictor-guard.
    """

    role: tuple[Rule, ...] = ()  # empty if nodeevictor-guard is enough
    role_needed_where: str = ""  # ends the role's comment, "Grant this too where ..."
    to_read: Callable[[RawSpec], Iterable[Rule]]  # takes the driver's section
    to_act: Callable[[RawSpec], Iterable[Rule]] = lambda _: ()  # takes the whole spec
    operator_deletes_claims: bool = False  # so by default the daemon needs no right to delete them


def stateful_sets_and_secret(role_needed_where: str) -> Permissions:
    """Return the permissions of a driver that calls labelled pods, with an optional `secret`."""

    def to_read(section: RawSpec) -> Iterator[Rule]:
        if section:
            yield LIST_STATEFUL_SETS
            if secret := section.get("secret"):
                yield Rule(("get",), "secrets", name=secret)

    return Permissions(role=(GET_SECRETS,), role_needed_where=role_needed_where, to_read=to_read)
