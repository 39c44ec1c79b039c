"""Stands in for kube-controller-manager. It rolls out no new template."""

import itertools

from nodeevictor.model.units import format_instant
from tests.simulation import budgets
from tests.simulation.api import Target
from tests.simulation.store import merged
from tests.support.simulated import scheduler
from tests.support.simulated.api import (
    CLAIMS,
    CONTROLLER,
    VOLUMES,
    claims_of,
    is_terminating,
    owner_uid,
    target_of,
)

_WATCHED = ("pods", "nodes", "statefulsets", "deployments", "jobs", CLAIMS, VOLUMES, budgets.KIND)
_DELAY = 0.005


class Controllers:
    """Each runs a moment after any change, and the scheduler after them."""

    def __init__(self, api, loop):
        self._api, self._store, self._loop = api, api.store, loop
        self._numbers = itertools.count(1)
        self._is_due = False
        for kind in _WATCHED:
            self._store.followers[kind].append(self._changed)

    def _changed(self, change):
        if not self._is_due:
            self._is_due = True
            self._loop.after(_DELAY, self._reconcile)

    def _reconcile(self):
        self._is_due = False
        for kind, reconcile in (
            ("nodes", self._taint_node),
            ("pods", self._end_pod),
            (CLAIMS, self._end_claim),
            (VOLUMES, self._bind_volume),
            ("statefulsets", self._keep_stateful_set),
            ("deployments", self._keep_deployment),
            ("jobs", self._keep_job),
        ):
            for each in self._store.all(kind):
                reconcile(each)
        scheduler.schedule(self._store)
        for namespace in {each["metadata"]["namespace"] for each in self._store.all(budgets.KIND)}:
            budgets.update_statuses(self._store, namespace)

    def _taint_node(self, node):
        taints = node["spec"].get("taints", [])
        others = [each for each in taints if each["key"] != scheduler.CORDON["key"]]
        is_cordoned = node["spec"].get("unschedulable", False)
        if is_cordoned != (others != taints):
            stamped = scheduler.CORDON | {"timeAdded": format_instant(self._loop.wall())}
            wanted = [*others, stamped] if is_cordoned else others
            self._patch("nodes", node, {"spec": {"taints": wanted or None}})

    def _end_pod(self, pod):
        """Deletes a pod under a NoExecute taint. One that tolerates it for a time stays."""
        node = self._store.get("nodes", "", pod["spec"].get("nodeName", "")) or {"spec": {}}
        taints = [each for each in node["spec"].get("taints", ()) if each["effect"] == "NoExecute"]
        if not is_terminating(pod) and not all(scheduler.toleration(pod, t) for t in taints):
            reason = {"type": "DisruptionTarget", "status": "True"}
            reason["reason"] = "DeletionByTaintManager"
            conditions = [*pod["status"].get("conditions", ()), reason]
            self._patch("pods", pod, {"status": {"conditions": conditions}})
            self._delete("pods", pod)

    def _end_claim(self, claim):
        namespace, name = claim["metadata"]["namespace"], claim["metadata"]["name"]
        scheduled = (pod for pod in self._store.all("pods", namespace) if "nodeName" in pod["spec"])
        if is_terminating(claim) and not any(name in claims_of(pod) for pod in scheduled):
            self._store.remove(CLAIMS, namespace, name)

    def _bind_volume(self, volume):
        phase = "Available"
        if wanted := volume["spec"].get("claimRef"):
            claim = self._store.get(CLAIMS, wanted["namespace"], wanted["name"])
            phase = "Bound" if claim and claim["metadata"]["uid"] == wanted["uid"] else "Released"
        if phase == "Bound":
            bound = {"spec": {"volumeName": volume["metadata"]["name"]}, "status": {"phase": phase}}
            self._patch(CLAIMS, claim, bound)
        self._patch(VOLUMES, volume, {"status": {"phase": phase}})

    def _keep_stateful_set(self, owner):
        meta, spec = owner["metadata"], owner["spec"]
        names = [f"{meta['name']}-{n}" for n in range(spec["replicas"])]
        for pod in self._pods_of(owner):
            if pod["metadata"]["name"] not in names or pod["status"]["phase"] == "Failed":
                self._delete("pods", pod)
        for name in names:
            volumes = list(spec["template"]["spec"].get("volumes", ()))
            for template in spec.get("volumeClaimTemplates", ()):
                volume, claim = template["metadata"]["name"], {"labels": _selected(owner)}
                claim["name"] = f"{volume}-{name}"
                self._create(CLAIMS, owner, template | {"metadata": claim})
                source = {"persistentVolumeClaim": {"claimName": claim["name"]}}
                volumes.append({"name": volume, **source})
            self._create_pod(
                owner, "StatefulSet", meta["name"], name, {"spec": {"volumes": volumes}}
            )

    def _keep_deployment(self, owner):
        """Its pods name a ReplicaSet as their owner, though none is stored."""
        replica_set = f"{owner['metadata']['name']}-v1"
        pods = [pod for pod in self._pods_of(owner) if not is_terminating(pod)]
        for pod in pods[owner["spec"]["replicas"] :]:
            self._delete("pods", pod)
        for _ in range(owner["spec"]["replicas"] - len(pods)):
            name = f"{replica_set}-{next(self._numbers):05}"
            hashed = {"metadata": {"labels": {"pod-template-hash": "v1"}}}
            self._create_pod(owner, "ReplicaSet", replica_set, name, hashed)

    def _keep_job(self, owner):
        if not self._pods_of(owner):
            job = owner["metadata"]["name"]
            labelled = {"metadata": {"labels": {"batch.kubernetes.io/job-name": job}}}
            self._create_pod(owner, "Job", job, f"{job}-{next(self._numbers):05}", labelled)

    def _create_pod(self, owner, kind, owner_name, name, more):
        reference = {"apiVersion": owner["apiVersion"], "kind": kind, "name": owner_name}
        reference |= {"uid": owner["metadata"]["uid"], "controller": True}
        named = {"metadata": {"name": name, "ownerReferences": [reference]}}
        self._create("pods", owner, merged(merged(owner["spec"]["template"], more), named))

    def _pods_of(self, owner):
        pods = self._store.all("pods", owner["metadata"]["namespace"])
        return [pod for pod in pods if owner_uid(pod) == owner["metadata"]["uid"]]

    def _create(self, kind, owner, body):
        """Does nothing if it exists."""
        self._api.write(CONTROLLER, "POST", Target(kind, owner["metadata"]["namespace"]), body, "")

    def _patch(self, kind, body, changes):
        target = target_of(kind, body)
        self._store.patch(kind, target.namespace, target.name, changes)

    def _delete(self, kind, body):
        self._api.delete(CONTROLLER, target_of(kind, body), {})


def _selected(owner):
    return owner["spec"]["selector"]["matchLabels"]
