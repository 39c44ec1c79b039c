"""Records who paused, resumed, approved or forced.

Only an admission request says who makes a write, and it comes before the write, which may still be
refused. So the replica that is asked watches for the object's next version, and records the action
only if that version is the one that the user proposed.
"""

import asyncio
import contextlib
from collections.abc import Callable, Collection

import msgspec
import structlog
import tenacity

from nodeevictor.daemon.admission.annotation_review import Annotated, ProposedWrite
from nodeevictor.daemon.policy.registry import PolicyRegistry
from nodeevictor.daemon.runtime.credential import Credential
from nodeevictor.kube.client import Kube
from nodeevictor.kube.errors import ConflictError, KubeError, NotFoundError
from nodeevictor.kube.resources import BY_KIND, NODES
from nodeevictor.kube.watch import first_change
from nodeevictor.model import names
from nodeevictor.model.actions import Action, ActionReason
from nodeevictor.model.annotations import read_annotations
from nodeevictor.model.authors import Author, encode_authors, read_authors, value_of
from nodeevictor.model.clock import Clock
from nodeevictor.model.snapshot import Member
from nodeevictor.telemetry.events import Events, ObjectReference
from nodeevictor.telemetry.metrics import Metrics

log = structlog.get_logger()
_READ_WITHIN = 2.0  # less than the entry's timeout
_STORED_WITHIN = 35  # another webhook may take 30 s
_MOST_AWAITED = 200  # each has a connection to the API server
_ATTEMPTS = 8


