"""Reads a Kafka cluster through its members' pods, and sends it reassignments."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass
from typing import TypeVar

from nodeevictor.drivers.common.contract import DriverError, Members, why_not_running
from nodeevictor.drivers.common.quoting import plain
from nodeevictor.drivers.kafka import responses, strimzi
from nodeevictor.drivers.kafka.cluster_state import (
    ClusterState,
    Controllers,
    Disks,
    Partition,
    partitions_of,
)
from nodeevictor.drivers.kafka.responses import (
    CLUSTER,
    LOG_DIRS,
    METADATA,
    QUORUM,
    REASSIGNMENTS,
    Key,
    parse,
)
from nodeevictor.drivers.kafka.wire import Broker
from nodeevictor.model.units import format_names

T = TypeVar("T")
_LIMIT, _LONG_LIMIT = 4, 8
_WRONG_BROKER = 42
_NO_LONGER_APPLIES = (3, 85)  # the topic was deleted, or the reassignment to cancel has ended


@dataclass(frozen=True, slots=True)
class _Proof:
    """A broker's own answer."""

    node: int
    cluster_id: str
    disks: Disks


class Reader:
    """The calls of one reading. `brokers` has the pods that run and may be brokers.

    `known` has the node ID that each member had before, and `first` the pod to ask first.
    """

    def __init__(
        self, members: Members, brokers: Mapping[str, Broker], known: Mapping[str, int], first: str
    ):
        self.first = first
        self._members = members
        self._brokers = brokers
        self._known = known

    async def read(self) -> ClusterState:
        """Return the cluster's state, or raise `DriverError` if any part of it is missing."""
        cluster, votes = await self._overview()
        racks = {each.broker_id: each.rack for each in cluster.brokers}
        voters = {each.replica_id for each in votes.log.current_voters}
        guesses = self._guess_ids(cluster, votes)
        pure = {name for name, node in guesses.items() if node in voters - racks.keys()}
        proofs, failures = await _ask_each(
            {name: broker for name, broker in self._brokers.items() if name not in pure},
            lambda name, broker: _identify(broker, guesses.get(name), sorted(racks)),
        )
        _require_one_cluster(proofs, cluster.cluster_id)
        proven = {name: proof.node for name, proof in proofs.items()}
        ids = {name: node for name, node in guesses.items() if node not in proven.values()} | proven
        fenced = {each.broker_id for each in cluster.brokers if each.is_fenced}

        # A broker that has fallen behind the metadata log would describe the past.
        current = Controllers.of(votes).caught_up - fenced
        source = next((n for n in (self.first, *proven) if proven.get(n) in current), None)
        if source is None:
            raise DriverError(f"no broker is in step with the controllers{_listed(failures)}")
        self.first = source
        try:
            controllers, partitions = await _describe(self._brokers[source], proven[source])
        except DriverError as error:
            self.first = ""
            raise DriverError(f"{source} {error}") from None

        for name, expected in self._members.by_id.items():
            node, pod = ids.get(name), expected.pod
            if why := why_not_running(pod) or failures.get(name):
                failures[name] = why
            elif node is None or not (name in proofs or name in pure):
                failures[name] = "has not joined the cluster"
            elif node in fenced:
                failures[name] = "is fenced"
            elif node not in controllers.caught_up:
                failures[name] = "is behind on the metadata log"
            elif name in pure and not (pod and pod.is_ready):
                failures[name] = "is not Ready"
        state = ClusterState(
            cluster_id=cluster.cluster_id,
            ids=ids,
            failures=failures,
            racks=racks,
            disks={proof.node: proof.disks for proof in proofs.values()},
            controllers=controllers,
            partitions=partitions,
            may_reassign=responses.ALTER in (cluster.authorized_operations or ()),
        )
        _require_every_topic(state)
        return state

    async def reassign(
        self, changes: Mapping[Key, tuple[int, ...]], cancelled: Collection[Key] = ()
    ) -> None:
        """Cancel and then start reassignments, through the broker that the reading came from."""
        calls = [responses.reassign(each) for each in (dict.fromkeys(cancelled), changes) if each]
        if not calls:
            return
        try:
            answers = await self._brokers[self.first].ask(*calls, limit=_LONG_LIMIT, is_write=True)
            for call, answer in zip(calls, answers, strict=True):
                for topic in parse(call, answer, responses.Altered).responses:
                    for each in topic.partitions:
                        if each.error_code not in _NO_LONGER_APPLIES:
                            each.require("a reassignment")
        except DriverError as error:
            raise DriverError(f"{self.first} {error}") from None

    async def _overview(self) -> tuple[responses.Cluster, responses.Votes]:
        """Only the quorum's call fails when the controllers have lost their majority."""

        async def ask(_: str, broker: Broker) -> tuple[responses.Cluster, responses.Votes]:
            cluster, votes = await broker.ask(CLUSTER, QUORUM, limit=_LIMIT)
            found = parse(QUORUM, votes, responses.Votes)
            Controllers.of(found)
            return parse(CLUSTER, cluster, responses.Cluster), found

        failures: dict[str, str] = {}
        for is_first in (True, False):
            turn = {n: b for n, b in self._brokers.items() if (n == self.first) == is_first}
            answers, failed = await _ask_each(turn, ask)
            if answers:
                return next(iter(answers.values()))
            failures |= failed
        details = _listed(failures) or ": no broker's pod is running"
        raise DriverError(f"no broker reports a quorum of controllers{details}")

    def _guess_ids(self, cluster: responses.Cluster, votes: responses.Votes) -> dict[str, int]:
        """A pod is matched by Strimzi's name for it, by an advertised host, or as it was before."""
        hosts = [(each.host, each.broker_id) for each in cluster.brokers]
        hosts += ((each.host, node.node_id) for node in votes.nodes for each in node.listeners)
        by_host = {key: node for host, node in hosts for key in (host, host.partition(".")[0])}
        found: dict[str, int] = {}
        sources: tuple[Callable[[str, str], int | None], ...] = (
            lambda name, _: strimzi.node_id(self._members.by_id[name]),
            lambda name, _: by_host.get(name),
            lambda name, _: self._known.get(name),
            lambda _, address: by_host.get(address) if address else None,
        )
        for source in sources:
            for name, expected in self._members.by_id.items():
                node = source(name, expected.pod.status.pod_ip if expected.pod else "")
                if node is not None and name not in found and node not in found.values():
                    found[name] = node
        return found


