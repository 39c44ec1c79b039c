"""One drain of a real database. The others are slow tests of its driver."""

from tests.drivers.patroni.test_drains import (
    start,
    test_the_leader_moves_to_an_unmarked_node_before_its_pod_goes,
)

__all__ = ["start", "test_the_leader_moves_to_an_unmarked_node_before_its_pod_goes"]
