"""What labels say about a PDB: the role that it selects, and how to leave other pods out. Pure."""

from collections.abc import Collection, Iterable, Iterator, Mapping

from msgspec.structs import replace

from nodeevictor.kube.objects import Pod
from nodeevictor.model.selectors import Requirement, Selector
from nodeevictor.model.snapshot import LEADER, REPLICAS

_LEADS = frozenset({"master", "primary", "leader", "standby_leader", "standby-leader"})
_FOLLOWS = frozenset({"replica", "standby", "secondary", "follower", "slave"})
_NO_JOB = Requirement("batch.kubernetes.io/job-name", "DoesNotExist")


def role_selected(
    selector: Selector | None,
    selected: Collection[str],
    leaders: Collection[str],
    everyone: Collection[str],
) -> str:
    """Return LEADER or REPLICAS if the PDB selects by a label that a switchover moves, else "".

    The selector must name the role, and select just the members that the database gives it. Neither
    is enough alone: a label may be fixed, and a PDB for one pod may happen to select the leader.
    """
    replicas = set(everyone).difference(leaders)
    if selector is None or not leaders or not replicas:
        return ""
    named = {value.lower() for value in selector.match_labels.values()}
    refused: set[str] = set()
    for each in selector.match_expressions:
        (named if each.operator == "In" else refused).update(map(str.lower, each.values))
    if set(selected) == set(leaders) and named & _LEADS:
        return LEADER
    return REPLICAS if set(selected) == replicas and (named & _FOLLOWS or refused & _LEADS) else ""


def members_only(
    selector: Selector, members: Collection[Pod], others: Iterable[Pod] = ()
) -> Selector | None:
    """Return the selector, narrowed to leave out Jobs' pods and `others`.

    Returns None if no label tells those pods from the members.
    """
    ours = [pod.metadata.labels for pod in members]
    if all(map(_NO_JOB.matches, ours)):
        selector = _with(selector, _NO_JOB)
    for labels in (pod.metadata.labels for pod in others):
        if selector.matches(labels):
            fitting = (each for each in _excluding(labels, ours) if all(map(each.matches, ours)))
            if not ours or (requirement := next(fitting, None)) is None:
                return None
            selector = _with(selector, requirement)
    return selector


def _excluding(
    labels: Mapping[str, str], members: Collection[Mapping[str, str]]
) -> Iterator[Requirement]:
    """Yield requirements that these labels fail. A new member is likeliest to meet the first."""
    yield from (Requirement(key, "NotIn", (value,)) for key, value in sorted(labels.items()))
    keys = {key for each in members for key in each}
    yield from (Requirement(key, "Exists") for key in sorted(keys - labels.keys()))


def _with(selector: Selector, requirement: Requirement) -> Selector:
    return replace(selector, match_expressions=(*selector.match_expressions, requirement))
