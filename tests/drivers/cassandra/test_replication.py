"""The worst case that the driver assumes, against every order of the nodes on a ring."""

import itertools

import pytest

from nodeevictor.drivers.cassandra.replication import Keyspace, RingNode


def replicas(walk, factor, follows_racks):
    """As `NetworkTopologyStrategy.DatacenterEndpoints`, or else as SimpleStrategy."""
    factor, chosen = min(factor, len(walk)), []
    repeats = factor - len({node.rack for node in walk}) if follows_racks else factor
    for node in walk:
        is_repeat = any(node.rack == each.rack for each in chosen)
        if len(chosen) < factor and (not is_repeat or repeats > 0):
            chosen.append(node)
            repeats -= is_repeat
    return frozenset(node.member for node in chosen)


@pytest.mark.parametrize("follows_racks", [True, False])
@pytest.mark.parametrize("racks", ["aabbcc", "aaabb", "aaaa", "abcd", "aaabc", "ab"])
def test_it_counts_exactly_the_copies_of_the_worst_range(racks, follows_racks):
    nodes = tuple(RingNode("dc", rack, f"n{n}", True) for n, rack in enumerate(racks))
    for factor in range(1, 6):
        keyspace = Keyspace(name="k", factor=factor, follows_racks=follows_racks, nodes=nodes)
        ranges = {replicas(walk, factor, follows_racks) for walk in itertools.permutations(nodes)}
        for count in (1, 2, 3):
            for gone in map(frozenset, itertools.combinations([n.member for n in nodes], count)):
                assert keyspace.copies_without(gone) == min(len(r - gone) for r in ranges)
