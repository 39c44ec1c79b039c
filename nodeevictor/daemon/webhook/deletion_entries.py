"""The two entries of the registration that gate a DELETE. Pure.

The API server calls exactly one of them for a guarded object. They differ only in what happens when
the daemon gives no answer: the DELETE then passes at rest, and is refused during a drain.
"""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from nodeevictor.daemon.policy.anchors import MARK
from nodeevictor.daemon.policy.deleters import Deleters
from nodeevictor.daemon.webhook.pod_names import PodNames
from nodeevictor.kube.client import Json
from nodeevictor.model import names

IN_A_DRAIN, AT_REST = f"deletions.{names.GROUP}", f"deletions-at-rest.{names.GROUP}"
KARPENTERS_FINALIZER = "karpenter.sh/termination"
CLUSTER_API_MACHINE = "cluster.x-k8s.io/machine"
TIMEOUT_AT_REST = 3  # for this long, a daemon that hangs delays each DELETE
_MOST_NAMES = 1000  # the API server goes through the list at each DELETE
_LONGEST_EXPRESSION = 99_000  # it refuses one of more than 100,000 characters
_NAME = "oldObject.metadata.name"

# These repeat the first rows of the table of answers, for when the daemon is down.
_MAY_BE_HELD = f"""!has(oldObject.metadata.deletionTimestamp) &&
oldObject.metadata.?annotations[?'{names.FORCE_DELETE}'].orValue('') != oldObject.metadata.uid &&
(request.resource.resource != 'pods' ||
  has(oldObject.spec.nodeName) &&
  !(oldObject.?status.?phase.orValue('') in ['Succeeded', 'Failed'])) &&
(request.resource.resource != 'nodes' ||
  oldObject.?status.?conditions.orValue([]).exists(c, c.type == 'Ready' && c.status == 'True') &&
  !('{KARPENTERS_FINALIZER}' in oldObject.metadata.?finalizers.orValue([])) &&
  !(oldObject.metadata.?annotations[?'{CLUSTER_API_MACHINE}'].hasValue() &&
    oldObject.?spec.?unschedulable.orValue(false)))"""


@dataclass(frozen=True, slots=True)
class Draining:
    """The pods, claims and nodes of the databases that have a drain in progress."""

    pods: PodNames
    claims: Mapping[str, Collection[str]]  # by namespace
    nodes: Collection[str]
    is_partial: bool  # some members are not listed yet, so any claim there may be theirs


def deletion_entries(
    evictions: Json, guarded: PodNames, draining: Draining, deleters: Deleters
) -> list[Json]:
    """Return the entry that fails closed and the one that fails open.

    They call the same address, for the same namespaces, as the entry for `evictions`.
    """
    closed = _in_a_drain(draining)
    known = _by_resource(pods=guarded.as_cel(_NAME), claims="true", nodes="true")
    shared = {
        "caller": f"!request.userInfo.username.matches({json.dumps(deleters.pattern)})",
        "may-be-held": _MAY_BE_HELD,
    }
    rule = {
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "operations": ["DELETE"],
        "resources": ["pods", "persistentvolumeclaims", "nodes"],
        "scope": "*",
    }

    def entry(name: str, conditions: Mapping[str, str], **fields: object) -> Json:
        tests = [{"name": key, "expression": text} for key, text in conditions.items()]
        return evictions | {"name": name, "rules": [rule], "matchConditions": tests, **fields}

    return [
        entry(IN_A_DRAIN, shared | {"in-a-drain": closed}, failurePolicy="Fail"),
        entry(
            AT_REST,
            shared | {"guarded": known, "at-rest": f"!({closed})"},
            failurePolicy="Ignore",
            timeoutSeconds=TIMEOUT_AT_REST,
        ),
    ]


def _in_a_drain(draining: Draining) -> str:
    """Return the test for the entry that fails closed.

    If the names do not fit, it matches whole namespaces or every node, so it never matches less.
    """
    # An anchor is all that holds a disk if a drain begins while the daemon is down.
    is_anchor = f"{_NAME}.contains('{MARK}')"
    tests = {
        "pods": f"{is_anchor} || {draining.pods.as_cel(_NAME)}",
        "claims": _among_claims(draining),
        "nodes": _among(draining.nodes),
    }
    broader = {
        "pods": f"{is_anchor} || {_in_namespaces(draining.pods.included)}",
        "claims": _in_namespaces(draining.claims),
        "nodes": "true",
    }
    for kind in sorted(tests, key=lambda kind: -len(tests[kind])):
        if len(_by_resource(**tests)) > _LONGEST_EXPRESSION:
            tests[kind] = broader[kind]
    return _by_resource(**tests)


def _in_namespaces(namespaces: Collection[str]) -> str:
    return f"request.namespace in {json.dumps(sorted(namespaces))}"


def _by_resource(*, pods: str, claims: str, nodes: str) -> str:
    kind = "request.resource.resource"
    return f"{kind} == 'pods' ? ({pods}) : {kind} == 'nodes' ? ({nodes}) : ({claims})"


def _among(nodes: Collection[str]) -> str:
    if len(nodes) > _MOST_NAMES:
        return "true"
    return f"{_NAME} in {json.dumps(sorted(nodes))}" if nodes else "false"


def _among_claims(draining: Draining) -> str:
    claims = draining.claims
    keys = sorted(f"{namespace}/{name}" for namespace, each in claims.items() for name in each)
    if len(keys) > _MOST_NAMES or draining.is_partial:
        return _in_namespaces(claims)
    return f"request.namespace + '/' + {_NAME} in {json.dumps(keys)}" if keys else "false"
