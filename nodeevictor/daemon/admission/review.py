"""Reads an AdmissionReview, as the API server sends it, into an eviction or a DELETE. Pure."""

import msgspec

from nodeevictor.daemon.admission.table import Deletion, Eviction
from nodeevictor.kube.objects import Compact, Node, Pod, PodCondition
from nodeevictor.model import names

_KINDS = {"pods": "pod", "persistentvolumeclaims": "pvc", "nodes": "node"}  # as kubectl calls them


class _Preconditions(Compact, frozen=True):
    uid: str | None = None


class _DeleteOptions(Compact, frozen=True):
    dry_run: tuple[str, ...] | None = None
    preconditions: _Preconditions | None = None
    grace_period_seconds: int | None = None


class _Meta(Compact, frozen=True):
    name: str = ""
    uid: str = ""
    annotations: dict[str, str] | None = None
    deletion_timestamp: str | None = None


class _Status(Compact, frozen=True):
    conditions: tuple[PodCondition, ...] = ()


class _Object(Compact, frozen=True):
    metadata: _Meta | None = None
    delete_options: _DeleteOptions | None = None
    status: _Status | None = None


class _User(Compact, frozen=True):
    username: str = ""


class _Resource(Compact, frozen=True):
    resource: str = ""


class _Request(Compact, frozen=True):
    uid: str
    name: str | None = None  # a DeleteCollection has none
    namespace: str | None = None
    operation: str = ""
    resource: _Resource = _Resource()
    user_info: _User = _User()
    dry_run: bool | None = None
    options: _DeleteOptions | None = None
    object: _Object | None = None
    old_object: msgspec.Raw = msgspec.Raw(b"null")


class _Review(Compact, frozen=True):
    request: _Request


def read_review(body: bytes) -> tuple[str, Eviction | Deletion]:
    """Return the review's UID and its request. Raises `msgspec.DecodeError`."""
    request = msgspec.json.decode(body, type=_Review).request
    if request.operation == "DELETE":
        return request.uid, _deletion(request)
    if request.name is None or request.namespace is None:
        raise msgspec.ValidationError("an eviction needs a name and a namespace")
    return request.uid, _eviction(request)


def _eviction(request: _Request) -> Eviction:
    body = request.object or _Object()
    options = body.delete_options or _DeleteOptions()
    annotations = (body.metadata.annotations if body.metadata else None) or {}
    return Eviction(
        namespace=request.namespace or "",
        name=request.name or "",
        username=request.user_info.username,
        token=annotations.get(names.EVICTOR, ""),
        requested_by=annotations.get("requested-by", ""),
        uid=(options.preconditions.uid if options.preconditions else None) or "",
        # `kubectl drain --dry-run=server` sets only the second.
        dry_run=bool(request.dry_run or options.dry_run),
        grace_period=_grace_period(options),
    )


def _deletion(request: _Request) -> Deletion:
    kind, raw = _KINDS.get(request.resource.resource, ""), request.old_object
    old = msgspec.json.decode(raw, type=_Object)
    meta, conditions = old.metadata or _Meta(), old.status.conditions if old.status else ()
    return Deletion(
        kind=kind,
        namespace=request.namespace or "",
        name=meta.name,
        uid=meta.uid,
        username=request.user_info.username,
        dry_run=bool(request.dry_run),
        grace_period=_grace_period(request.options or _DeleteOptions()),
        is_terminating=meta.deletion_timestamp is not None,
        is_forced=(meta.annotations or {}).get(names.FORCE_DELETE) == meta.uid,
        is_ready=any((each.type, each.status) == ("Ready", "True") for each in conditions),
        old_pod=msgspec.json.decode(raw, type=Pod) if kind == "pod" else None,
        old_node=msgspec.json.decode(raw, type=Node) if kind == "node" else None,
    )


def _grace_period(options: _DeleteOptions) -> int:
    return max(0, options.grace_period_seconds or 0)
