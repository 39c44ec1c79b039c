"""The simulation's API server, with the further verbs that a test or a drainer uses."""

import itertools

import msgspec

from tests.simulation import budgets
from tests.simulation.api import Api, Caller, Target, refuse
from tests.simulation.store import merged

CLAIMS, VOLUMES = "persistentvolumeclaims", "persistentvolumes"
CONTROLLER = Caller("system:kube-controller-manager")
_POD_DEFAULTS = {"spec": {"terminationGracePeriodSeconds": 30}, "status": {"phase": "Pending"}}


class ApiServer(Api):
    """Adds stored Events, dry runs, apply, defaults, and finalizers and owners on every kind.

    It keeps no managedFields, and checks no schema, permission or admission policy.
    """

    def __init__(self, store, clock):
        super().__init__(store, clock)
        self._numbers = itertools.count(1)
        self._applied = {}  # by target: the keys of the spec that was last applied

    def read(self, target, params):
        if target.kind != "events":
            return super().read(target, params)
        terms = [term.split("=") for term in params.get("fieldSelector", "").split(",") if term]
        events = self.store.all("events", target.namespace)
        found = [each for each in events if all(_field(each, key) == text for key, text in terms)]
        return 200, msgspec.json.encode({"metadata": {}, "items": found})

    def write(self, caller, method, target, body, form):
        if target.kind == "events":
            name = {"metadata": {"name": f"event-{next(self._numbers):06}"}}
            event = self.store.create("events", target.namespace, merged(body, name))
            return 201, msgspec.json.encode(event)
        if target.kind == "selfsubjectaccessreviews":
            return 201, msgspec.json.encode({"status": {"allowed": True}})
        is_new = not self.store.get(target.kind, target.namespace, target.name)
        if target.kind == "pods" and (method == "POST" or ("apply" in form and is_new)):
            body = merged(_POD_DEFAULTS, body)
        if "apply" in form:
            body, form = self._as_patch(target, body), "apply, as a merge"
        elif method == "POST" and target.kind == "nodes":
            body = {"spec": {}} | body
        reply = super().write(caller, method, target, body, form)
        now = self.store.get(target.kind, target.namespace, target.name)
        meta = now["metadata"] if now and target.kind not in ("pods", CLAIMS) else {}
        if "deletionTimestamp" in meta and not meta.get("finalizers"):
            self._remove(target, now)
        return reply

    def delete(self, caller, target, options):
        old = self.store.get(target.kind, target.namespace, target.name)
        if old and options.get("propagationPolicy") == "Orphan":
            for pod in self._pods_of(old):
                orphan = {"metadata": {"ownerReferences": None}}
                self.store.patch("pods", target.namespace, pod["metadata"]["name"], orphan)
        return super().delete(caller, target, options)

    async def evict(self, caller, target, eviction):
        if "dryRun" not in eviction.get("deleteOptions", {}):
            return await super().evict(caller, target, eviction)
        if denial := await self.admit(caller, target, eviction):
            return denial
        if not (pod := self.store.get("pods", target.namespace, target.name)):
            return refuse(404, f"{target.name} not found")
        refusal = budgets.refusal(self.store, pod)
        return refuse(*refusal) if refusal else (201, b"{}")

    def _as_patch(self, target, body):
        """Removes the fields that the last apply had and this one lacks, and replaces the rest."""
        spec = body.get("spec", {})
        dropped = self._applied.get(target, set()) - spec.keys()
        self._applied[target] = set(spec)
        old = self.store.get(target.kind, target.namespace, target.name)
        if not (old and spec):
            return body
        cleared = {
            key: dict.fromkeys(old["spec"][key]) | value
            for key, value in spec.items()
            if isinstance(value, dict) and isinstance(old["spec"].get(key), dict)
        }
        return body | {"spec": dict.fromkeys(dropped) | spec | cleared}

    def _remove(self, target, body):
        super()._remove(target, body)
        for pod in self._pods_of(body):
            self.delete(CONTROLLER, target_of("pods", pod), {})

    def _pods_of(self, owner):
        meta = owner["metadata"]
        pods = self.store.all("pods", meta.get("namespace", ""))
        return [pod for pod in pods if owner_uid(pod) == meta["uid"]]


def target_of(kind, body):
    return Target(kind, body["metadata"].get("namespace", ""), body["metadata"]["name"])


def owner_uid(body):
    return next((each["uid"] for each in body["metadata"].get("ownerReferences", ())), None)


def is_terminating(body):
    return "deletionTimestamp" in body["metadata"]


def claims_of(pod):
    sources = (each.get("persistentVolumeClaim") for each in pod["spec"].get("volumes", ()))
    return [source["claimName"] for source in sources if source]


def _field(body, path):
    for key in path.split("."):
        body = body[key]
    return body
