import pytest

from tests.planner.world import World


@pytest.fixture
def world():
    return World()
