import pytest

from tests.unit.planner.world import World


@pytest.fixture
def world():
    return World()
