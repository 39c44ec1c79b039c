"""Stand-ins for other projects' CustomResourceDefinitions."""

from nodeevictor.lab.cluster import Lab
from nodeevictor.lab.objects import manifest


async def define(lab: Lab, api_version: str, kind: str) -> None:
    """Has the API server keep namespaced objects of this kind, whatever their fields."""
    group, version = api_version.split("/")
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural},
        "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
    }
    name = f"{plural}.{group}"
    body = manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", name, spec=spec)
    await lab.install_definitions(body)
