"""What a user installs around the real operator: accounts, rights and the FoundationDBCluster."""

import dataclasses

from nodeevictor.kube.client import Json
from nodeevictor.lab.foundationdb.layout import CLUSTERS, HOLDS_DATA, FaultDomain, Layout
from nodeevictor.lab.foundationdb.layout import definition as small_definition
from nodeevictor.lab.foundationdb.real.image import SERVER_OPTIONS
from nodeevictor.lab.foundationdb.servers import CONTAINER
from nodeevictor.lab.objects import manifest

OPERATOR_ACCOUNT = "fdb-kubernetes-operator-controller-manager"
_POD_ACCOUNT = "fdb-kubernetes"
_RBAC = "rbac.authorization.k8s.io"
_READ = ["get", "list", "watch"]
_WRITE = [*_READ, "create", "update", "patch", "delete"]
_GROUP = CLUSTERS.api_version.partition("/")[0]
_OTHER_KINDS = ("FoundationDBBackup", "FoundationDBRestore")


def other_definitions() -> list[Json]:
    """Small CRDs of backups and restores. The lab makes none, but the operator watches both."""
    definitions = []
    for kind in _OTHER_KINDS:
        body, plural = small_definition(), f"{kind.lower()}s"
        body["metadata"]["name"] = f"{plural}.{_GROUP}"
        body["spec"]["names"] = {"kind": kind, "plural": plural}
        definitions.append(body)
    return definitions


def accounts(namespace: str) -> list[Json]:
    """The accounts of the operator and of its pods, with the rights that its manual gives them."""
    core = ["configmaps", "events", "persistentvolumeclaims", "pods", "secrets", "services"]
    rules = {
        OPERATOR_ACCOUNT: [
            _rule("", core, _WRITE),
            _rule("apps", ["deployments"], _WRITE),
            _rule("coordination.k8s.io", ["leases"], _WRITE),
            _rule(_GROUP, ["*"], _WRITE),
        ],
        _POD_ACCOUNT: [_rule("", ["pods"], [*_READ, "update", "patch"])],
    }
    bodies = []
    for account, its in rules.items():
        bodies.append(manifest("v1", "ServiceAccount", account, namespace))
        bodies += _grant(account, namespace, its, everywhere=False)
        bodies += _grant(account, namespace, [_rule("", ["nodes"], _READ)], everywhere=True)
    return bodies


def cluster(layout: Layout, namespace: str, image: str, version: str) -> Json:
    """The layout's FoundationDBCluster. The operator keeps all its own waits and defaults."""
    body = dataclasses.replace(layout, extra_spec={}).manifest(namespace, image)
    spec = body["spec"]
    general = spec["processes"]["general"]
    container: Json = {"name": CONTAINER}
    if layout.fault_domain is FaultDomain.CLOUD_ZONE:
        container["env"] = [{"name": "ENABLE_NODE_WATCH", "value": "true"}]
    pod = {
        "containers": [container],
        "serviceAccountName": _POD_ACCOUNT,
        "nodeSelector": dict(layout.node_selector),
    }
    general |= {"podTemplate": {"spec": pod}, "customParameters": list(SERVER_OPTIONS)}
    with_data = {"podTemplate": {"metadata": {"labels": HOLDS_DATA}, "spec": pod}}
    spec["processes"] |= {"storage": with_data, "log": with_data}
    spec |= {"version": version, **layout.extra_spec}
    return body


def _rule(group: str, resources: list[str], verbs: list[str]) -> Json:
    return {"apiGroups": [group], "resources": resources, "verbs": verbs}


def _grant(account: str, namespace: str, rules: list[Json], *, everywhere: bool) -> list[Json]:
    kind, name, where = "Role", account, namespace
    if everywhere:
        kind, name, where = "ClusterRole", f"{account}-{namespace}", ""
    binding = manifest(
        f"{_RBAC}/v1",
        f"{kind}Binding",
        name,
        where,
        roleRef={"apiGroup": _RBAC, "kind": kind, "name": name},
        subjects=[{"kind": "ServiceAccount", "name": account, "namespace": namespace}],
    )
    return [manifest(f"{_RBAC}/v1", kind, name, where, rules=rules), binding]
