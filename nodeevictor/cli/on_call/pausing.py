"""Sets and removes the annotations behind `pause` and `resume`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from nodeevictor.cli.exits import Exit, fail
from nodeevictor.cli.nodes import choose_nodes, named_policy
from nodeevictor.cli.on_call import overview
from nodeevictor.cli.on_call.annotating import TO_PAUSE, annotate
from nodeevictor.cli.on_call.approving import lift_halt, named_upgrade, upgrade_name
from nodeevictor.cli.on_call.overview import Pause
from nodeevictor.cli.screen import WARN, Page
from nodeevictor.cli.session import Session
from nodeevictor.cli.text import sentence
from nodeevictor.cluster.caches import annotations_of
from nodeevictor.cluster.upgrades import NodeUpgrade
from nodeevictor.kube.resources import BY_KIND
from nodeevictor.model import names
from nodeevictor.model.annotations import Annotations, pause_value
from nodeevictor.model.units import (
    ago,
    format_duration,
    format_instant,
    format_names,
    parse_instant,
)
from nodeevictor.upgrade.live.published import read_published, with_upgrades
from nodeevictor.upgrade.published import PublishedState

_LONGEST = 3650 * 24 * 3600.0


@dataclass(frozen=True, slots=True)
class Choice:
    """What to pause or resume: nodes and upgrades, a policy, or with none of them every drain."""

    named: Sequence[str] = ()  # nodes, and upgrades as upgrade/NAME
    selector: str | None = None
    policy: str | None = None
    namespace: str | None = None
    daemon_namespace: str | None = None


@dataclass(frozen=True, slots=True)
class Terms:
    """Why a pause is set, and when it ends: at a time, after some seconds, or never."""

    reason: str | None = None
    until: float | None = None
    seconds: float | None = None
    overwrite: bool = False  # it may shorten a pause that is there

    def end(self, now: float) -> float | None:
        """Return when the pause ends, or end the command if that time makes no sense."""
        end = self.until if self.seconds is None else math.ceil(now + self.seconds)
        if end is not None and end <= now:
            ends, it_is = format_instant(end), format_instant(now)
            fail(f"the pause would end at {ends}, and it is {it_is} already", Exit.USAGE)
        if end is not None and end - now > _LONGEST:
            fail("the pause would last over ten years: give it no end instead", Exit.USAGE)
        return end


@dataclass(frozen=True, slots=True)
class _Place:
    kind: str
    name: str  # with its namespace, if it has one
    annotations: Annotations
    upgrade: NodeUpgrade | None = None

    @property
    def path(self) -> str:
        namespace, _, name = self.name.rpartition("/")
        return BY_KIND[self.kind].path(namespace, name)

    def pause(self, now: float) -> Pause:
        return Pause.of(self.kind, self.name, self.annotations, now)


async def pause(session: Session, choice: Choice, terms: Terms) -> None:
    """Set the pause annotation on what was chosen, and say what the pause does not stop."""
    published = await read_published(session.kube, choice.daemon_namespace, choice.namespace)
    end, page = terms.end(published.now), Page()
    places = await _places(session, published, choice)
    for place in places:
        was, there = place.annotations, place.pause(published.now)
        # Its end would otherwise lift a pause that someone else still relies on.
        if was.paused and end is not None and end < was.pause_end and not terms.overwrite:
            stays = sentence(f"{there.subject} stays paused{was.pause_details}")
            page.line((f"{stays} To shorten that, pass --overwrite.", WARN))
            page.show()
            continue
        # A reason that an earlier pause left behind is not this one's.
        why = (was.pause_reason if was.paused and terms.reason is None else terms.reason) or None
        changes = {names.PAUSED: pause_value(end), names.PAUSE_REASON: why}
        await annotate(session, place.path, changes, role=TO_PAUSE)
        verb = "was already" if was.paused and was.paused_until == end else "is"
        until = "" if end is None else f" until {format_instant(end)}"
        if end is None and was.paused_until is not None:
            until = ", now with no end"
        page.line(sentence(f"{there.subject} {verb} paused{until}" + (f": {why}" if why else "")))
        page.show()
    if standing_down := published.daemon.standing_down:
        page.line((sentence(f"{standing_down}, so a pause holds no new drain"), WARN))
    else:
        page.line("Guarded pods stay held, and nothing new starts. Copies under way go on.")
    _warn_of_deadline(page, published, places)
    if end is None and choice.selector:
        undo = session.target.command("nodeevictor", "resume", "-l", choice.selector)
        page.command(undo, label="To go on: ")
    elif end is None and len(places) == 1:
        open_ended = Pause(kind=places[0].kind, name=places[0].name, reason=None)
        page.command(open_ended.resume_command(session.target), label="To go on: ")
    page.show()


async def resume(session: Session, choice: Choice, *, yes: bool = False) -> None:
    """End the pause of what was chosen, lift an upgrade's halt, and list the pauses that remain."""
    published = await read_published(session.kube, choice.daemon_namespace, choice.namespace)
    published, page = await with_upgrades(session.kube, published), Page()
    ended = set()
    for place in await _places(session, published, choice):
        there, upgrade = place.pause(published.now), place.upgrade
        halt = upgrade.status.halt if upgrade and upgrade.status else None
        if upgrade and halt and upgrade.source.metadata.annotations.get(names.RESUME) != halt.id:
            await lift_halt(session, upgrade, halt, yes=yes)
            # Whoever answers a halt does not mean to end a freeze too.
            if there.ends_by_itself or not place.annotations.paused:
                continue
        if place.annotations.paused or not choice.selector:
            removed = dict.fromkeys((names.PAUSED, names.PAUSE_REASON, names.PAUSED_BY))
            await annotate(session, place.path, removed, role=TO_PAUSE)
            outcome = "has ended" if place.annotations.paused else "was not set"
            page.line(sentence(f"{there.noun} {outcome}"))
            page.show()
            ended.add((place.kind, place.name))
    if choice.selector and not ended:
        page.line(sentence(f"no node that matches {choice.selector} was paused"))
    for other in overview.pauses_of(published):
        if (other.kind, other.name) not in ended:
            page.line((sentence(f"{other.subject} is still paused{other.details}"), WARN))
            if command := other.resume_command(session.target):
                page.command(command, indent=2)
    if published.daemon.is_down:
        page.line((sentence(f"nothing goes on yet, as {published.daemon.problem}"), WARN))
    page.show()


