"""The rules on the votes and the in-sync replicas that must remain. Does no I/O."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from nodeevictor.drivers.common.constraints import Quorum
from nodeevictor.drivers.kafka.cluster_state import ClusterState, Partition
from nodeevictor.drivers.kafka.placement import Placement
from nodeevictor.model.drain_state import Move, Strategy
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.units import format_names

_LOSE_DISKS = (Strategy.REBUILD, Strategy.EXCLUSION)
_REPLACE_VOTER = (
    "Remove it from the quorum with kafka-metadata-quorum.sh, and add it again on its new disk"
)


@dataclass(frozen=True, slots=True)
class ControllersStay:
    """The constraint that the controllers keep a majority, and lose one disk at a time."""

    state: ClusterState
    is_alone: bool  # a cluster of one node is down while it restarts, which its owner has chosen

    def check(self, leaving: Sequence[Move], absent: Sequence[Move]) -> Hold | None:
        """Return a hold if the quorum could not do without the leaving members."""
        state, voters = self.state, self.state.controllers.voters
        own, who = (
            state.nodes_of(m.member for m in leaving),
            format_names(m.member for m in leaving),
        )
        wiped = voters & state.nodes_of(m.member for m in leaving if m.strategy in _LOSE_DISKS)
        if self.is_alone and not wiped:
            return None
        if wiped and state.controllers.is_dynamic:
            cause = (
                f"the disk of {who} would be lost, and a dynamic quorum takes no empty voter back"
            )
            return Hold(Reason.NO_SAFE_STRATEGY, cause, _REPLACE_VOTER)
        # A member that is still being emptied is asked about again before it stops.
        is_stopping = not all(move.is_serving for move in leaving)
        up = state.serving - _stopped(state, absent) if is_stopping else voters
        quorum = Quorum(
            voters=_texts(voters),
            up=_texts(up),
            noun="controllers",
            too_few_voters="Run at least three controllers",
        )
        if hold := quorum.check_ids(_texts(own), frozenset(), who=who):
            return hold
        # Empty controllers vote for anyone, and could elect a leader that lacks metadata.
        if len(wiped) > 1:
            return Hold(
                Reason.CROWDED_NODE, f"the controllers {who} would lose their disks at once"
            )
        if wiped & up and (down := voters - up - own):
            names = format_names(map(state.name_of, down))
            cause = (
                f"a controller may lose its disk only while the others are up, and {names} is not"
            )
            return Hold(Reason.TOO_FEW_COPIES, cause, "The pod goes once that one is back")
        return None


@dataclass(frozen=True, slots=True)
class PartitionsStay:
    """The constraint that every partition goes on taking writes, and keeps its copies."""

    state: ClusterState
    racks: Mapping[int, str]
    homes: frozenset[int]  # the brokers that may be given replicas
    may_be_unavailable: Collection[str]

    def check(self, leaving: Sequence[Move], absent: Sequence[Move]) -> Hold | None:
        """Return a hold for a partition that needs the leaving members, a lasting one first."""
        state = self.state
        homes = self.homes - state.nodes_of(move.member for move in leaving)
        # An exclusion that finds no broker for its replicas becomes a Rebuild.
        stopping = [m for m in leaving if not self._will_be_emptied(m, homes)]
        own, who = (
            state.nodes_of(m.member for m in stopping),
            format_names(m.member for m in leaving),
        )
        wiped = state.nodes_of(m.member for m in stopping if m.strategy in _LOSE_DISKS)
        staying = state.serving - own - _stopped(state, absent)
        passing = None
        for partition in (each for node in sorted(own) for each in state.held.get(node, ())):
            loses_a_copy = not wiped.isdisjoint(partition.replicas)
            needed = self._needed(partition, loses_a_copy=loses_a_copy)
            copies = partition.copies_among(staying)
            if copies >= needed:
                continue
            # A broker that does not answer us may still replicate. A dead one soon leaves the ISR.
            counted = partition.in_sync | (partition.adding & state.serving)
            if not loses_a_copy and own.isdisjoint(counted):
                continue  # it has lost these replicas already
            if needed >= len(partition.target):
                return _none_to_spare(partition, who, loses_the_last=loses_a_copy)
            cause = f"without {who}, {partition} would have {copies} in-sync replicas"
            cause += f", and needs {needed}"
            if len(set(partition.target) - own) < needed and not partition.is_moving:
                return Hold(Reason.CROWDED_NODE, cause)
            passing = passing or Hold(Reason.TOO_FEW_COPIES, cause)
        return passing

    def _will_be_emptied(self, move: Move, homes: Collection[int]) -> bool:
        """Such a broker stays until it has no replica, which its procedure sees to."""
        node = self.state.ids.get(move.member)
        if move.strategy is not Strategy.EXCLUSION or node is None:
            return False
        return move.is_set_up or Placement(self.state, self.racks).could_empty(node, homes)

    def _needed(self, partition: Partition, *, loses_a_copy: bool) -> int:
        wanted = len(partition.target)
        needed = min(partition.minimum, wanted)
        if needed == wanted and any(
            fnmatchcase(partition.key[0], p) for p in self.may_be_unavailable
        ):
            needed -= 1
        return max(needed, min(2, wanted - 1), 1) if loses_a_copy else needed


def _none_to_spare(partition: Partition, who: str, *, loses_the_last: bool) -> Hold:
    count = len(partition.target)
    if loses_the_last and count == 1:
        cause = f"{who} has the only replica of {partition}, and no other broker can take it"
        return Hold(Reason.LAST_COPY, cause, "Add a replica, or a broker on a node that stays")
    cause = f"{partition} takes no writes without {who}, since it needs all {count} of its replicas"
    remedy = "Add a replica, or list the topic in kafka.mayBeUnavailable"
    return Hold(Reason.LAST_COPY, cause, remedy)


def _stopped(state: ClusterState, absent: Sequence[Move]) -> frozenset[int]:
    """One that is being excluded serves until it is empty, and then needs its zone's turn."""
    return state.nodes_of(move.member for move in absent if not move.is_serving)


def _texts(nodes: Collection[int]) -> frozenset[str]:
    return frozenset(map(str, nodes))
