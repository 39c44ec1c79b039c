"""Reads an OpenSearch cluster, and changes its allocation settings."""

import asyncio
import dataclasses
from collections.abc import Mapping, Sequence

from nodeevictor.drivers.common import copying
from nodeevictor.drivers.common.access import Access, Keyring
from nodeevictor.drivers.common.contract import (
    DriverError,
    Roster,
    Seat,
    Surroundings,
    why_not_running,
)
from nodeevictor.drivers.common.endpoint import is_pod_address
from nodeevictor.drivers.common.labelled import LabelledPods
from nodeevictor.drivers.common.membership import seat_pods
from nodeevictor.drivers.common.volumes import OPENSEARCH
from nodeevictor.drivers.opensearch import allocation, membership, observation, rest, warnings
from nodeevictor.drivers.opensearch.authority import operator_authority
from nodeevictor.drivers.opensearch.cluster_state import (
    Census,
    Voice,
    Voices,
    find_spokesman,
    may_be_refounded,
    take_census,
    unformed,
)
from nodeevictor.drivers.opensearch.observation import OpenSearchReading
from nodeevictor.drivers.opensearch.placement import Rules
from nodeevictor.drivers.opensearch.settings import Settings
from nodeevictor.drivers.opensearch.spec import OpenSearchSpec
from nodeevictor.drivers.opensearch.statuses import DEAD_AFTER, spare_members, standings
from nodeevictor.kube.objects import Pod
from nodeevictor.model.drain_state import Move, Strategy
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.observation import Health, Reading, Traits
from nodeevictor.model.plan import Finish, Prepare
from nodeevictor.model.selectors import Scope

_CLUSTER = "/cluster"  # the memo's key for the cluster's UUID, which is no pod's name
_SHARDLESS = "/shardless"  # and for the members with no data role, which the absent cannot tell
_EXPANSION_KEPT = 300.0  # to read it, the manager writes out every mapping


