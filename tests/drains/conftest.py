import pytest


@pytest.fixture
async def scene(lab, namespace):
    from tests.support.scene import Scene

    async with Scene(lab, namespace) as scene:
        yield scene


@pytest.fixture
async def proxy(lab):
    from tests.support.proxy import Proxy

    async with Proxy(lab) as proxy:
        yield proxy


@pytest.fixture
async def pods(scene, nodes, add_nodes):
    """Three members on network volumes, one in each zone, with a spare node in each."""
    members = await scene.stateful_set()
    await add_nodes("a", "b", "c")
    return members
