"""Our copy of one policy, and the conflict-checked writes to it."""

from collections import deque
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from nodeevictor.api.policy import PolicyStatus
from nodeevictor.cluster.policy_cache import condensed, digested
from nodeevictor.kube.client import Json, Kube
from nodeevictor.kube.objects import Policy
from nodeevictor.kube.resources import POLICIES
from nodeevictor.kube.sharing import share
from nodeevictor.model import names
from nodeevictor.model.state import FORMAT_VERSION, State, StateError, decode_state, encode_state
from nodeevictor.model.text import as_plain_text
from nodeevictor.telemetry.events import ObjectReference

_VERSIONS_REMEMBERED = 64


class StatusStore:
    """Each write names the version that it was decided on, and raises `ConflictError` if stale."""

    def __init__(self, kube: Kube, policy: Policy):
        meta = policy.metadata
        self.namespace, self.name = meta.namespace, meta.name
        self.key = f"{meta.namespace}/{meta.name}"
        self.subject = ObjectReference("DrainPolicy", meta.name, meta.uid, meta.namespace)
        self._kube = kube
        self._superseded: deque[str] = deque(maxlen=_VERSIONS_REMEMBERED)
        self.state = State(version=FORMAT_VERSION)
        self._take(policy)

    @property
    def version(self) -> str:
        return self.policy.metadata.resource_version

    def adopt(self, policy: Policy) -> None:
        """The watch can trail our own writes, and must not take us back."""
        if policy.metadata.resource_version not in self._superseded:
            self._take(policy)

    async def write(
        self, based_on: str, state: State, summary: PolicyStatus, *, force: bool
    ) -> str:
        """Stores the status if it differs, or if `force`d. Returns the version to go on from."""
        status = as_plain_text(summary.as_json())
        shown = {key: value for key, value in self.policy.status.items() if key != "state"}
        # A request is renewed every few seconds, which is worth no write of its own.
        unchanged = replace(state, last_request_at=self.state.last_request_at) == self.state
        if not force and (unchanged or self.damage) and digested(status) == shown:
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
        version = self._wrote(based_on, await self._kube.replace(path, body))
        self.state = share(self.state, state)
        return version

    async def set_finalizer(self, based_on: str, *, present: bool) -> str:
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
        written = condensed(msgspec.convert(answer, Policy))
        if written.metadata.resource_version != based_on:
            self._superseded.append(based_on)
        if self.version == based_on:  # otherwise the watch has brought this write, or a later one
            self._take(written)
        return written.metadata.resource_version

    def _take(self, policy: Policy) -> None:
        self.policy = policy
        try:
            stored = decode_state(policy.status.get("state"))
            self.state, self.damage = share(stored, self.state), ""
        except StateError as error:
            self.state, self.damage = State(version=FORMAT_VERSION), str(error)
