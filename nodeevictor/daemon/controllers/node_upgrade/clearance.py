"""The fresh check that nodes hold no needed data, guarded or not.

It is the judgement of `evacuate --wait`, made on the daemon's own views and on live lists.
"""

import asyncio
import contextlib
from collections.abc import Callable, Collection, Iterable, Sequence

from msgspec.structs import replace

from nodeevictor.cluster import lease
from nodeevictor.cluster.caches import Cluster, annotations_of
from nodeevictor.daemon.policy.registry import PolicyRegistry
from nodeevictor.daemon.runtime.leadership import Leadership
from nodeevictor.kube.client import Kube
from nodeevictor.model.clock import Clock
from nodeevictor.model.summary import PolicySummary
from nodeevictor.model.units import format_names
from nodeevictor.upgrade import blockers
from nodeevictor.upgrade.blockers import Obstacle
from nodeevictor.upgrade.live.contents import read_contents
from nodeevictor.upgrade.live.volumes import read_unguarded
from nodeevictor.upgrade.published import PublishedDaemon, PublishedPolicy, PublishedState
from nodeevictor.upgrade.trust import blind_spot, daemon_problem

_LISTS_GOOD_FOR = 5.0  # so that a platform's check of each node of a batch lists nothing again
_READING_SLACK = 5.0

Judge = Callable[[PublishedState, Collection[str]], Iterable[Obstacle]]


class Clearance:
    """Tells which nodes are clear. `summary_of` returns a policy's summary as of this moment."""

    def __init__(
        self,
        *,
        kube: Kube,
        cluster: Cluster,
        policies: PolicyRegistry,
        leadership: Leadership,
        clock: Clock,
        summary_of: Callable[[str], PolicySummary],
    ):
        self._kube = kube
        self._cluster = cluster
        self._policies = policies
        self._leadership = leadership
        self._clock = clock
        self._summary_of = summary_of
        self._last: tuple[float, set[str], set[str]] = 0, set(), set()  # when, nodes, databases

    async def check(
        self, nodes: Collection[str], databases: Collection[str], *, are_closed: bool = True
    ) -> tuple[set[str], list[Obstacle]]:
        """Return the nodes that are clear, and what stands against the others.

        `databases` have had a member there, and must be whole by a reading from this call.
        """

        def by_the_views(state: PublishedState, some: Collection[str]) -> Iterable[Obstacle]:
            return blockers.published_obstacles(state, some, databases, are_closed=are_closed)

        clear, found = self._sift(set(nodes), by_the_views)
        checked_at, checked, read = self._last
        is_repeat = self._clock() - checked_at < _LISTS_GOOD_FOR and read.issuperset(databases)
        if (found and not clear) or (is_repeat and clear <= checked):
            return clear, found

        began, state = self._clock(), self._state()
        contents = await read_contents(self._kube, state, clear)
        unguarded = await read_unguarded(self._kube, state)
        near = {claim.namespace for claim in contents.claims}
        to_read = {*databases, *(p.key for p in state.policies if p.namespace in near)}
        if unread := await self._read_again(to_read, began):
            return set(), [Obstacle(f"a fresh reading of {format_names(unread)} is due")]

        def by_everything(state: PublishedState, some: Collection[str]) -> Iterable[Obstacle]:
            yield from by_the_views(state, some)
            yield from blockers.unguarded_obstacles(unguarded, some)
            yield from (o for o in blockers.live_obstacles(state, contents) if o.node in some)

        clear, more = self._sift(clear, by_everything)
        self._last = self._clock() if clear or not more else 0, clear, set(databases)
        return clear, found + more

    async def with_unguarded_data(self, nodes: Collection[str]) -> set[str | None]:
        """Return those of the nodes that are known to have a local claim with no policy."""
        state = self._state()
        if any(blind_spot(policy, state.now) for policy in state.policies):
            return set()
        unguarded = await read_unguarded(self._kube, state)
        return {each.node for each in blockers.unguarded_obstacles(unguarded, nodes)}

    async def why_unguarded(self, nodes: Collection[str]) -> str:
        """Return why a platform's own drain of the nodes could destroy data, or ""."""
        unguarded = await read_unguarded(self._kube, self._state())
        state = self._state()
        causes = [daemon_problem(state)]
        causes += (each.cause for each in blockers.unguarded_obstacles(unguarded, nodes))
        for policy in state.policies:
            if why := blind_spot(policy, state.now):
                causes.append(f"{policy.key}: {why}")
            elif any(map(policy.members_on, nodes)) and not policy.holds("Guarded"):
                causes.append(f"{policy.key} is not Guarded")
        return next(filter(None, causes), "")

    def _sift(self, nodes: set[str], judge: Judge) -> tuple[set[str], list[Obstacle]]:
        """Drop the nodes that have an obstacle and judge again, since one can hide another."""
        state, found = self._state(), list[Obstacle]()
        while obstacles := list(judge(state, nodes)):
            found += obstacles
            if any(each.node is None for each in obstacles):
                return set(), found
            if not (nodes := nodes - {each.node for each in obstacles}):
                break
        return nodes, found

    async def _read_again(self, keys: Collection[str], since: float) -> Sequence[str]:
        """Wait for a reading of each database since that time, and return those with none."""

        def unread() -> list[str]:
            last = ((key, (view := self._policies.view(key)) and view.observation) for key in keys)
            return [key for key, reading in last if not reading or reading.taken_at < since]

        traits = [view.traits for key in keys if (view := self._policies.view(key)) and view.traits]
        limit = 2 * max((each.read_timeout for each in traits), default=0) + _READING_SLACK
        planned = asyncio.Event()
        unsubscribe = self._policies.subscribe(planned.set)
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(limit):
                    for key in keys:
                        self._policies.read_soon(key)
                    while unread():
                        planned.clear()
                        await planned.wait()
        finally:
            unsubscribe()
        return unread()

    def _state(self) -> PublishedState:
        """Return what the daemon would publish if it wrote everything at this moment."""
        cluster, policies = self._cluster, []
        for view in self._policies.views():
            policy = PublishedPolicy(view.policy)
            policy.summary = self._summary_of(view.key)
            policy.state = replace(view.state, drain_state=view.drain_state)
            policies.append(policy)
        notes = {lease.STANDING_DOWN: self._leadership.mode.value}
        return PublishedState(
            now=self._clock(),
            daemon=PublishedDaemon("", cluster.unsynced, notes=notes),
            policies=policies,
            nodes={node.metadata.name: node for node in cluster.nodes.items.values()},
            drains={},
            annotations=annotations_of(cluster.own_namespace),
        )
