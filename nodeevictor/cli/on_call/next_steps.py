"""What to do about a hold, as commands to paste. None of them loses data without asking."""

from collections.abc import Iterator

from msgspec.structs import replace

from nodeevictor.cli.on_call.overview import Drain, Pause, Step, pauses_over
from nodeevictor.cli.session import Target
from nodeevictor.model import names
from nodeevictor.model.annotations import read_annotations
from nodeevictor.model.holds import Phase, Reason
from nodeevictor.model.observation import Health
from nodeevictor.upgrade.published import PublishedPolicy, PublishedState

_R = Reason
_REASONS = {reason.label: reason for reason in Reason}
_NOT_ASKED_FOR = (_R.MARK_DELAY, _R.DRAINER_AT_WORK, _R.NEEDS_REQUEST, _R.WITHDRAWN, _R.BACK_OFF)
_IN_THE_POLICY = (_R.INVALID_POLICY, _R.NO_SAFE_STRATEGY, _R.CLAIM_KEPT, _R.CROWDED_NODE)
_IN_THE_DAEMON = (_R.ACTION_FAILED, _R.INTERNAL_ERROR, _R.NOT_SYNCED)
_IN_A_BUDGET = (_R.BUDGET_FORBIDS, _R.BUDGET_EXHAUSTED)
_FOR_WANT_OF_ROOM = (_R.NO_ROOM, _R.NO_CAPACITY)
_BEHIND_ANOTHER = (_R.OTHER_ZONE_OPEN, _R.MAX_UNAVAILABLE, _R.TOO_FEW_COPIES)
_IN_A_MEMBER = (
    *(_R.MEMBER_DOWN, _R.MAINTENANCE_EXPIRED, _R.BELOW_MINIMUM, _R.STRANDED_CLAIM),
    _R.CIRCULAR_WAIT,
)
_IN_THE_DATABASE = (
    *(_R.LAST_COPY, _R.UNKNOWN_ZONE, _R.NO_SUCCESSOR, _R.STALLED, _R.UNHEALTHY, _R.NODE_LOST),
    *_IN_A_MEMBER,
)
_BY_ITSELF = "It goes on by itself. To follow it"
_NOT_FORCEABLE = (_R.BUDGET_FORBIDS, _R.POD_RETURNS, _R.NODE_LOST)


def next_steps(
    published: PublishedState, node: str, drain: Drain | None, target: Target
) -> list[Step]:
    """Return the commands that would help with the node, the most useful one first."""
    steps = [
        Step(purpose=purpose, command=target.command(*words))
        for purpose, *words in _steps(published, node, drain)
    ]
    resumes = [
        Step(purpose=f"End {pause.noun}", command=command)
        for pause in _pauses(published, node, drain)
        if (command := pause.resume_command(target))
    ]
    return steps + resumes if published.daemon.is_down else resumes + steps


def with_first_step(published: PublishedState, drain: Drain, target: Target) -> Drain:
    """Return the drain with its most useful command, if it needs a person to act."""
    steps = next_steps(published, drain.node, drain, target) if drain.held else []
    return replace(drain, next=next((s for s in steps if s.purpose != _BY_ITSELF), None))


def _pauses(published: PublishedState, node: str, drain: Drain | None) -> list[Pause]:
    policies = [policy.key for policy in published.policies_by_node.get(node, ())]
    return pauses_over(published, [node], [*policies, *(drain.policies if drain else ())])


_Words = tuple[str, ...]  # a purpose, and then its command


def _steps(published: PublishedState, node: str, drain: Drain | None) -> Iterator[_Words]:
    if published.daemon.is_down:
        own = published.daemon.namespace
        yield "Find out why the daemon is down", "kubectl", "-n", own, "describe", "pods"
        return
    if drain is None or not drain.held:
        yield from _at_rest(published, node, drain)
        return
    reason = _REASONS.get(drain.reason)
    if reason is None:  # not reported on, or by a newer daemon
        yield "Check the daemon and its webhook", "nodeevictor", "doctor"
        return
    if reason is _R.PAUSED and all(each.ends_by_itself for each in _pauses(published, node, drain)):
        yield _BY_ITSELF, "nodeevictor", "status", "--watch"
        return
    yield from _remedies(published, node, reason, _culprit(published, node, drain))
    if reason.phase is Phase.BLOCKED and node in published.nodes and published.is_marked(node):
        if published.nodes[node].spec.unschedulable:
            yield "Or stop the drainer, and keep the node", "kubectl", "uncordon", node
        if reason not in _NOT_FORCEABLE:
            purpose = "As a last resort, see what a forced release would lose; it asks first"
            yield purpose, "nodeevictor", "release", node, "--reason", f"held by {reason.label}"


