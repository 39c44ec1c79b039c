"""Reads the AdmissionReview of a write that changes one of our annotations. Pure."""

from dataclasses import dataclass
from typing import Any

import msgspec

from nodeevictor.kube import resources
from nodeevictor.kube.objects import Compact, Identity
from nodeevictor.model.actions import Action, actions_in
from nodeevictor.model.authors import RECORDS
from nodeevictor.telemetry.events import ObjectReference


class _Meta(Identity, frozen=True):
    annotations: dict[str, str] = {}
    managed_fields: list[Any] = []


class _Halt(Compact, frozen=True):
    id: str = ""


class _Status(Compact, frozen=True):
    halt: _Halt | None = None


class Annotated(Compact, frozen=True):
    """Any object, with what tells one write of its annotations from another."""

    metadata: _Meta
    status: _Status | None = None

    def shows(self, proposed: "Annotated") -> bool:
        """Whether this stored version is the proposed one.

        `managedFields` has the program and the second of each write.
        """
        ours = msgspec.structs.replace(self.metadata, resource_version="")
        return ours == msgspec.structs.replace(proposed.metadata, resource_version="")


class _User(Compact, frozen=True):
    username: str


class _Kind(Compact, frozen=True):
    kind: str


class _Request(Compact, frozen=True):
    uid: str
    kind: _Kind
    user_info: _User
    object: Annotated
    old_object: Annotated | None = None
    dry_run: bool | None = None


class _Review(Compact, frozen=True):
    request: _Request


@dataclass(frozen=True, slots=True, kw_only=True)
class ProposedWrite:
    """A write that the API server is about to store, unless something else refuses it."""

    user: str
    subject: ObjectReference
    old: Annotated | None  # None if the write creates the object
    new: Annotated
    dry_run: bool

    @property
    def based_on(self) -> str | None:
        """The resourceVersion that the write would replace."""
        return self.old.metadata.resource_version if self.old else None

    @property
    def old_annotations(self) -> dict[str, str]:
        """The annotations before the write."""
        return self.old.metadata.annotations if self.old else {}

    @property
    def actions(self) -> list[Action]:
        """What the user does by this write."""
        halt = self.old.status.halt if self.old and self.old.status else None
        return actions_in(
            self.old_annotations,
            self.new.metadata.annotations,
            kind=self.subject.kind,
            uid=self.subject.uid,
            halt=halt.id if halt else "",
            user=self.user,
        )

    @property
    def records_set(self) -> list[str]:
        """The daemon's records that the write sets. One on a new object cannot name its UID."""
        old, new = self.old_annotations, self.new.metadata.annotations
        return [key for key in RECORDS if self.old and key in new and new[key] != old.get(key)]


def read_annotation_review(body: bytes) -> tuple[str, ProposedWrite]:
    """Return the review's UID and its write. Raises `msgspec.DecodeError`."""
    request = msgspec.json.decode(body, type=_Review).request
    meta, kind = request.object.metadata, request.kind.kind
    has_path = all(map(resources.can_be_a_name, (meta.name, meta.namespace or "none")))
    if kind not in resources.BY_KIND or not has_path:
        raise msgspec.ValidationError("it is of no object that the webhook is registered for")
    return request.uid, ProposedWrite(
        user=request.user_info.username,
        subject=ObjectReference(kind, meta.name, meta.uid, meta.namespace),
        old=request.old_object,
        new=request.object,
        dry_run=bool(request.dry_run),
    )
