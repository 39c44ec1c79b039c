"""Every mutation, each against as many seeds as it takes."""

import pytest

from tests.simulation.mutations import MUTATIONS
from tests.simulation.test_simulation import assert_caught


@pytest.mark.timeout(1800)
def test_every_mutation_is_caught():
    assert_caught(MUTATIONS)
