"""Stands in for kube-scheduler, with the rules that the scenarios' pods use."""

from collections import Counter

import msgspec

from nodeevictor.model.selectors import Selector
from tests.support.simulated.api import CLAIMS, VOLUMES, claims_of, is_terminating

CORDON = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}
_SELECTED_NODE = "volume.kubernetes.io/selected-node"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_UNSCHEDULABLE = {
    "type": "PodScheduled",
    "status": "False",
    "reason": "Unschedulable",
    "message": "no node is available",
}


def schedule(store):
    for pod in store.all("pods"):
        if "nodeName" not in pod["spec"] and not is_terminating(pod):
            _Attempt(store, pod).place()


def toleration(pod, taint):
    """The pod's first that matches the taint, or None."""
    for each in pod["spec"].get("tolerations", ()):
        if (
            each.get("key", taint["key"]) == taint["key"]
            and each.get("effect", taint["effect"]) == taint["effect"]
            and (each.get("operator") == "Exists" or each.get("value") == taint.get("value"))
        ):
            return each
    return None


def selects(pod, labels):
    """Whether a node with these labels meets the pod's node selector and node affinity."""
    required = pod["spec"].get("affinity", {}).get("nodeAffinity", {}).get(_REQUIRED, {})
    return pod["spec"].get("nodeSelector", {}).items() <= labels.items() and any(
        _matches(term, labels) for term in required.get("nodeSelectorTerms", [{}])
    )


class _Attempt:
    def __init__(self, store, pod):
        self._store, self._pod, self._spec = store, pod, pod["spec"]
        self._namespace, self._name = pod["metadata"]["namespace"], pod["metadata"]["name"]
        self._nodes = {node["metadata"]["name"]: node for node in store.all("nodes")}
        self._claims = [store.get(CLAIMS, self._namespace, name) for name in claims_of(pod)]
        self._placed = [
            each for each in store.all("pods") if each["spec"].get("nodeName") in self._nodes
        ]

    def place(self):
        has_claims = all(claim and not is_terminating(claim) for claim in self._claims)
        fitting = [name for name in self._nodes if has_claims and self._fits(name)]
        if has_claims and not fitting:
            fitting = self._preempt()
        if not fitting:
            self._change({"status": {"conditions": [_UNSCHEDULABLE]}})
            return
        best = min(fitting, key=self._cost)
        for claim in self._claims:
            if "volumeName" not in claim["spec"]:
                choice = {"metadata": {"annotations": {_SELECTED_NODE: best}}}
                self._store.patch(CLAIMS, self._namespace, claim["metadata"]["name"], choice)
        self._change({"spec": {"nodeName": best}, "status": {"conditions": None}})

    def _preempt(self):
        """Ends the pods of a lower priority on one node, if that makes room. Returns that node."""
        everyone, priority = self._placed, self._spec.get("priority", 0)
        for name in self._nodes:
            victims = [pod for pod in self._on(name) if pod["spec"].get("priority", 0) < priority]
            self._placed = [pod for pod in everyone if pod not in victims]
            if victims and self._fits(name):
                for meta in (pod["metadata"] for pod in victims):
                    self._store.remove("pods", meta["namespace"], meta["name"])
                return [name]
            self._placed = everyone
        return []

    def _fits(self, name):
        node, labels = self._nodes[name], self._labels(name)
        taints = [t for t in node["spec"].get("taints", ()) if t["effect"] != "PreferNoSchedule"]
        taints += [CORDON] if node["spec"].get("unschedulable") else []
        return (
            all(toleration(self._pod, taint) for taint in taints)
            and selects(self._pod, labels)
            and all(self._reaches(claim, labels) for claim in self._claims)
            and sum(map(_cpu, [self._pod, *self._on(name)]))
            <= float(node["status"]["allocatable"]["cpu"])
            and not any(self._peers(t)[labels[t["topologyKey"]]] for t in _apart(self._pod))
            and not any(
                _selector_of(term, pod)(self._pod)
                for pod in self._on(name)
                if not is_terminating(pod)
                for term in _apart(pod)
            )
            and all(self._skew(name, term) < term["maxSkew"] for term in self._spreads(hard=True))
        )

    def _cost(self, name):
        wishes = self._spec.get("affinity", {}).get("nodeAffinity", {})
        met = sum(
            _matches(wish["preference"], self._labels(name))
            for wish in wishes.get("preferredDuringSchedulingIgnoredDuringExecution", ())
        )
        skew = sum(self._skew(name, term) for term in self._spreads(hard=False))
        apart = self._spec.get("affinity", {}).get("podAntiAffinity", {})
        for wish in apart.get("preferredDuringSchedulingIgnoredDuringExecution", ()):
            term = wish["podAffinityTerm"]
            skew += self._peers(term)[self._labels(name).get(term["topologyKey"])]
        return len(self._nodes[name]["spec"].get("taints", ())), -met, skew, len(self._on(name))

    def _reaches(self, claim, labels):
        volume = self._store.get(VOLUMES, "", claim["spec"].get("volumeName", ""))
        terms = volume["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"] if volume else [{}]
        return any(_matches(term, labels) for term in terms)

    def _spreads(self, *, hard):
        terms = self._spec.get("topologySpreadConstraints", ())
        return [term for term in terms if (term["whenUnsatisfiable"] == "DoNotSchedule") == hard]

    def _skew(self, name, term):
        key, peers, wanted = term["topologyKey"], self._peers(term), self._spec.get("nodeSelector")
        eligible = [n for n in self._nodes if (wanted or {}).items() <= self._labels(n).items()]
        return peers[self._labels(name).get(key)] - min(
            peers[self._labels(each).get(key)] for each in eligible
        )

    def _peers(self, term):
        """How many pods that the term selects are in each of its domains."""
        selects_pod = _selector_of(term, self._pod)
        return Counter(
            self._labels(pod["spec"]["nodeName"]).get(term["topologyKey"])
            for pod in self._placed
            if selects_pod(pod)
        )

    def _on(self, name):
        return [pod for pod in self._placed if pod["spec"]["nodeName"] == name]

    def _labels(self, name):
        return self._nodes[name]["metadata"]["labels"]

    def _change(self, changes):
        self._store.patch("pods", self._namespace, self._name, changes)


def _apart(pod):
    return pod["spec"].get("affinity", {}).get("podAntiAffinity", {}).get(_REQUIRED, ())


def _selector_of(term, owner):
    """The test of whether a term of the pod `owner` selects another pod."""
    selector = msgspec.convert(term["labelSelector"], Selector)
    namespaces = term.get("namespaces", [owner["metadata"]["namespace"]])
    return lambda pod: (
        pod["metadata"]["namespace"] in namespaces
        and not is_terminating(pod)
        and selector.matches(pod["metadata"].get("labels", {}))
    )


def _matches(term, labels):
    return msgspec.convert(term, Selector).matches(labels)


def _cpu(pod):
    requests = (each.get("resources", {}).get("requests", {}) for each in pod["spec"]["containers"])
    amounts = [str(each.get("cpu", 0)) for each in requests]
    return sum(float(n[:-1]) / 1000 if n.endswith("m") else float(n) for n in amounts)
