"""What the daemon has published, decoded: our resources and its Lease."""

import contextlib
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pydantic import ValidationError

from nodeevictor.cluster import lease
from nodeevictor.cluster.signals import read_signals
from nodeevictor.cluster.upgrades import NodeUpgrade
from nodeevictor.kube.object_watch import Document
from nodeevictor.kube.objects import Node, Pod, Policy
from nodeevictor.model import drainers, names
from nodeevictor.model.annotations import Annotations, read_annotations
from nodeevictor.model.conditions import Condition
from nodeevictor.model.node_drain import NodeDrainStatus
from nodeevictor.model.observation import Health
from nodeevictor.model.state import FORMAT_VERSION, State, StateError, decode_state
from nodeevictor.model.summary import REFRESH_AT_REST, MemberSummary, PolicySummary, decode_summary
from nodeevictor.model.units import ago, format_duration, parse_instant

_MISSED_READINGS = 3
_DEFAULT_INTERVAL = 60.0
_STALE_IN_A_DRAIN = 120.0


class PublishedPolicy:
    """A DrainPolicy with its status decoded: the conditions, the state and the summary.

    The summary is stored as `status.outline`. It is None if it is missing or cannot be read.
    """

    def __init__(self, source: Policy):
        meta = source.metadata
        self.source, self.namespace, self.name = source, meta.namespace, meta.name
        self.key = f"{meta.namespace}/{meta.name}"
        self.annotations = read_annotations(meta.annotations, meta.uid)
        self.summary: PolicySummary | None = decode_summary(source.status.get("outline"))
        self.conditions: dict[str, Condition] = {}
        for raw in source.status.get("conditions", ()):
            with contextlib.suppress(ValidationError):
                condition = Condition.model_validate(raw, extra="ignore")
                self.conditions[condition.type] = condition
        self._damage = ""
        try:
            self.state = decode_state(source.status.get("state"))
        except StateError as error:  # a newer daemon may read it very well
            self.state, self._damage = State(version=FORMAT_VERSION), str(error)

    @property
    def members(self) -> Sequence[MemberSummary]:
        """The members that the summary lists, or none if there is no summary."""
        return self.summary.members if self.summary else ()

    def members_on(self, node: str) -> list[MemberSummary]:
        """Return the members with a pod or a local disk on the node, but for drained ones."""
        return self._by_node.get(node, [])

    @functools.cached_property
    def _by_node(self) -> dict[str | None, list[MemberSummary]]:
        found: dict[str | None, list[MemberSummary]] = {}
        for member in self.members:
            if member.health is not Health.DRAINED:
                found.setdefault(member.node, []).append(member)
        return found

    def guards(self, pod: Pod) -> bool:
        """Return whether the policy's stored selector selects the pod."""
        pod_selector = self.state.pod_selector
        return pod.metadata.namespace == self.namespace and bool(
            pod_selector and pod_selector.includes(pod)
        )

    def holds(self, condition: str) -> bool:
        """Return whether the condition of this type has the status True."""
        return condition in self.conditions and self.conditions[condition].status == "True"

    def staleness(self, now: float) -> str:
        """Return why the status cannot be relied on, as a clause, or "" if it can."""
        status, summary = self.source.status, self.summary
        if not status:
            return "the daemon has not seen it yet"
        if status.get("observedGeneration") != self.source.metadata.generation:
            return "the daemon has not seen its last change yet"
        if self._damage:
            return self._damage
        if summary is None:
            return "it has no outline: the CRDs, the daemon and this command must be one release"
        interval = summary.traits.rest_interval if summary.traits else _DEFAULT_INTERVAL
        limit = _STALE_IN_A_DRAIN if self.state.drain_state.moves else REFRESH_AT_REST
        age = now - (summary.read_at or summary.written_at)
        if summary.traits and age > limit + _MISSED_READINGS * interval:
            return f"its last published reading is {format_duration(age)} old"
        return ""