class OpenSearchDriver:
    traits = Traits(
        strategies=frozenset(Strategy),
        sees_data=True,
        settle=10,
        drain_interval=2,
        rest_interval=30,
        max_reading_age=15,
        read_timeout=40,
    )

    def __init__(self, spec: OpenSearchSpec, surroundings: Surroundings):
        self._spec = spec
        self._clock = surroundings.clock
        self._keyring = Keyring(surroundings, allows_plaintext=spec.allow_plaintext_password)
        self._pods = LabelledPods(membership.possible_selectors(spec), surroundings)
        self.presumed = self._pods.presumed
        self._learnt: dict[str, str] = {}  # for the memo
        self._joined: frozenset[str] = frozenset()
        self._moves: tuple[Move, ...] = ()
        self._absent_since: dict[tuple[str, str], float] = {}  # by member and pod UID
        self._copying: dict[str, copying.Copying] = {}
        self._most_copies: dict[str, float] = {}
        self._rules = Rules()
        self._expansion_read: tuple[float, set[str]] | None = None  # when, and for which indices

    async def survey(self) -> Scope:
        return await self._pods.survey()

    def roster(self, pods: Sequence[Pod], memo: Mapping[str, str]) -> Roster:
        own = {key: memo[key] for key in (_CLUSTER, _SHARDLESS) if key in memo} | self._learnt
        roster = seat_pods(
            pods,
            self._pods.sets,
            {name: note for name, note in memo.items() if name not in own},
            size=self._spec.members,
            proven=self._joined,
            layout=OPENSEARCH,
        )
        noted = {**roster.memo, **{key: note for key, note in own.items() if note}}
        return dataclasses.replace(roster, memo=noted)

    async def read(self, roster: Roster, moves: Sequence[Move], taken_at: float) -> Reading:
        self._moves = tuple(moves)
        apis, voices = await self._call_roll(roster)
        found = await self._look(roster, apis, voices)
        if isinstance(found, Hold):
            return Reading(taken_at=taken_at, size=roster.size, failure=found)
        api, census, settings = found
        self._joined = frozenset(census.joined)
        shardless = _shardless(roster) - self._joined
        shardless |= {name for name, node in census.joined.items() if not node.takes_shards}
        self._learnt = {_CLUSTER: census.cluster, _SHARDLESS: " ".join(sorted(shardless))}
        self._note_absences(roster, census, taken_at)

        excluded = (m.member for m in moves if m.strategy is Strategy.EXCLUSION and m.is_set_up)
        nodes = {node.id: node for member in excluded if (node := census.joined.get(member))}
        self._copying = {
            node_id: copying.follow(self._copying.get(node_id), node.stored_bytes, taken_at)
            for node_id, node in nodes.items()
        }
        questions = [allocation.why_it_stays(census, node_id) for node_id in nodes]
        questions.append(
            None if settings.is_paused_by_us else allocation.why_it_is_unassigned(census)
        )
        *stuck, unassignable = await asyncio.gather(*(_explain(api, each) for each in questions))
        obstacles = dict(zip(nodes, stuck, strict=True))
        return self._judge(roster, voices, census, settings, taken_at, obstacles, unassignable)

    async def prepare(self, order: Prepare, roster: Roster) -> None:
        began, (apis, voices) = self._clock(), await self._call_roll(roster)
        found = await self._look(roster, apis, voices)
        if isinstance(found, Hold):
            raise DriverError(found.cause)
        api, census, _ = found
        # The API has no conditional write, so another writer gets as short a gap as can be.
        settings = await api.settings()
        if changes := self._judge(roster, voices, census, settings, began, {}, "").changes(order):
            await api.change_settings(changes)

    async def finish(self, order: Finish, roster: Roster) -> None:
        if not any(seat.pod for seat in roster.seats.values()) and not self._pods.sets:
            return  # the database has been deleted
        # It needs a manager and no more: a maintenance must end when things are bad, too.
        apis, voices = await self._call_roll(roster)
        cluster = roster.memo.get(_CLUSTER, "")
        ours = {n: v for n, v in voices.items() if isinstance(v, Voice) and v.cluster == cluster}
        spokesman = find_spokesman(ours or voices, cluster)
        if isinstance(spokesman, Hold):
            raise DriverError(spokesman.cause)

        def ending(strategy: Strategy) -> set[str]:
            staying = {move.member for move in order.remaining if move.strategy is strategy}
            return {move.member for move in order.moves if move.strategy is strategy} - staying

        settings = await _stored_settings(apis[spokesman])
        restarting = settings.note.restarting - ending(Strategy.MAINTENANCE)
        if changes := settings.changes(
            restarting=restarting if settings.is_paused_by_us else (),
            readmit=ending(Strategy.EXCLUSION),
        ):
            await apis[spokesman].change_settings(changes)

    async def _call_roll(self, roster: Roster) -> tuple[dict[str, rest.Api], Voices]:
        secret, operators = self._spec.secret, operator_authority(self._pods.sets)
        access = await self._keyring.load(secret, operators) if secret else Access()
        apis = {
            name: rest.Api(name, rest.endpoint(pod.status.pod_ip, self._spec.port, access))
            for name, seat in roster.seats.items()
            # A pod that is terminating is still a node, for as long as its preStop hook runs.
            if (pod := seat.pod) and pod.status.phase == "Running"
            if is_pod_address(pod.status.pod_ip)
        }
        asked = (_hear(seat, apis.get(name)) for name, seat in roster.seats.items())
        return apis, dict(zip(roster.seats, await asyncio.gather(*asked), strict=True))

    async def _look(
        self, roster: Roster, apis: Mapping[str, rest.Api], voices: Voices
    ) -> tuple[rest.Api, Census, Settings] | Hold:
        spokesman = find_spokesman(voices, roster.memo.get(_CLUSTER, ""))
        if isinstance(spokesman, Hold):
            return spokesman
        api = apis[spokesman]
        # In this order, so that a node which is seen empty was excluded before that.
        settings, stats = await api.settings(), await api.stats()
        votes, state = await api.votes(), await api.state()
        await self._read_expansion(api, set(state.routing_table.indices))
        census = take_census(voices, state, votes, stats, self._most_copies, _shardless(roster))
        if isinstance(census, Hold):
            return census
        doubt = None if _CLUSTER in roster.memo else may_be_refounded(census, voices)
        return doubt or (api, census, settings)

    def _note_absences(self, roster: Roster, census: Census, now: float) -> None:
        absent = (
            (name, seat.pod.metadata.uid if seat.pod else "")
            for name, seat in roster.seats.items()
            if name not in census.joined
        )
        self._absent_since = {key: self._absent_since.get(key, now) for key in absent}

    async def _read_expansion(self, api: rest.Api, indices: set[str]) -> None:
        now, last = self._clock(), self._expansion_read
        if last is None or now - last[0] > _EXPANSION_KEPT or not indices <= last[1]:
            expansion, configuration = await api.expansion(), await api.configuration()
            self._most_copies = expansion.most_copies
            self._rules = Rules(expansion.filters, configuration.settings)
            self._expansion_read = now, indices

    def _judge(
        self,
        roster: Roster,
        voices: Voices,
        census: Census,
        settings: Settings,
        taken_at: float,
        stuck: Mapping[str, str],
        unassignable: str,
    ) -> OpenSearchReading:
        moves, patterns = self._moves, tuple(self._spec.may_be_unavailable or ())
        since = self._absent_since.items()
        long_absent = {name for (name, _), at in since if taken_at - at >= DEAD_AFTER}
        members = standings(roster, census, voices, settings, moves, long_absent)
        unrest = observation.paused_by_others(settings, moves)
        # A member that is down holds the other zones by itself, and must not hold its own drain.
        if census.short and all(each.health is not Health.DOWN for each in members.values()):
            unrest = unrest or Hold(Reason.UNHEALTHY, observation.shortage(census, unassignable))
        eventually_spare = spare_members(roster, census, voices, roster.seats)
        idle = members.keys() - {move.member for move in moves}
        pods = {name: seat.pod for name, seat in roster.seats.items() if seat.pod}
        return OpenSearchReading(
            taken_at=taken_at,
            members=members,
            size=roster.size,
            unnamed_missing=max(0, roster.size - len(roster.seats)),
            unrest=unrest,
            database=f"opensearch/{census.cluster}",
            warnings=(
                *warnings.about_indices(census, patterns),
                *warnings.about_settings(settings, idle),
                *self._keyring.warnings(),
            ),
            census=census,
            settings=settings,
            rules=self._rules,
            pauses_allocation=self._spec.pause_allocation,
            known=moves,
            places={name: pod.spec.node_name for name, pod in pods.items() if pod.spec.node_name},
            stopping=frozenset(name for name, pod in pods.items() if pod.is_terminating),
            spare=spare_members(roster, census, voices, long_absent),
            spare_at={
                name: at + DEAD_AFTER
                for (name, _), at in since
                if name in eventually_spare - long_absent
            },
            may_be_unavailable=patterns,
            stuck=stuck,
            unassignable=unassignable,
            copying=self._copying,
        )