def _at_rest(published: PublishedState, node: str, drain: Drain | None) -> Iterator[_Words]:
    if drain and drain.phase == Phase.RELEASED and published.is_marked(node):
        yield "The drain may go on. To see the databases recover", "nodeevictor", "status"
    elif node in published.policies_by_node:
        yield "See what draining it would take", "nodeevictor", "plan", node
    elif node in published.nodes:
        yield "Look for databases that no policy guards", "nodeevictor", "doctor"
    else:
        yield "See how the upgrade went", "nodeevictor", "report"


def _culprit(published: PublishedState, node: str, drain: Drain) -> PublishedPolicy | None:
    members = published.drains[node].members
    return next((published.policy(m.policy) for m in members if m.reason == drain.reason), None)


def _remedies(
    published: PublishedState, node: str, reason: Reason, policy: PublishedPolicy | None
) -> Iterator[_Words]:
    there = ("kubectl", "-n", policy.namespace) if policy else ("kubectl",)
    down = [m for m in policy.members if m.health is Health.DOWN and m.pod] if policy else []
    if reason is _R.PAUSED:
        yield "Then follow the drain", "nodeevictor", "status", "--watch"
    elif reason in _NOT_ASKED_FOR:
        flags = "--ignore-daemonsets", "--delete-emptydir-data"
        yield "Drain the node, which is held until that is safe", "kubectl", "drain", node, *flags
    elif reason in _IN_THE_POLICY and policy:
        yield "Change the policy, as the hold says", *there, "edit", "drainpolicy", policy.name
    elif reason in _IN_THE_DAEMON:
        logs = "logs", "-l", "app.kubernetes.io/name=nodeevictor", "--prefix", "--tail=100"
        yield "Read the daemon's log", "kubectl", "-n", published.daemon.namespace, *logs
    elif reason in _IN_A_BUDGET:
        yield "See what the PodDisruptionBudgets allow", *there, "get", "poddisruptionbudgets"
    elif reason in _FOR_WANT_OF_ROOM:
        yield (
            "See how many nodes to add, and where",
            "nodeevictor",
            "plan",
            *_as_drained(published, node),
        )
    elif reason in (_R.UNGUARDED_PODS, _R.POD_RETURNS):
        on_it = "--field-selector", f"spec.nodeName={node}"
        yield "See which pods are on the node", "kubectl", "get", "pods", "-A", *on_it
    elif reason in _BEHIND_ANOTHER and (ahead := _node_ahead(published, node, policy)):
        yield "It waits for another node. See what holds that", "nodeevictor", "explain", ahead
    elif reason in (*_IN_A_MEMBER, *_BEHIND_ANOTHER, _R.RECOVERING) and down:
        pod, home = down[0].pod, down[0].node or node
        if not down[0].scheduled and home != node and published.is_marked(home):
            purpose = (
                f"{pod} stays down until {home}, which has its disk, is replaced or uncordoned"
            )
            yield f"{purpose}. See how far that has come", "kubectl", "get", "node", home
        yield f"See why {pod} is not up", *there, "describe", "pod", pod
    elif reason in _IN_THE_DATABASE:
        yield "Look at the database's pods", *there, "get", "pods", "-o", "wide"
    elif reason is _R.POLICY_DELETED and policy:
        yield (
            "See why the deleted policy is still there",
            *there,
            "describe",
            "drainpolicy",
            policy.name,
        )
    elif reason.phase is Phase.BLOCKED:
        yield "Check the daemon, and whether it can read the database", "nodeevictor", "doctor"
    else:
        yield _BY_ITSELF, "nodeevictor", "status", "--watch"
    if reason is _R.NO_SAFE_STRATEGY:
        purpose = "Or, only if the node will come back with its disks"
        yield purpose, "kubectl", "annotate", "--overwrite", "node", node, f"{names.INTENT}=reboot"


def _as_drained(published: PublishedState, node: str) -> _Words:
    """Return the arguments with which `plan` looks at the drain that is under way."""
    evacuated = [
        n for n, v in published.nodes.items() if read_annotations(v.metadata.annotations).evacuate
    ]
    if node not in evacuated:
        return node, "--no-surge"
    return *sorted(name for name in evacuated if name in published.policies_by_node), "--evacuate"


def _node_ahead(published: PublishedState, node: str, policy: PublishedPolicy | None) -> str | None:
    moves = policy.state.drain_state.moves if policy else ()
    return next((m.node for m in moves if m.node != node and published.open_drain(m.node)), None)