class ActionRecorder:
    """Turns each stored action into an Event, a log line, a name on the object, and history.

    `add_history` is given the action, its object, and the nodes that it concerns.
    """

    def __init__(
        self,
        *,
        kube: Kube,
        policies: PolicyRegistry,
        credential: Credential,
        clock: Clock,
        events: Events,
        metrics: Metrics,
        add_history: Callable[[Action, ObjectReference, Collection[str]], None],
    ):
        self._kube = kube
        self._policies = policies
        self._credential = credential
        self._clock = clock
        self._events = events
        self._metrics = metrics
        self._add_history = add_history
        self._queue: asyncio.Queue[tuple[ProposedWrite, str]] = asyncio.Queue()
        self._awaited: list[ProposedWrite] = []  # the oldest first

    async def review(self, write: ProposedWrite) -> str:
        """Begin to wait for a write, and return why it is refused, or "" if it is allowed.

        No failure to record refuses a write.
        """
        is_ours = write.user == self._credential.username
        if write.records_set and not is_ours:
            return f"only nodeevictor sets {' and '.join(write.records_set)}"
        if write.dry_run or not write.actions or (is_ours and self._is_expiry(write)):
            return ""
        if len(self._awaited) >= _MOST_AWAITED:
            self._report_failure(write, "too many writes are awaited")
            return ""
        try:
            async with asyncio.timeout(_READ_WITHIN):
                found, version = await self._kube.list_with_version(
                    _collection(write), Annotated, selector="", fields=_by_name(write), attempts=1
                )
        except (KubeError, TimeoutError, msgspec.DecodeError) as error:
            self._report_failure(write, str(error) or "the API server gave no answer in time")
            return ""
        # A write that is based on an older version will conflict, and its retry is reviewed anew.
        if next((each.metadata.resource_version for each in found), None) == write.based_on:
            self._awaited.append(write)
            self._queue.put_nowait((write, version))
        return ""

    async def run(self) -> None:
        """Follow each awaited write until cancelled."""
        async with asyncio.TaskGroup() as tasks:
            while True:
                tasks.create_task(self._follow(*await self._queue.get()))

    def _is_expiry(self, write: ProposedWrite) -> bool:
        has_expired = read_annotations(write.old_annotations).pause_end <= self._clock()
        return has_expired and names.PAUSED not in write.new.metadata.annotations

    async def _follow(self, write: ProposedWrite, version: str) -> None:
        # A member's pod may be gone as soon as the write is stored.
        members = self._members_of(write.subject)
        try:
            if await self._is_stored(write, version):
                await self._record(write, members)
        except (KubeError, msgspec.DecodeError) as error:
            self._report_failure(write, str(error))

    async def _is_stored(self, write: ProposedWrite, version: str) -> bool:
        try:
            stored = await first_change(
                self._kube,
                _collection(write),
                Annotated,
                fields=_by_name(write),
                after=version,
                seconds=_STORED_WITHIN,
            )
            if stored is None or not stored.shows(write.new):
                return False
            # If a refused write is followed by just the same, only the later one was stored.
            alike = [
                each
                for each in self._awaited
                if each.based_on == write.based_on and stored.shows(each.new)
            ]
            self._awaited = [each for each in self._awaited if each not in alike[:-1]]
            return bool(alike) and alike[-1] is write
        finally:
            self._awaited = [each for each in self._awaited if each is not write]

    def _members_of(self, subject: ObjectReference) -> list[tuple[str, Member]]:
        """Return the members whose pod, claim or node this object is, each with its policy."""
        policies = self._policies
        if subject.kind == "Node":
            views = policies.views_on(subject.name)
        else:
            views = policies.views_in(subject.namespace)
        return [
            (view.key, member)
            for view in views
            for member in view.members.values()
            if member.pod_uid == subject.uid
            or (subject.kind, subject.name) == ("Node", member.node)
            or (subject.kind == "PersistentVolumeClaim" and subject.name in member.data_claims)
        ]

    async def _record(self, write: ProposedWrite, members: list[tuple[str, Member]]) -> None:
        subject, at = write.subject, self._clock()
        nodes = {member.node for _, member in members if member.node}
        for action in write.actions:
            is_forced = action.reason is ActionReason.FORCED
            message = action.sentence(f"{subject.kind} {subject.key}")
            self._events.emit(
                action.reason.value, message, subject, warning=is_forced, user=action.user
            )
            self._add_history(action, subject, [subject.name] if subject.kind == "Node" else nodes)
        for action in write.actions:
            key = action.annotation
            value = value_of(write.new.metadata.annotations, key)
            author = Author(user=write.user, at=at, uid=subject.uid, annotation=key, value=value)
            path = BY_KIND[subject.kind].path(subject.namespace, subject.name)
            if action.reason is ActionReason.PAUSED:
                await self._note(path, names.PAUSED_BY, author)
            elif key == names.FORCE_RELEASE:
                await self._note(path, names.FORCED_BY, author)
            elif key == names.FORCE_DELETE:
                await self._record_force_delete(author, members)

    async def _record_force_delete(self, author: Author, members: list[tuple[str, Member]]) -> None:
        """Raise the alert, and leave the name on each member's node, which outlasts its pod."""
        for policy, _ in members:
            self._metrics.forced_releases.note(policy, author.at)
        for policy, member in members:
            if member.node:
                pod = f"{policy.partition('/')[0]}/{member.pod}"
                entry = msgspec.structs.replace(author, uid="", value=pod)
                await self._note(NODES.path(name=member.node), names.FORCED_BY, entry)

    async def _note(self, path: str, record: str, author: Author) -> None:
        """Put an entry into a record, unless that has a later one for the same annotation."""
        async for attempt in tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type(ConflictError),
            stop=tenacity.stop_after_attempt(_ATTEMPTS),
            wait=tenacity.wait_random(0, 0.1),
            reraise=True,
        ):
            with attempt, contextlib.suppress(NotFoundError):
                await self._note_once(path, record, author)

    async def _note_once(self, path: str, record: str, author: Author) -> None:
        meta = (await self._kube.get(path, Annotated)).metadata
        if author.uid not in ("", meta.uid):  # an entry with none is for whichever node is there
            return
        entries = [
            *read_authors(meta.annotations, record, meta.uid),
            msgspec.structs.replace(author, uid=meta.uid),
        ]
        latest = {each.subject: each for each in sorted(entries, key=lambda each: each.at)}
        changes = {record: encode_authors(latest.values())}
        metadata = {"resourceVersion": meta.resource_version, "annotations": changes}
        await self._kube.patch(path, {"metadata": metadata})

    def _report_failure(self, write: ProposedWrite, error: str) -> None:
        subject = f"{write.subject.kind} {write.subject.key}"
        log.warning("action not recorded in full", object=subject, user=write.user, error=error)
        self._metrics.errors.labels("report").inc()


def _collection(write: ProposedWrite) -> str:
    return BY_KIND[write.subject.kind].path(write.subject.namespace)


def _by_name(write: ProposedWrite) -> str:
    return f"metadata.name={write.subject.name}"
