"""Turns the flags of `upgrade` into a NodeUpgrade, or into a line that names the wrong flag."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from nodeevictor.cli.exits import Exit, fail
from nodeevictor.cli.nodes import parsed_selector
from nodeevictor.model import names
from nodeevictor.model.node_upgrade import DAYS, KIND, NodeUpgradeSpec
from nodeevictor.model.schema import problems

_NODE_GROUP_LABEL = "eks.amazonaws.com/nodegroup"
_LONGEST_NAME = 63
_NAME = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
_WINDOW = re.compile(
    r"(?:(?P<days>[A-Za-z][A-Za-z, -]*?) +)?(?P<start>[0-9]+:[0-9]+) +(?P<duration>[0-9.]\S*)"
    r"(?: +(?P<timeZone>\S+))?"
)
_WEEK = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_AWS_NAME = "must be a name of letters, digits, - and _ that EKS accepts"
# By the field of the spec: its flag, and words that are clearer than the model's pattern.
_FLAGS = {
    "canary.nodes": ("--canary", ""),
    "canary.soak": ("--soak", ""),
    "maxNodes": ("--max-nodes", ""),
    "windows": ("--window", "may be given 16 times at most"),
    "windows.start": ("--window", "must start at a time of day, from 00:00 to 23:59"),
    "windows.duration": ("--window's duration", ""),
    "windows.timeZone": ("--window", ""),
    "platform.eks.cluster": ("--eks-cluster", _AWS_NAME),
    "platform.eks.nodegroup": ("--eks-nodegroup", _AWS_NAME),
    "platform.eks.version": ("--eks-version", "must be a Kubernetes version such as 1.34"),
}


@dataclass(frozen=True, kw_only=True)
class Flags:
    """The flags of `upgrade` that describe the NodeUpgrade."""

    selector: str | None = None
    name: str | None = None
    to: str | None = None
    canary: int | None = None
    soak: str | None = None
    approval: bool = False
    max_nodes: int | None = None
    windows: Sequence[str] = ()
    eks_cluster: str | None = None
    eks_nodegroup: str | None = None
    eks_version: str | None = None
    eks_method: str | None = None
    karpenter: bool = False

    @property
    def is_only_a_name(self) -> bool:
        """Whether they say nothing of a spec, and so can only mean an upgrade that exists."""
        return self == Flags(name=self.name)


@dataclass(frozen=True, kw_only=True)
class Request:
    """The NodeUpgrade that the user asked for."""

    name: str
    is_named: bool  # by the user, and not after its labels
    spec: NodeUpgradeSpec

    @property
    def manifest(self) -> dict[str, Any]:
        """The object, with only the fields that were given."""
        spec = self.spec.model_dump(by_alias=True, exclude_unset=True, exclude_none=True)
        metadata = {"name": self.name}
        return {"apiVersion": names.API_VERSION, "kind": KIND, "metadata": metadata, "spec": spec}


def request_of(flags: Flags) -> Request:
    """Return the NodeUpgrade that the flags describe, or end the command."""
    platform = _platform(flags)
    if flags.selector is None and flags.eks_nodegroup is None:
        fail("give the nodes' labels with --selector, as in -l pool=old", Exit.USAGE)
    canary = _given(nodes=flags.canary, soak=flags.soak, approve=flags.approval or None)
    fields = _given(
        nodes=parsed_selector("--selector", _selector_of(flags)),
        to=None if flags.to is None else parsed_selector("--to", flags.to),
        canary=canary or None,
        maxNodes=flags.max_nodes,
        windows=[_window(each) for each in flags.windows] or None,
        platform=platform,
    )
    try:
        spec = NodeUpgradeSpec.model_validate(fields)
    except ValidationError as error:
        key, text = problems(error, NodeUpgradeSpec)[0]
        flag, plainly = _FLAGS.get(re.sub(r"\.[0-9]+", "", key), (f"spec.{key}", ""))
        fail(f"{flag}: {plainly or text.removeprefix('input ')}", Exit.USAGE)
    name = _name_for(spec) if flags.name is None else checked_name(flags.name)
    return Request(name=name, is_named=flags.name is not None, spec=spec)


def checked_name(name: str) -> str:
    """Return the value of --name, or end the command if no object can have it."""
    if len(name) > _LONGEST_NAME or not _NAME.fullmatch(name):
        rule = f"use up to {_LONGEST_NAME} lower-case letters, digits, dots and hyphens"
        fail(f"--name: {name[:70]!r} cannot be a name: {rule}", Exit.USAGE)
    return name


def _given(**fields: object) -> dict[str, object]:
    return {key: value for key, value in fields.items() if value is not None}


def _selector_of(flags: Flags) -> str:
    if flags.selector is not None:
        return flags.selector
    if not re.fullmatch(r"[A-Za-z0-9]([\w-]{0,61}[A-Za-z0-9])?", flags.eks_nodegroup or "", re.A):
        fail(f"--eks-nodegroup: {_AWS_NAME}", Exit.USAGE)
    return f"{_NODE_GROUP_LABEL}={flags.eks_nodegroup}"


def _platform(flags: Flags) -> dict[str, object] | None:
    eks = _given(
        cluster=flags.eks_cluster,
        nodegroup=flags.eks_nodegroup,
        version=flags.eks_version,
        method=flags.eks_method,
    )
    if eks and flags.karpenter:
        fail("--karpenter cannot go with the --eks flags: an upgrade has one platform", Exit.USAGE)
    if eks and not eks.keys() >= {"cluster", "nodegroup"}:
        fail("EKS needs both --eks-cluster and --eks-nodegroup", Exit.USAGE)
    return {"eks": eks} if eks else {"karpenter": {}} if flags.karpenter else None


def _window(text: str) -> dict[str, object]:
    if not (found := _WINDOW.fullmatch(text.strip()[:200])):
        form = '"[DAYS] START DURATION [ZONE]", as in "Mon-Fri 22:00 6h Europe/Berlin"'
        fail(f"--window: {text[:60]!r} is not {form}", Exit.USAGE)
    return _given(**found.groupdict() | {"days": found["days"] and _days(found["days"])})


def _days(text: str) -> list[str]:
    """Return the days of a list such as `Sat,Sun` or `Fri-Mon`, in the order of the week."""
    chosen: set[int] = set()
    for term in re.split("[, ]+", re.sub(" *- *", "-", text).strip(", ")):
        start, is_range, end = term.partition("-")
        first, last = _day(start), _day(end if is_range else start)
        chosen |= {(first + step) % 7 for step in range((last - first) % 7 + 1)}
    return [DAYS[number] for number in sorted(chosen)]


def _day(word: str) -> int:
    found = [number for number, day in enumerate(_WEEK) if day.startswith(word.lower())]
    if len(word) < len(DAYS[0]) or not found:
        fail(f"--window: {word!r} is no day: use {', '.join(DAYS)}", Exit.USAGE)
    return found[0]


def _name_for(spec: NodeUpgradeSpec) -> str:
    """Return a name such as pool-old. It has EKS's version, so that the next gets another name."""
    pairs = [(key, [value]) for key, value in sorted((spec.nodes.match_labels or {}).items())]
    for each in spec.nodes.match_expressions or ():
        negation = ["not"] if each.operator in ("NotIn", "DoesNotExist") else []
        pairs.append((each.key, [*negation, *(each.values or ())]))
    words = [word for key, values in pairs for word in (key.rpartition("/")[2], *values)]
    eks = spec.platform.eks if spec.platform else None
    version = f"-{eks.version}" if eks and eks.version else ""
    stem = re.sub("[^a-z0-9]+", "-", " ".join(words).lower())[: _LONGEST_NAME - len(version)]
    return stem.strip("-") + version.replace(".", "-")
