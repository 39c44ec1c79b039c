"""Grants that are in force once they return: the API server learns of a binding by a watch."""

from nodeevictor.cluster.permissions import Permission, missing_permissions
from nodeevictor.lab.objects import manifest

RBAC = "rbac.authorization.k8s.io"
_IN_EVERY_ROLE = Permission("list", "drainpolicies", "nodeevictor.io")


async def wait_allowed(lab, user, *rights, namespace=""):
    async def is_allowed():
        return not await missing_permissions(lab.kube, namespace, rights, user)

    await lab.until(is_allowed, f"{user} may {', '.join(map(str, rights))}")


async def bind(lab, user, role, namespace=""):
    """Gives a person a ClusterRole, in one namespace or else everywhere."""
    binding = manifest(
        f"{RBAC}/v1",
        "RoleBinding" if namespace else "ClusterRoleBinding",
        user,
        namespace,
        roleRef={"apiGroup": RBAC, "kind": "ClusterRole", "name": role},
        subjects=[{"apiGroup": RBAC, "kind": "User", "name": user}],
    )
    await lab.apply(binding)
    await wait_allowed(lab, user, _IN_EVERY_ROLE, namespace=namespace)