@dataclass(frozen=True, slots=True)
class PublishedDaemon:
    """What the daemon's Lease shows: whether a replica leads, and what it has noted there."""

    namespace: str
    problem: str  # a clause; empty while a replica leads
    is_known: bool = True  # False if we may not read the Lease
    leader: str = ""
    renewed_at: float | None = None
    notes: Mapping[str, str] | None = None

    @property
    def is_down(self) -> bool:
        """Whether the Lease could be read, and shows no working leader."""
        return self.is_known and bool(self.problem)

    @property
    def standing_down(self) -> str:
        """Why the daemon takes on no new drain, as a clause, or "" if it takes them on."""
        return (self.notes or {}).get(lease.STANDING_DOWN, "")

    def note(self, name: str) -> str:
        """Return one of the daemon's annotations on the Lease, or "" if it is not set."""
        return (self.notes or {}).get(f"{names.GROUP}/{name}", "")


@dataclass(frozen=True)
class PublishedState:
    """Everything that the daemon has published, and the cluster's nodes, at one moment."""

    now: float  # the API server's, so that a wrong clock here makes nothing look stale or fresh
    daemon: PublishedDaemon
    policies: Sequence[PublishedPolicy]
    nodes: Mapping[str, Node]
    drains: Mapping[str, NodeDrainStatus]  # none from an earlier node of the same name
    annotations: Annotations  # on the daemon's namespace
    upgrades: Sequence[NodeUpgrade] = ()  # only after `with_upgrades`
    upgrades_problem: str = ""  # a clause, if they could not be read

    @functools.cached_property
    def drainers(self) -> drainers.Table:
        """The table of drainers that the daemon uses, from the newest summary."""
        outlines = [policy.summary for policy in self.policies if policy.summary]
        rows = max(outlines, key=lambda each: each.written_at).drainers if outlines else ()
        with contextlib.suppress(ValidationError):
            return drainers.extended(drainers.Drainer.model_validate(row) for row in rows)
        return drainers.built_in()

    def policy(self, key: str) -> PublishedPolicy | None:
        """Return the policy with this namespace/name, or None."""
        return next((policy for policy in self.policies if policy.key == key), None)

    def upgrade_of(self, node: str) -> NodeUpgrade | None:
        """Return the upgrade that the node belongs to or, if it has gone, belonged to."""
        return self._upgrades_by_node.get(node)

    @functools.cached_property
    def _upgrades_by_node(self) -> Mapping[str, NodeUpgrade]:
        return {
            node.name: upgrade
            for upgrade in sorted(self.upgrades, key=lambda e: e.source.metadata.creation_timestamp)
            for node in (upgrade.status.nodes if upgrade.status else ())
            if node.name not in self.nodes or self.nodes[node.name].metadata.uid == node.uid
        }

    def is_marked(self, name: str) -> bool:
        """Return whether the node has a cordon, taint or annotation that announces a drain."""
        return name in self.nodes and read_signals(self.nodes[name], self.drainers).is_marked

    def open_drain(self, name: str) -> NodeDrainStatus | None:
        """Return the status of the node's NodeDrain, unless there is none or it has ended."""
        drain = self.drains.get(name)
        return drain if drain and drain.ended_at is None else None

    @functools.cached_property
    def policies_by_node(self) -> Mapping[str, Sequence[PublishedPolicy]]:
        """The policies that have a member on each node."""
        found: dict[str, list[PublishedPolicy]] = {}
        for policy in self.policies:
            for node in {m.node for m in policy.members if m.health is not Health.DRAINED}:
                if node:
                    found.setdefault(node, []).append(policy)
        return found


def evaluate_lease(found: Document | None, namespace: str, now: float) -> PublishedDaemon:
    """Return what a Lease, or the lack of one, shows of the daemon."""
    if found is None:
        return PublishedDaemon(namespace, f"the daemon is not running: {namespace} has no Lease")
    try:
        renewed_at = parse_instant(str(found.spec.get("renewTime")))
    except ValueError:
        renewed_at = None
    holder, problem = lease.holder_of(found), ""
    if not holder or renewed_at is None:
        problem = "the daemon is down: no replica holds its Lease"
    elif now - renewed_at > lease.duration_of(found):
        problem = f"the daemon is down: its last sign of life was {ago(renewed_at, now)}"
    elif renewed_at - now > lease.duration_of(found):
        problem = (
            f"the daemon's clock is {format_duration(renewed_at - now)} ahead of the cluster's"
        )
    leader = holder.partition("_")[0]
    return PublishedDaemon(namespace, problem, True, leader, renewed_at, found.metadata.annotations)
