"""Chooses the brokers that take a leaving broker's replicas, and those that it gets back. Pure."""

import zlib
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from nodeevictor.drivers.kafka.cluster_state import ClusterState, Partition
from nodeevictor.drivers.kafka.responses import Key

Changes = dict[Key, tuple[int, ...]]  # the new replicas


class Placement:
    """The replicas and the free space of each broker, as they will be after the changes so far.

    No change leaves a partition in fewer racks, or a disk more than nine tenths full.
    """

    def __init__(self, state: ClusterState, racks: Mapping[int, str]):
        self.changes: Changes = {}
        self.cancelled: set[Key] = set()  # reassignments to cancel before the changes
        self._state = state
        self._racks = racks
        self._load = Counter(broker for each in state.partitions for broker in each.target)
        self._room = {broker: disks.room for broker, disks in state.disks.items()}
        for each in (partition for partition in state.partitions if partition.adding):
            for broker in each.adding & self._room.keys():
                self._room[broker] -= state.size_of(each) - state.stored(broker, each)

    def could_empty(self, broker: int, homes: Collection[int]) -> bool:
        """Whether the `homes` could take every replica that is still to be moved off the broker.

        This is asked about every broker at each reading, so partitions are judged in groups.
        """
        groups: Counter[tuple[int, ...]] = Counter()
        for each in self._state.held.get(broker, ()):
            if broker in each.target:
                groups[tuple(sorted(each.target))] += self._state.size_of(each)
        room = dict(self._room)
        for replicas, size in groups.items():
            able = [home for home in homes if self._may_replace(replicas, broker, home)]
            for home in able:
                taken = int(max(0, min(size, room.get(home, size))))
                size -= taken
                if home in room:
                    room[home] -= taken
            if size or not able:
                return False
        return True

    def empty(self, broker: int, homes: Collection[int]) -> list[Partition]:
        """Move the broker's replicas to the `homes`, and return the partitions that found none.

        A partition that is being reassigned waits, since that may be someone else's work.
        """
        homeless = []
        for each in sorted(self._settled_on(broker), key=self._state.size_of, reverse=True):
            able = [home for home in homes if self._fits(each, broker, home)]
            if able:
                own = self._racks.get(broker)
                home = min(able, key=lambda n: (self._racks.get(n) != own, self._load[n], n))
                self._move(each, broker, home)
            else:
                homeless.append(each)
        return homeless

    def refill(self, broker: int, count: int, *, cancels: bool) -> None:
        """Give the broker up to `count` replicas again, since Kafka never rebalances by itself.

        If `cancels`, moves off it that are in progress are cancelled first. The rest come from the
        brokers with the most, for as long as that makes the two more even.
        """
        for each in self._state.held.get(broker, ()) if cancels else ():
            if each.removing == {broker} and len(each.adding) == 1 and self._load[broker] < count:
                self.cancelled.add(each.key)
                # Cancelling leaves the broker last, though it may have been the preferred leader.
                self.changes[each.key] = tuple(
                    broker if n in each.adding else n for n in each.target
                )
                self._load.subtract(each.adding)
                self._load[broker] += 1
        # In the order of a hash, so that topics and leaderships come back in proportion.
        offers = {
            donor: sorted(self._settled_on(donor), key=lambda p: zlib.crc32(str(p).encode()))
            for donor in sorted(self._state.serving - {broker})
        }
        while offers and self._load[broker] < count:
            donor = max(offers, key=self._load.__getitem__)
            if not offers[donor] or self._load[donor] - self._load[broker] < 2:
                del offers[donor]
            elif (each := offers[donor].pop()).key not in self.changes and self._fits(
                each, donor, broker
            ):
                self._move(each, donor, broker)

    def _settled_on(self, broker: int) -> list[Partition]:
        held = self._state.held.get(broker, ())
        return [each for each in held if not each.is_moving and each.key not in self.changes]

    def _may_replace(self, replicas: Sequence[int], old: int, new: int) -> bool:
        others = {self._racks.get(each) for each in replicas if each != old}
        keeps_racks = self._racks.get(new) not in others or self._racks.get(old) in others
        return new not in replicas and keeps_racks

    def _fits(self, partition: Partition, old: int, new: int) -> bool:
        has_room = self._state.size_of(partition) <= self._room.get(new, -1)
        return has_room and self._may_replace(partition.replicas, old, new)

    def _move(self, partition: Partition, old: int, new: int) -> None:
        # In its place, because the first replica is the preferred leader.
        self.changes[partition.key] = tuple(new if n == old else n for n in partition.replicas)
        self._load.update({old: -1, new: 1})
        self._room[new] -= self._state.size_of(partition)
