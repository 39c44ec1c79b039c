"""The actions that go on record: a pause, a resume, an approval and a forced release. Pure."""

import enum
from collections.abc import Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

from nodeevictor.model import names
from nodeevictor.model.annotations import read_annotations
from nodeevictor.model.authors import value_of
from nodeevictor.model.node_upgrade import KIND


class ActionReason(enum.StrEnum):
    """What was done, as the reason of its Event and of its entry in an upgrade's history."""

    PAUSED = "PausedByUser"
    RESUMED = "ResumedByUser"
    APPROVED = "ApprovedByUser"
    FORCED = "ForcedByUser"
    EXPIRED = "PauseExpired"


class Action(Struct, frozen=True):
    """One thing that was done to an object by changing one of its annotations."""

    reason: ActionReason
    annotation: str
    verb: str  # the words before the object's name
    details: str = ""  # and those after it
    user: str = ""  # empty for what the daemon did by itself

    def sentence(self, subject: str) -> str:
        """Return the action as a clause, such as "ann paused Node a (backup)"."""
        return f"{self.user} {self.verb} {subject}{self.details}".lstrip()


def actions_in(
    old: Mapping[str, str], new: Mapping[str, str], *, kind: str, uid: str, halt: str, user: str
) -> list[Action]:
    """Return what a user did by changing an object's annotations from `old` to `new`.

    A value that has no effect is no action. `halt` is the ID of a NodeUpgrade's halt, if any.
    """
    return [replace(each, user=user) for each in _actions(old, new, kind, uid, halt)]


def _actions(
    old: Mapping[str, str], new: Mapping[str, str], kind: str, uid: str, halt: str
) -> Iterator[Action]:
    before, after = read_annotations(old), read_annotations(new)

    def became(key: str, value: str) -> bool:
        return bool(value) and new.get(key, "").strip() == value != old.get(key, "").strip()

    if kind in ("Node", "DrainPolicy", "Namespace", KIND):
        if after.paused and value_of(old, names.PAUSED) != value_of(new, names.PAUSED):
            yield Action(ActionReason.PAUSED, names.PAUSED, "paused", after.pause_details)
        if before.paused and not after.paused:
            yield Action(ActionReason.RESUMED, names.PAUSED, "resumed")
    if kind == KIND:
        if became(names.APPROVED, uid):
            yield Action(ActionReason.APPROVED, names.APPROVED, "approved")
        if became(names.RESUME, halt):
            yield Action(ActionReason.RESUMED, names.RESUME, "lifted the halt of")
    if kind == "Node" and after.force_release not in (None, before.force_release):
        why = f" ({after.force_release})"
        yield Action(ActionReason.FORCED, names.FORCE_RELEASE, "set force-release on", why)
    if kind in ("Node", "Pod", "PersistentVolumeClaim") and became(names.FORCE_DELETE, uid):
        yield Action(ActionReason.FORCED, names.FORCE_DELETE, "set force-delete on")