async def _ask_each(
    brokers: Mapping[str, Broker], ask: Callable[[str, Broker], Awaitable[T]]
) -> tuple[dict[str, T], dict[str, str]]:
    """Return the answers and the failures, by member."""

    async def attempt(name: str) -> T | DriverError:
        try:
            return await ask(name, brokers[name])
        except DriverError as error:
            return error

    results = dict(zip(brokers, await asyncio.gather(*map(attempt, brokers)), strict=True))
    return (
        {name: each for name, each in results.items() if not isinstance(each, DriverError)},
        {name: str(each) for name, each in results.items() if isinstance(each, DriverError)},
    )


async def _identify(broker: Broker, guess: int | None, registered: list[int]) -> _Proof:
    """A broker logs each wrong ID that it is asked about, so the guess is tried alone first."""
    for candidates in [registered] if guess is None else [[guess], registered]:
        call = responses.own_id(candidates)
        cluster, configs, log_dirs = await broker.ask(CLUSTER, call, LOG_DIRS, limit=_LIMIT)
        for each in parse(call, configs, responses.Configs).results:
            if each.error_code != _WRONG_BROKER:
                each.require(call[0])
            if (node := each.number("node.id")) is not None:
                cluster_id = parse(CLUSTER, cluster, responses.Cluster).cluster_id
                disks = Disks.of(parse(LOG_DIRS, log_dirs, responses.LogDirs))
                return _Proof(node, cluster_id, disks)
    raise DriverError("is not a registered broker")


async def _describe(broker: Broker, node: int) -> tuple[Controllers, tuple[Partition, ...]]:
    # Reassignments are listed on both sides, or a replica that one adds would seem out of sync.
    votes, before, listed, after = await broker.ask(
        QUORUM, REASSIGNMENTS, METADATA, REASSIGNMENTS, limit=_LONG_LIMIT
    )
    controllers = Controllers.of(parse(QUORUM, votes, responses.Votes))
    if node not in controllers.caught_up:
        raise DriverError("is behind on the metadata log")
    metadata = parse(METADATA, listed, responses.Metadata)
    call = responses.minimums(topic.name for topic in metadata.topics)
    (configs,) = await broker.ask(call, limit=_LONG_LIMIT)
    moving = [parse(REASSIGNMENTS, each, responses.Reassignments) for each in (before, after)]
    return controllers, partitions_of(metadata, parse(call, configs, responses.Configs), moving)


def _require_one_cluster(proofs: Mapping[str, _Proof], cluster_id: str) -> None:
    if others := [name for name, proof in proofs.items() if proof.cluster_id != cluster_id]:
        cause = f"{format_names(others)} and the other pods belong to different Kafka clusters"
        raise DriverError(f"{cause}: narrow kafka.matchLabels")
    nodes = [proof.node for proof in proofs.values()]
    if twins := [name for name, proof in proofs.items() if nodes.count(proof.node) > 1]:
        raise DriverError(f"{format_names(twins)} answer as the same broker")


def _require_every_topic(state: ClusterState) -> None:
    """Kafka leaves out a topic that we may not describe, but still lists it on the disks."""
    described = {partition.key[0] for partition in state.partitions}
    stored = {key[0] for disks in state.disks.values() for key in disks.sizes}
    if hidden := stored - described:
        raise DriverError(
            f"the brokers store {format_names(map(plain, hidden))}, which Kafka does not describe: "
            "unless it was just deleted, the user needs Describe and DescribeConfigs on every topic"
        )


def _listed(failures: Mapping[str, str]) -> str:
    examples = {why: name for name, why in sorted(failures.items(), reverse=True)}
    first = sorted(f"{name} {why}" for why, name in examples.items())[:3]
    return f": {'; '.join(first)}" if first else ""
