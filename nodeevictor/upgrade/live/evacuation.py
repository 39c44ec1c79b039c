"""Sets and removes the `evacuate` annotation, and waits for proof that the nodes are empty."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import Callable, Mapping, Sequence

from nodeevictor.kube.client import Kube
from nodeevictor.kube.errors import ApiError, KubeError, UnreachableError
from nodeevictor.kube.objects import Named, Node
from nodeevictor.kube.resources import NODES
from nodeevictor.model import names
from nodeevictor.model.annotations import read_annotations
from nodeevictor.model.summary import LONGEST_TOKEN
from nodeevictor.model.units import format_names
from nodeevictor.upgrade import blockers
from nodeevictor.upgrade.blockers import Obstacle
from nodeevictor.upgrade.live.contents import read_contents
from nodeevictor.upgrade.live.listing import ATTEMPTS, Refusals
from nodeevictor.upgrade.live.published import read_published
from nodeevictor.upgrade.live.volumes import read_unguarded
from nodeevictor.upgrade.plan.result import Result
from nodeevictor.upgrade.published import PublishedState
from nodeevictor.upgrade.trust import blind_spot, daemon_problem

_SHORTEST_PAUSE = 0.5
_LONGEST_PAUSE = 5.0
_BUSY_SHARE = 0.2  # of the time, at most, goes on reading the cluster
_TOKEN_GOOD_FOR = 180.0  # twice the longest that a reading may take


class AbandonedError(Exception):
    """The wait is over without an answer: waiting longer cannot show that the nodes are empty."""


def is_evacuated(node: Node) -> bool:
    """Return whether the node has the `evacuate` annotation, or its turn in an upgrade."""
    return read_annotations(node.metadata.annotations).evacuate


def _are_all_members_known(published: PublishedState) -> bool:
    return not (
        daemon_problem(published) or any(blind_spot(p, published.now) for p in published.policies)
    )


def in_waves(nodes: list[str], plan: Result) -> list[list[str]]:
    """Return the nodes in two groups to annotate in turn: the plan's first zones, then the rest.

    The daemon starts with what it sees first, so this makes it follow the plan that was shown.
    """
    firsts = {step.policy: step.nodes for step in reversed(plan.steps)}
    later = {name for step in plan.steps for name in step.nodes}.difference(*firsts.values())
    return [[n for n in nodes if n not in later], [n for n in nodes if n in later]]


async def annotate(kube: Kube, node: Node, annotations: Mapping[str, str | None]) -> None:
    """Set or remove annotations on a node. The UID keeps them off a new node of the same name."""
    changes = {"uid": node.metadata.uid, "annotations": annotations}
    await kube.patch(NODES.path(name=node.metadata.name), {"metadata": changes})


class EvacuationWaiter:
    """Polls an evacuation until its nodes are shown to hold no guarded data.

    It remembers every policy that was ever involved, which one poll could not show. `describe` puts
    a failure of the API server into words.
    """

    def __init__(
        self,
        kube: Kube,
        published: PublishedState,
        nodes: Sequence[str],
        selector: str | None,
        describe: Callable[[KubeError], str] = str,
    ):
        self.published = published
        self.nodes = nodes
        self.blockers = [Obstacle("nothing has been read yet")]
        self._kube = kube
        self._describe = describe
        self._selector = selector
        self._watched = blockers.involved(published, nodes)
        self._asked: tuple[Node, float] | None = None  # where the token is, and since when
        self._is_token_set = False
        self._unguarded: list[Obstacle] | None = None  # as last looked for
        self._refusals = Refusals()

    async def follow(self, show: Callable[[], None], until: Callable[[], bool]) -> None:
        """Poll until no obstacle is left or `until()` is true. Calls `show` after each poll."""
        began = time.monotonic()
        try:
            while True:
                looked_at = time.monotonic()
                self.blockers = await self._look_despite_outages()
                show()
                if not self.blockers or until():
                    return
                now = time.monotonic()
                patience = 0 if self._asked else min(_LONGEST_PAUSE, (now - began) / 60)
                await asyncio.sleep(max(_SHORTEST_PAUSE, patience, (now - looked_at) / _BUSY_SHARE))
        finally:
            with contextlib.suppress(KubeError):  # a token that is left behind does no harm
                if self._is_token_set and (carrier := self._carrier()):
                    await annotate(self._kube, carrier, {names.CONFIRM: None})

    async def _look_despite_outages(self) -> list[Obstacle]:
        """Poll once, and count an outage of the API server as an obstacle.

        A control plane is often upgraded along with the nodes.
        """
        try:
            found = await self._look()
        except (UnreachableError, ApiError) as error:
            self._refusals.raise_if_lasting(error)
            self._asked = None
            return [Obstacle(self._describe(error))]
        self._refusals.clear()
        return found

    async def _look(self) -> list[Obstacle]:
        published = self.published = await read_published(
            self._kube, self.published.daemon.namespace
        )
        self._check_still_wanted()
        self._watched |= blockers.involved(published, self.nodes)
        found = list(blockers.published_obstacles(published, self.nodes, self._watched))
        if not found:
            contents = await read_contents(self._kube, published, self.nodes)
            found = list(blockers.live_obstacles(published, contents))
        # The search for unguarded claims lists every pod, so it runs only at the start and the end.
        if not found or (self._unguarded is None and _are_all_members_known(published)):
            claims = await read_unguarded(self._kube, published)
            self._unguarded = blockers.unguarded_obstacles(claims, self.nodes)
        if found := [*(self._unguarded or ()), *found]:
            self._asked = None
            return found
        await self._check_selector()
        return await self._confirm()

    async def _confirm(self) -> list[Obstacle]:
        """Return an obstacle until every policy has read its database again.

        The summaries that show the nodes as clear can be minutes old. So this puts a random token
        on a node, and each policy publishes the token once it has taken a newer reading.
        """
        carrier, waiting = self._carrier(), [policy.key for policy in self.published.policies]
        if carrier is None:
            raise AbandonedError("the nodes were deleted before they were shown to be empty")
        # Another command's token serves as well, since it was set after ours.
        token = carrier.metadata.annotations.get(names.CONFIRM, "")[:LONGEST_TOKEN]
        place, since = self._asked or (None, 0.0)
        is_ours = place is not None and place.metadata.uid == carrier.metadata.uid
        if token and is_ours and time.monotonic() - since < _TOKEN_GOOD_FOR:
            waiting = blockers.unconfirmed(self.published, token)
        else:
            self._asked, self._is_token_set = None, True
            await annotate(self._kube, carrier, {names.CONFIRM: secrets.token_hex(8)})
            self._asked = carrier, time.monotonic()
        return [Obstacle(f"a fresh reading of {format_names(waiting)} is due")] if waiting else []

    def _carrier(self) -> Node | None:
        return next(filter(None, map(self.published.nodes.get, self.nodes)), None)

    def _check_still_wanted(self) -> None:
        present = filter(None, map(self.published.nodes.get, self.nodes))
        if dropped := [node.metadata.name for node in present if not is_evacuated(node)]:
            raise AbandonedError(f"the evacuation of {format_names(dropped)} was cancelled")
        if gone := self._watched - {policy.key for policy in self.published.policies}:
            raise AbandonedError(
                f"the DrainPolicy {format_names(gone)} was deleted, so its data cannot be followed"
            )

    async def _check_selector(self) -> None:
        """Give up if a new node matches the selector, since the data may have moved onto it."""
        if self._selector:
            found = await self._kube.list_all(
                NODES.path(), Named, selector=self._selector, attempts=ATTEMPTS
            )
            if new := {node.metadata.name for node in found} - set(self.nodes):
                raise AbandonedError(
                    f"{format_names(new)} now matches {self._selector} too, and is not being "
                    "evacuated: run this again"
                )
