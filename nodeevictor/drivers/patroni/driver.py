"""Reads a Patroni cluster, and moves its leader."""

import asyncio
import dataclasses
from collections.abc import Mapping, Sequence

from nodeevictor.drivers.access import Access, Keyring, Secret
from nodeevictor.drivers.endpoint import Endpoint, is_pod_address
from nodeevictor.drivers.labelled import LabelledPods
from nodeevictor.drivers.patroni import membership, rest
from nodeevictor.drivers.patroni.answers import Config, Status
from nodeevictor.drivers.patroni.judgement import PatroniReading, find_leader, judge
from nodeevictor.drivers.protocol import (
    DriverError,
    Roster,
    Scope,
    Seat,
    Surroundings,
    why_not_running,
)
from nodeevictor.kube.objects import Pod
from nodeevictor.model.holds import Hold
from nodeevictor.model.plan import Finish, Prepare
from nodeevictor.model.progress import Move, Strategy
from nodeevictor.model.reading import Reading, Traits
from nodeevictor.model.specs.patroni import PatroniSpec


class PatroniDriver:
    traits = Traits(
        strategies=frozenset({Strategy.MAINTENANCE, Strategy.REBUILD}),
        sees_data=True,
        settle=10,
        drain_interval=0.5,
        rest_interval=30,
        max_reading_age=6,
        read_timeout=20,
    )

    def __init__(self, spec: PatroniSpec, surroundings: Surroundings):
        self._spec = spec
        self._clock = surroundings.clock
        self._pods = LabelledPods(membership.possible_selectors(spec), surroundings)
        self._answered: set[str] = set()
        self._keyring = Keyring(
            surroundings,
            read=rest.access_from,
            is_exempt=self._is_crunchys,
            allows_plaintext=spec.allow_plaintext_password,
        )
        self.presumed = self._pods.presumed

    async def survey(self) -> Scope:
        return await self._pods.survey()

    def roster(self, pods: Sequence[Pod], memo: Mapping[str, str]) -> Roster:
        return membership.seat_members(
            pods, self._pods.sets, memo, self._spec.members, self._answered
        )

    async def read(self, roster: Roster, moves: Sequence[Move], taken_at: float) -> Reading:
        endpoints = await self._endpoints(roster)
        asked = (_ask(seat, endpoints.get(name)) for name, seat in roster.seats.items())
        answers = dict(zip(roster.seats, await asyncio.gather(*asked), strict=True))
        self._answered = {name for name, each in answers.items() if isinstance(each, Status)}
        leader = find_leader(answers)
        if isinstance(leader, Hold):
            return Reading(taken_at=taken_at, size=roster.size, failure=leader)
        try:
            config = await rest.get(endpoints[leader], "/config", Config)
        except DriverError as error:
            raise DriverError(f"{leader} {error}") from None
        max_lag = self._spec.max_lag_bytes
        reading = judge(roster, answers, leader, config, max_lag=max_lag, taken_at=taken_at)
        return dataclasses.replace(reading, warnings=(*reading.warnings, *self._keyring.warnings()))

    async def prepare(self, order: Prepare, roster: Roster) -> None:
        reading = await self.read(roster, order.moves, self._clock())
        if not isinstance(reading, PatroniReading) or not reading.needs_preparing(order):
            return
        endpoint = (await self._endpoints(roster))[reading.leader]
        try:
            # Naming the leader makes a repeated or a late call harmless: Patroni refuses it.
            await rest.switch_over(endpoint, reading.leader, reading.successor(order) or "")
        except DriverError as error:
            raise DriverError(f"{reading.leader} {error}") from None

    async def finish(self, order: Finish, roster: Roster) -> None:
        """Leadership stays where it went: moving it back would only pause writes again."""

    async def _endpoints(self, roster: Roster) -> dict[str, Endpoint]:
        pods = [s.pod for s in roster.seats.values() if s.pod and not why_not_running(s.pod)]
        shared = await self._keyring.load(self._spec.secret) if self._spec.secret else None
        endpoints = {}
        for pod in pods:
            instance = pod.metadata.labels.get(membership.CRUNCHY_INSTANCE)
            access = shared or (await self._keyring.load(f"{instance}-certs") if instance else None)
            if is_pod_address(pod.status.pod_ip):
                endpoints[pod.metadata.name] = Endpoint(
                    pod.status.pod_ip, self._spec.port, access or Access(), rest.SETTING
                )
        return endpoints

    def _is_crunchys(self, secret: Secret) -> bool:
        return (
            secret.metadata.labels.get(membership.CRUNCHY_CLUSTER) == self._spec.cluster
            and "patroni.ca-roots" in secret.data
            and "password" not in secret.data
        )


async def _ask(seat: Seat, endpoint: Endpoint | None) -> Status | str:
    if seat.pod is None and not seat.volumes:
        return "has no pod (if it was removed on purpose, set patroni.members)"
    if endpoint is None:
        return why_not_running(seat.pod) or "has no address"
    try:
        status = await rest.get(endpoint, "/patroni", Status)
    except DriverError as error:
        return str(error)
    if status.patroni.name not in (None, seat.id):
        return "answers under another member's name"
    return status