def _shardless(roster: Roster) -> set[str]:
    return roster.seats.keys() & roster.memo.get(_SHARDLESS, "").split()


async def _hear(seat: Seat, api: rest.Api | None) -> Voice | str:
    if seat.is_remembered:
        return "has no pod (if it was removed on purpose, set opensearch.members)"
    if api is None:
        return why_not_running(seat.pod) or "has no address"
    try:
        itself = await api.itself()
        allegiance = await api.allegiance(itself)
    except DriverError as error:
        return why_not_running(seat.pod) or str(error).removeprefix(f"{seat.id} ")
    return Voice(itself.node_id, allegiance.cluster_uuid, allegiance.manager)


async def _stored_settings(api: rest.Api) -> Settings:
    """After a restart of all managers, settings are hidden until the state has been recovered."""
    settings = await api.settings()
    if any(settings.scopes.values()):
        return settings
    if hold := unformed(await api.state()):
        raise DriverError(hold.cause)
    return await api.settings()  # it may have been recovered just now


async def _explain(api: rest.Api, question: allocation.Question | None) -> str:
    """It only words a hold, and fails whenever the shard has moved meanwhile."""
    if question is None:
        return ""
    shard, body = question
    try:
        return allocation.obstacle(shard, await api.explain(body))
    except DriverError:
        return ""
