import pytest


@pytest.fixture
def storage():
    return "zonal"


@pytest.fixture
async def pods(env, nodes, add_nodes, storage):
    """Three members, one in each zone, with a spare node in each."""
    members = await env.stateful_set(storage=storage)
    await add_nodes("a", "b", "c")
    return members
