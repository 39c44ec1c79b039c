import pytest

from tests.integration.availability.replicas import Replicas
from tests.support.command import Command


@pytest.fixture
async def pods(env, add_nodes):
    """Two members on network volumes, in the zones a and b, with a spare node in a."""
    await add_nodes("a", "b")
    members = await env.stateful_set(replicas=2)
    await add_nodes(members[0].node_name.split("-")[1])
    return members


@pytest.fixture
async def replicas(env):
    async with Replicas(env) as replicas:
        yield replicas


@pytest.fixture
def uninstall(lab, tmp_path):
    return lambda *args, **options: Command.start(lab, tmp_path, "uninstall", *args, **options)
