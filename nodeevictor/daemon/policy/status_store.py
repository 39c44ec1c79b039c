"""`StatusStore`: our copy of one policy, and the conflict-checked writes to it."""

from collections import deque
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from nodeevictor.api.policy import PolicyStatus
from nodeevictor.kube.client import Json, Kube
from nodeevictor.kube.objects import Policy
from nodeevictor.kube.resources import POLICIES
from nodeevictor.model import names
from nodeevictor.model.drain_state import DrainState
from nodeevictor.model.state import FORMAT_VERSION, State, StateError, decode_state, encode_state
from nodeevictor.model.text import as_plain_text
from nodeevictor.telemetry.events import ObjectReference

_VERSIONS_REMEMBERED = 64


class StatusStore:
    """The latest known version of one policy, and the only writer of its status and finalizer.

    Each write names the resourceVersion that it was decided on, and raises `ConflictError` if the
    policy has changed since. So two replicas can never both act on the same state.
    """

    def __init__(self, kube: Kube, policy: Policy):
        meta = policy.metadata
        self.namespace, self.name = meta.namespace, meta.name
        self.key = f"{meta.namespace}/{meta.name}"
        self.subject = ObjectReference("DrainPolicy", meta.name, meta.uid, meta.namespace)
        self._kube = kube
        self._superseded: deque[str] = deque(maxlen=_VERSIONS_REMEMBERED)
        self._intended: DrainState | None = None
        self._take(policy)

    @property
    def version(self) -> str:
        """The resourceVersion of our copy."""
        return self.policy.metadata.resource_version

    @property
    def drain_state(self) -> DrainState:
        """The drain state that is being stored, or else the stored one."""
        return self.state.drain_state if self._intended is None else self._intended

    def intend(self, drain_state: DrainState | None) -> None:
        """Record a drain state that is about to be stored, or with `None` that none is.

        Plans for other policies must count its moves from the moment that they are decided.
        """
        self._intended = drain_state

    def adopt(self, policy: Policy) -> None:
        """Take a version from the watch, unless one of our own writes has replaced it already."""
        if policy.metadata.resource_version not in self._superseded:
            self._take(policy)

    async def write(self, based_on: str, state: State, shown: PolicyStatus, *, force: bool) -> str:
        """Store the status if it differs or `force` is set, and return the new resourceVersion.

        A stored state that cannot be read is written back as it is.
        """
        status = as_plain_text(shown.as_json())
        before = {key: value for key, value in self.policy.status.items() if key != "state"}
        # A request is renewed every few seconds, which is worth no write of its own.
        unchanged = replace(state, last_request_at=self.state.last_request_at) == self.state
        if not force and (unchanged or self.damage) and status == before:
            return based_on
        if self.damage:
            status["state"] = self.policy.status["state"]
        else:
            status["state"] = encode_state(replace(state, counter=self.state.counter + 1))
        body = {
            "apiVersion": names.API_VERSION,
            "kind": "DrainPolicy",
            "metadata": {"name": self.name, "resourceVersion": based_on},
            "status": status,
        }
        path = POLICIES.path(self.namespace, self.name, "status")
        return self._wrote(based_on, await self._kube.replace(path, body))

    async def set_finalizer(self, based_on: str, *, present: bool) -> str:
        """Add or remove our finalizer if need be, and return the new resourceVersion."""
        meta = self.policy.metadata
        if (names.FINALIZER in meta.finalizers) == present or (present and meta.deletion_timestamp):
            return based_on
        finalizers: Sequence[str] = [each for each in meta.finalizers if each != names.FINALIZER]
        changes: dict[str, Any] = {
            "resourceVersion": based_on,
            "finalizers": [*finalizers, names.FINALIZER] if present else finalizers,
        }
        path = POLICIES.path(self.namespace, self.name)
        return self._wrote(based_on, await self._kube.patch(path, {"metadata": changes}))

    def _wrote(self, based_on: str, answer: Json) -> str:
        written = msgspec.convert(answer, Policy)
        if written.metadata.resource_version != based_on:
            self._superseded.append(based_on)
        if self.version == based_on:  # otherwise the watch has brought this write, or a later one
            self._take(written)
        return written.metadata.resource_version

    def _take(self, policy: Policy) -> None:
        self.policy = policy
        try:
            self.state, self.damage = decode_state(policy.status.get("state")), ""
        except StateError as error:
            self.state, self.damage = State(version=FORMAT_VERSION), str(error)
