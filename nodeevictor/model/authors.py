"""The daemon's record of who paused or forced, which it keeps in an annotation of the object."""

from collections.abc import Iterable, Mapping

import msgspec

from nodeevictor.model import names

RECORDS = (names.PAUSED_BY, names.FORCED_BY)


class Author(msgspec.Struct, frozen=True, kw_only=True):
    """The user who set one annotation, as the API server authenticated them.

    It names the object's UID and what was set, so that it says nothing of a copy of the object, or
    of a later value.
    """

    user: str
    at: float
    uid: str
    annotation: str
    value: str  # for `force-delete`, the pod that may go, as namespace/name

    @property
    def subject(self) -> str:
        """What the entry is about. A record keeps the latest entry for each."""
        return self.value if self.annotation == names.FORCE_DELETE else self.annotation


def value_of(annotations: Mapping[str, str], key: str) -> str:
    """Return what an `Author` of this annotation vouches for. A pause includes its reason."""
    keys = (key, names.PAUSE_REASON) if key == names.PAUSED else (key,)
    return " ".join(annotations.get(each, "") for each in keys).strip()


def read_authors(annotations: Mapping[str, str], record: str, uid: str) -> list[Author]:
    """Return the entries of one of `RECORDS` that were written for the object with this UID."""
    if record not in annotations:
        return []
    try:
        found = msgspec.json.decode(annotations[record], type=list[Author])
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        return []
    return [each for each in found if each.uid == uid]


def present_authors(annotations: Mapping[str, str], record: str, uid: str) -> list[Author]:
    """Return those entries whose annotation still has the value that they set."""
    return [
        each
        for each in read_authors(annotations, record, uid)
        if each.annotation in annotations and each.value == value_of(annotations, each.annotation)
    ]


def encode_authors(authors: Iterable[Author]) -> str | None:
    """Return the value of a record with these entries, or None if there are none."""
    entries = list(authors)
    return msgspec.json.encode(entries).decode() if entries else None
