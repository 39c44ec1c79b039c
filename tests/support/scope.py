"""Lets many tests share one lab, by removing what each of them added."""

import contextlib
from collections.abc import AsyncIterator

from nodeevictor.kube import resources
from nodeevictor.kube.errors import ApiError, NotFoundError
from nodeevictor.kube.resources import Resource
from nodeevictor.lab.cluster import Lab
from nodeevictor.lab.daemon import NAMESPACE
from nodeevictor.lab.objects import Object

# In the order of removal: first what could refuse or undo the removal of the rest.
_SWEPT = (
    resources.WEBHOOKS,
    resources.NODE_UPGRADES,
    resources.POLICIES,
    Resource("leaderworkerset.x-k8s.io/v1", "leaderworkersets"),
    Resource("serving.knative.dev/v1", "revisions"),
    resources.STATEFUL_SETS,
    resources.DEPLOYMENTS,
    Resource("apps/v1", "daemonsets"),
    Resource("apps/v1", "replicasets"),
    resources.BUDGETS,
    resources.PODS,
    resources.CLAIMS,
    resources.VOLUMES,
    resources.STORAGE_CLASSES,
    resources.CSI_DRIVERS,
    resources.NODES,
    resources.NODE_DRAINS,
    resources.SECRETS,
    resources.CONFIG_MAPS,
    Resource("coordination.k8s.io/v1", "leases"),
    Resource("rbac.authorization.k8s.io/v1", "clusterrolebindings"),
    Resource("rbac.authorization.k8s.io/v1", "clusterroles"),
)


@contextlib.asynccontextmanager
async def scope(lab: Lab) -> AsyncIterator[None]:
    """On leaving, removes the daemons, drains, holds, nodes and objects added inside. It nests."""
    known = {
        item.uid for kind in (*_SWEPT, resources.NAMESPACES) for item in await _list(lab, kind)
    }
    nodes, holds = set(lab.kubelet.nodes), list(lab.kubelet.holds)
    daemons, runs = len(lab.daemons), len(lab.kubectl_runs)
    frees_claims, collects_pods = lab.cleaner.frees_claims, lab.cleaner.collects_pods
    gates = lab.control_plane.feature_gates
    try:
        yield
    finally:
        while len(lab.kubectl_runs) > runs:
            await lab.kubectl_runs.pop().kill()
        while len(lab.daemons) > daemons:
            await lab.daemons.pop().close()
        if not lab.control_plane.api_server_is_running:
            await lab.restart_api_server()
        await lab.control_plane.set_feature_gates(gates)
        for node in lab.kubelet.nodes - nodes:
            await lab.kubelet.power_off(node)
            lab.volumes.wipe(node)
        for hold in [hold for hold in lab.kubelet.holds if hold not in holds]:
            hold.release()
        lab.cleaner.frees_claims, lab.cleaner.collects_pods = frees_claims, collects_pods
        await _remove_namespaces(lab, known)
        await lab.until(lambda: _sweep(lab, known), "the test's objects are gone")
        # Those about nodes are kept here, and the next test's nodes may have the same names.
        await lab.kube.delete(resources.EVENTS.path("default"))


async def _remove_namespaces(lab: Lab, known: set[str]) -> None:
    """They take seconds to go, but admit nothing new meanwhile, so nobody waits for them."""
    for namespace in await _list(lab, resources.NAMESPACES):
        path = resources.NAMESPACES.path(name=namespace.name)
        if namespace.name == NAMESPACE:
            await lab.kube.patch(path, {"metadata": {"annotations": None}})
        elif namespace.uid not in known:
            await lab.kube.delete(path)


async def _sweep(lab: Lab, known: set[str]) -> bool:
    """True if there was nothing left to remove."""
    is_clean = True
    for kind in _SWEPT:
        for item in await _list(lab, kind):
            if item.uid in known or item.namespace == "kube-system":
                continue
            is_clean = False
            path = kind.path(item.namespace, item.name)
            try:
                await lab.kube.delete(path, {"gracePeriodSeconds": 0})
            except ApiError as error:
                if "webhook" not in error.message:  # its registration has only just been deleted
                    raise
            if item.metadata.finalizers:
                with contextlib.suppress(NotFoundError):
                    await lab.kube.patch(path, {"metadata": {"finalizers": None}})
    return is_clean


async def _list(lab: Lab, kind: Resource) -> list[Object]:
    try:
        return await lab.kube.list_all(kind.path(), Object)
    except NotFoundError:  # its CRD is not installed
        return []
