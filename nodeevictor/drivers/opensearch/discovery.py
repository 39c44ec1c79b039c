"""Finds the OpenSearch and Elasticsearch clusters of a namespace, by their pods' labels. Pure."""

from collections.abc import Iterator
from typing import Any

from nodeevictor.drivers.common.discovery import Candidate, Discovery, Namespace, uses_by_layout
from nodeevictor.drivers.opensearch.membership import LAYOUT, OPERATORS, possible_selectors
from nodeevictor.drivers.opensearch.spec import OpenSearchSpec
from nodeevictor.model import names

_CHART, _RELEASE = "app.kubernetes.io/name", "app.kubernetes.io/instance"
_SECRET = (
    "If the cluster has passwords, as both operators' do by default, put username and password in "
    f"a Secret labelled {names.CREDENTIALS}=true, and name it here. With TLS and no operator, add "
    "ca.crt."
)


def _find(here: Namespace) -> Iterator[Candidate]:
    """Yield the clusters of the two operators, and the releases of OpenSearch's own chart."""
    sections: dict[str, dict[str, Any]] = {}
    for pod in here.pods:
        labels = pod.metadata.labels
        if name := next(filter(None, map(labels.get, OPERATORS)), None):
            sections[name] = {"cluster": name}
        elif labels.get(_CHART) == "opensearch" and (name := labels.get(_RELEASE)):
            sections.setdefault(name, {"matchLabels": {_CHART: "opensearch", _RELEASE: name}})
    for name, section in sorted(sections.items()):
        pods = here.picked(*possible_selectors(OpenSearchSpec.model_validate(section)))
        yield Candidate(name, f"Search cluster {name}", {"opensearch": section}, pods)


DISCOVERY = Discovery(find=_find, volume_uses=uses_by_layout(LAYOUT), secret_advice=_SECRET)
