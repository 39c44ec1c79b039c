"""Adds to each incident the user who forced it."""

from nodeevictor.kube.objects import Node
from nodeevictor.model import names
from nodeevictor.model.annotations import read_annotations
from nodeevictor.model.authors import Author, read_authors
from nodeevictor.model.node_drain import Incident
from nodeevictor.model.units import parse_instant

_FORCES_FOR = 3600.0  # as long as a `force-release` can count
_NAMED_WITHIN = 10.0  # the member may have gone before its forcer's name is written


class Forcers:
    """Remembers the names in the nodes' annotation `forced-by`.

    The name is written a moment after the annotation that forces, so it can come later than the
    incident. It is removed with that annotation, so it can also be gone before the incident.
    """

    def __init__(self) -> None:
        self._seen: set[tuple[str, Author]] = set()  # each with its node

    def note(self, node: Node, now: float) -> bool:
        """Take in a version of a node, and return whether it has a name that is new."""
        meta = node.metadata
        authors = read_authors(meta.annotations, names.FORCED_BY, meta.uid)
        if new := {(meta.name, each) for each in authors} - self._seen:
            self._seen = new | {each for each in self._seen if now - each[1].at < 2 * _FORCES_FOR}
        return bool(new)

    def named(self, node: str, incident: Incident) -> Incident:
        """Return the incident with the user who forced it, if someone is known to have."""
        time = parse_instant(incident.time)
        authors = [
            author
            for place, author in self._seen
            if place == node and -_NAMED_WITHIN <= time - author.at <= _FORCES_FOR
            if _explains(author, incident)
        ]
        if not authors:
            return incident
        last = max(authors, key=lambda each: each.at)
        key = last.annotation.removeprefix(f"{names.GROUP}/")
        message = f"{incident.message}. {key} was set by {last.user}"
        return incident.model_copy(update={"user": last.user, "message": message})


def _explains(author: Author, incident: Incident) -> bool:
    if author.annotation == names.FORCE_RELEASE:
        why = read_annotations({names.FORCE_RELEASE: author.value}).force_release
        return incident.kind == "ForcedRelease" and incident.message.endswith(f": {why}")
    pod = f"{incident.policy.partition('/')[0]}/{incident.pod}"
    return incident.kind != "ForcedRelease" and author.value == pod