async def _places(session: Session, published: PublishedState, choice: Choice) -> list[_Place]:
    """Return the objects to annotate. Every name is checked before anything is written."""
    if choice.policy is not None:
        policy = named_policy(published, choice.policy, choice.namespace)
        return [_Place("DrainPolicy", policy.key, policy.annotations)]
    if not (choice.named or choice.selector):
        return [_Place("Namespace", _own_namespace(published, choice), published.annotations)]
    places, nodes = [], []
    for argument in dict.fromkeys(choice.named):
        if (name := upgrade_name(argument)) is None:
            nodes.append(argument)
        else:
            upgrade = await named_upgrade(session, name)
            places.append(_Place("NodeUpgrade", name, upgrade.annotations, upgrade))
    if nodes or choice.selector:
        for node in await choose_nodes(session, published, nodes, choice.selector):
            places.append(_Place("Node", node, annotations_of(published.nodes[node])))
    return places


def _own_namespace(published: PublishedState, choice: Choice) -> str:
    own = published.daemon.namespace
    # The annotation would do nothing on any other namespace, and look as if it had.
    homes = {policy.summary.daemon_namespace for policy in published.policies if policy.summary}
    if homes and own not in homes and not published.daemon.renewed_at:
        fail(f"the daemon runs in {format_names(homes)}, not in {own}", Exit.USAGE)
    if not (published.daemon.renewed_at or homes or choice.daemon_namespace):
        fail(f"no daemon is known to run in {own}: pass --daemon-namespace", Exit.CLUSTER)
    return own


def _warn_of_deadline(page: Page, published: PublishedState, places: Sequence[_Place]) -> None:
    paused = {(place.kind, place.name) for place in places}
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
