"""Our entry in the ValidatingWebhookConfiguration, and what others may add to it. Pure."""

from collections.abc import Iterable

from nodeevictor.cluster.webhook_entry import ENTRY_NAME
from nodeevictor.daemon.policy.anchors import MARK
from nodeevictor.daemon.settings import Settings
from nodeevictor.daemon.webhook.pod_names import PodNames
from nodeevictor.kube.client import Json

TIMEOUT_SECONDS = 10  # the API server's; past it a drain gets a 500 and dies
_BY_NAMESPACE = {"key": "kubernetes.io/metadata.name", "operator": "In"}


def build_entry(
    settings: Settings,
    pods: PodNames,
    *,
    path: str,
    bundle: str,
    fails_open: bool,
) -> Json:
    """Return the entry for evictions, of the pods with these names and of the anchor pods.

    It spells out the API server's defaults, so that it compares equal to what is read back.
    """
    client: Json = {"caBundle": bundle}
    if settings.webhook_url:
        client["url"] = f"{settings.webhook_url.rstrip('/')}/{path}"
    else:
        client["service"] = {
            "namespace": settings.namespace,
            "name": settings.webhook_service,
            "path": f"/{path}",
            "port": settings.webhook_port,
        }
    # An objectSelector would test the Eviction's labels, not the pod's.
    by_name = f"request.name.contains('{MARK}') || {pods.as_cel('request.name')}"
    return {
        "name": ENTRY_NAME,
        "clientConfig": client,
        "rules": [
            {
                "apiGroups": [""],
                "apiVersions": ["v1"],
                "operations": ["CREATE"],
                "resources": ["pods/eviction"],
                "scope": "*",
            }
        ],
        "namespaceSelector": namespace_selector({*pods.included, settings.namespace}),
        "objectSelector": {},
        "matchConditions": [{"name": "guarded-name", "expression": by_name}],
        "matchPolicy": "Equivalent",
        "failurePolicy": "Ignore" if fails_open else "Fail",
        "sideEffects": "NoneOnDryRun",
        "admissionReviewVersions": ["v1"],
        "timeoutSeconds": TIMEOUT_SECONDS,
    }


def namespace_selector(namespaces: Iterable[str]) -> Json:
    """Return the selector of an entry for these namespaces."""
    return {"matchExpressions": [_BY_NAMESPACE | {"values": sorted(namespaces)}]}


def with_added_selectors(ours: Json, live: Json) -> Json:
    """Return our entry with the selectors that a platform has added to the live one.

    If they were removed, the platform would only add them again.
    """
    (own,) = ours["namespaceSelector"]["matchExpressions"]
    selector = live.get("namespaceSelector", {})
    terms = list(selector.get("matchExpressions", ()))
    alike = [place for place, term in enumerate(terms) if _BY_NAMESPACE.items() <= term.items()]
    if own not in terms and alike:
        terms[alike[0]] = own
    elif own not in terms:
        terms.insert(0, own)
    return ours | {
        "namespaceSelector": selector | {"matchExpressions": terms},
        "objectSelector": live.get("objectSelector", {}),
    }


def differences(wanted: Json, live: Json) -> list[str]:
    """Return the names of the fields in which two entries differ."""
    return sorted(key for key in wanted.keys() | live.keys() if wanted.get(key) != live.get(key))


def registered_path(entry: Json) -> str:
    """Return the secret last segment of an entry's URL path."""
    client = entry.get("clientConfig", {})
    address: str = client.get("url") or client.get("service", {}).get("path", "")
    return address.rpartition("/")[2]


def selects_by_name_alone(live: Json) -> bool:
    """Whether an entry selects namespaces only by name.

    If not, a label can take a namespace out of it, with no change to the registration.
    """
    selector = live.get("namespaceSelector", {})
    terms = selector.get("matchExpressions", ())
    return not selector.get("matchLabels") and all(
        _BY_NAMESPACE.items() <= term.items() for term in terms
    )
