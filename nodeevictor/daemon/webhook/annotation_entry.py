"""The entry of the registration by which the daemon learns who pauses, approves or forces. Pure.

It fails open, so all of those work while the daemon is down.
"""

import json
from collections.abc import Iterable

from nodeevictor.daemon.webhook.entry import namespace_selector
from nodeevictor.kube.client import Json
from nodeevictor.model import names
from nodeevictor.model.authors import RECORDS

NAME = f"annotations.{names.GROUP}"
# The entry has a path of its own, so that an older replica cannot take an update for an eviction.
FOLDER = "/annotations"
_TIMEOUT = 3  # for this long, a daemon that hangs delays each of these writes
_WHEN_CHANGED = (names.PAUSED, names.PAUSE_REASON)
_WHEN_SET = (names.APPROVED, names.RESUME, names.FORCE_RELEASE, names.FORCE_DELETE, *RECORDS)
_NEW = "object.metadata.?annotations[?key]"
_DIFFERS = (
    f"(oldObject == null ? {_NEW}.hasValue() : {_NEW} != oldObject.metadata.?annotations[?key])"
)
_HAS_ACTION = (
    f"{json.dumps(_WHEN_CHANGED)}.exists(key, {_DIFFERS}) ||\n"
    f"{json.dumps(_WHEN_SET)}.exists(key, {_NEW}.hasValue() && {_DIFFERS})"
)


def annotation_entry(evictions: Json, namespaces: Iterable[str], own_namespace: str) -> Json:
    """Return the entry, for the `namespaces` that have a policy and for the daemon's own.

    It calls the same host as the entry for `evictions`.
    """
    daemon = f"system:serviceaccount:{own_namespace}:nodeevictor"
    conditions = {
        "has-action": _HAS_ACTION,
        "caller": f"request.userInfo.username != {json.dumps(daemon)}",
        "own-namespace": "request.resource.resource != 'namespaces' || "
        f"request.name == {json.dumps(own_namespace)}",
    }
    core = ["namespaces", "nodes", "persistentvolumeclaims", "pods"]
    rules = [
        ("", "v1", ["UPDATE"], core),
        (names.GROUP, names.VERSION, ["CREATE", "UPDATE"], ["drainpolicies", "nodeupgrades"]),
    ]
    return evictions | {
        "name": NAME,
        "clientConfig": _in_folder(evictions["clientConfig"]),
        "rules": [
            {
                "apiGroups": [group],
                "apiVersions": [version],
                "operations": operations,
                "resources": resources,
                "scope": "*",
            }
            for group, version, operations, resources in rules
        ],
        "namespaceSelector": namespace_selector({*namespaces, own_namespace}),
        "matchConditions": [{"name": key, "expression": text} for key, text in conditions.items()],
        "failurePolicy": "Ignore",
        "timeoutSeconds": _TIMEOUT,
    }


def _in_folder(client: Json) -> Json:
    def moved(address: str) -> str:
        base, _, secret = address.rpartition("/")
        return f"{base}{FOLDER}/{secret}"

    if "url" in client:
        return client | {"url": moved(client["url"])}
    return client | {"service": client["service"] | {"path": moved(client["service"]["path"])}}
