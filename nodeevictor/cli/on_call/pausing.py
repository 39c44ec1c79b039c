"""Sets and removes the annotations behind `pause` and `resume`."""

from collections.abc import Sequence
from dataclasses import dataclass

from nodeevictor.cli.exits import Exit, fail
from nodeevictor.cli.nodes import choose_nodes
from nodeevictor.cli.on_call import overview
from nodeevictor.cli.on_call.overview import Pause
from nodeevictor.cli.screen import WARN, Page
from nodeevictor.cli.session import Session
from nodeevictor.cli.text import sentence
from nodeevictor.kube import resources
from nodeevictor.model import names
from nodeevictor.model.schema import nearest
from nodeevictor.model.units import ago, format_duration, format_names, parse_instant
from nodeevictor.upgrade.live.published import read_published
from nodeevictor.upgrade.published import PublishedPolicy, PublishedState


@dataclass(frozen=True, slots=True)
class Choice:
    """What to pause or resume: some nodes, a policy, or with neither of them every drain."""

    nodes: Sequence[str]
    policy: str | None
    namespace: str | None
    daemon_namespace: str | None


@dataclass(frozen=True, slots=True)
class _Place:
    pause: Pause  # as it is, or as it would be
    path: str
    is_paused: bool


async def pause(session: Session, choice: Choice, reason: str | None) -> None:
    """Set the pause annotation on what was chosen, and say what the pause does not stop."""
    published, page = (
        await read_published(session.kube, choice.daemon_namespace, choice.namespace),
        Page(),
    )
    places = await _places(session, published, choice)
    for place in places:
        # A reason that an earlier pause left behind is not this one's.
        why = (place.pause.reason if reason is None else reason) or None
        await _annotate(session, place, "true", why)
        verb = "was already" if place.is_paused else "is"
        page.line(sentence(f"{place.pause.subject} {verb} paused" + (f": {why}" if why else "")))
        page.show()
    if why := published.daemon.standing_down:
        page.line((sentence(f"{why}, so a pause holds no new drain"), WARN))
    else:
        page.line("Guarded pods stay held, and nothing new starts. Copies under way go on.")
    _warn_of_deadline(page, published, places)
    if len(places) == 1:
        page.command(places[0].pause.resume_command(session.target), label="To go on: ")
    page.show()


async def resume(session: Session, choice: Choice) -> None:
    """Remove the pause annotation from what was chosen, and list the pauses that remain."""
    published, page = (
        await read_published(session.kube, choice.daemon_namespace, choice.namespace),
        Page(),
    )
    places = await _places(session, published, choice)
    for place in places:
        await _annotate(session, place, None, None)
        outcome = "has ended" if place.is_paused else "was not set"
        page.line(sentence(f"{place.pause.noun} {outcome}"))
        page.show()
    ended = [place.pause for place in places]
    for other in (each for each in overview.pauses_of(published) if each not in ended):
        why = f": {other.reason}" if other.reason else ""
        page.line((sentence(f"{other.subject} is still paused{why}"), WARN))
        page.command(other.resume_command(session.target), indent=2)
    if published.daemon.is_down:
        page.line((sentence(f"nothing goes on yet, as {published.daemon.problem}"), WARN))
    page.show()


async def _annotate(session: Session, place: _Place, value: str | None, why: str | None) -> None:
    annotations = {names.PAUSED: value, names.PAUSE_REASON: why}
    await session.kube.patch(place.path, {"metadata": {"annotations": annotations}})


async def _places(session: Session, published: PublishedState, choice: Choice) -> list[_Place]:
    """Return the objects to annotate. Every name is checked before anything is written."""
    if choice.nodes:
        nodes = await choose_nodes(session, published, choice.nodes, None)
        chosen = [("Node", node, resources.NODES.path(name=node)) for node in nodes]
    elif choice.policy is not None:
        policy = _policy(published, choice.policy, choice.namespace)
        chosen = [("DrainPolicy", policy.key, resources.POLICIES.path(*policy.key.split("/")))]
    else:
        own = published.daemon.namespace
        # The annotation would do nothing on any other namespace, and look as if it had.
        homes = {policy.summary.daemon_namespace for policy in published.policies if policy.summary}
        if homes and own not in homes and not published.daemon.renewed_at:
            fail(f"the daemon runs in {format_names(homes)}, not in {own}", Exit.USAGE)
        if not (published.daemon.renewed_at or homes or choice.daemon_namespace):
            fail(f"no daemon is known to run in {own}: pass --daemon-namespace", Exit.CLUSTER)
        chosen = [("Namespace", own, resources.NAMESPACES.path(name=own))]
    in_effect = {(each.kind, each.name): each for each in overview.pauses_of(published)}
    return [
        _Place(
            in_effect.get((kind, name), Pause(kind=kind, name=name, reason=None)),
            path,
            (kind, name) in in_effect,
        )
        for kind, name, path in chosen
    ]


def _policy(published: PublishedState, name: str, namespace: str | None) -> PublishedPolicy:
    found = [policy for policy in published.policies if name in (policy.key, policy.name)]
    if len(found) > 1:
        places = format_names(policy.namespace for policy in found)
        fail(f"there is a DrainPolicy {name} in each of {places}: choose with -n", Exit.USAGE)
    if not found:
        keys = [policy.key for policy in published.policies]
        where = f" in {namespace}" if namespace else ""
        hint = f"; the nearest is {nearest(name, keys)}" if keys else ""
        fail(f"there is no DrainPolicy {name}{where}{hint}", Exit.USAGE)
    return found[0]


def _warn_of_deadline(page: Page, published: PublishedState, places: Sequence[_Place]) -> None:
    paused = {(place.pause.kind, place.pause.name) for place in places}
    deadlines = [
        (parse_instant(drain.deadline), node)
        for node, drain in published.drains.items()
        if drain.deadline and drain.ended_at is None
        if paused & {("Namespace", published.daemon.namespace), ("Node", node)}
        or any(("DrainPolicy", member.policy) in paused for member in drain.members)
    ]
    if deadlines:
        at, node = min(deadlines)
        left = at - published.now
        when = f"is in {format_duration(left)}" if left >= 1 else f"was {ago(at, published.now)}"
        page.line((f"The platform is not paused: its deadline for {node} {when}.", WARN))
