import pytest


@pytest.fixture
async def pods(scene, nodes, add_nodes):
    """Three members on network volumes, one in each zone, with a spare node in each."""
    members = await scene.stateful_set()
    await add_nodes("a", "b", "c")
    return members
