"""Every object in the cluster, for comparing before with after."""

from nodeevictor.kube.client import Json
from nodeevictor.kube.resources import Resource

# What records history, and what a CRD brings with it.
_IGNORED = {"events", "componentstatuses", "customresourcedefinitions", "apiservices"}


async def inventory(kube):
    """By path: what each object says, without its status and the server's bookkeeping."""
    groups = (await kube.get("/apis", Json))["groups"]
    found = {}
    for version in ["v1", *(group["preferredVersion"]["groupVersion"] for group in groups)]:
        served = await kube.get(f"/apis/{version}" if "/" in version else "/api/v1", Json)
        for kind in served["resources"]:
            if "list" in kind["verbs"] and kind["name"] not in _IGNORED:
                resource = Resource(version, kind["name"])
                for item in await kube.list_all(resource.path(), Json):
                    meta = item["metadata"]
                    path = resource.path(meta.get("namespace"), meta["name"])
                    if not path.startswith("/apis/coordination.k8s.io/v1/namespaces/kube-system/"):
                        found[path] = _essence(resource, item)
    return found


def _essence(resource, item):
    kept = ("labels", "annotations", "finalizers", "ownerReferences", "deletionTimestamp")
    essence = {key: value for key, value in item.items() if key not in ("metadata", "status")}
    if resource.plural == "pods":
        del essence["spec"]  # a pod that has moved has another node and token volume
    return essence | {key: item["metadata"].get(key) for key in kept}


def differences(before, after):
    return {
        path: (before.get(path), after.get(path))
        for path in before.keys() | after.keys()
        if before.get(path) != after.get(path)
    }
