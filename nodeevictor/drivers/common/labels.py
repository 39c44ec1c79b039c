"""Chooses the labels that select one database's pods, and will go on selecting them. Pure."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from nodeevictor.kube.objects import Pod
from nodeevictor.model.selectors import Selector

_MOST_LABELS, _MOST_VALUES = 16, 64
# An upgrade, a restart or a failover changes these.
_CHANGING_KEYS = re.compile(
    r"version|chart|hash|revision|generation|index|pod-?name|state|status|ready|leader|seed"
    r"|^(spilo-|instance)?role$",
    re.IGNORECASE,
)
_ROLES = ("primary", "master", "replica", "leader", "follower", "secondary", "standby", "slave")

Labels = Mapping[str, str]


def choose_selector(
    pods: Sequence[Pod], others: Sequence[Pod], fixed: Sequence[Labels] = ()
) -> dict[str, Any] | None:
    """A selector that picks all of `pods` and none of `others`, or None if there is none.

    `fixed` are their workloads' own selectors, which cannot change and so are tried first.
    """
    lasting = [_lasting_labels(pod) for pod in pods]
    for choices in ([fixed] if fixed else []) + [lasting]:
        common = _common(choices)
        labelled = {"matchLabels": common} if common else {}
        selectors: list[dict[str, Any]] = [labelled] if common else []
        for key in sorted(set(choices[0]).intersection(*choices) - common.keys()):
            values = sorted({labels[key] for labels in choices})
            if len(values) <= _MOST_VALUES:
                test = {"key": key, "operator": "In", "values": values}
                selectors.append(labelled | {"matchExpressions": [test]})
        for selector in selectors:
            chosen = msgspec.convert(selector, Selector)
            if not any(chosen.matches(pod.metadata.labels) for pod in others):
                return selector
    return None


def _common(choices: Sequence[Labels]) -> dict[str, str]:
    shared = set(choices[0].items()).intersection(*(labels.items() for labels in choices))
    return dict(sorted(shared)[:_MOST_LABELS])


def _lasting_labels(pod: Pod) -> dict[str, str]:
    """Return the pod's labels, without its role and any label that names this one pod."""
    meta = pod.metadata
    return {
        key: value
        for key, value in meta.labels.items()
        if not _CHANGING_KEYS.search(key.rpartition("/")[2])
        if not ("role" in key.lower() and value.lower() in _ROLES)
        if value != meta.name or meta.controller is None
    }
