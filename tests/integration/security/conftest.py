import pytest

from nodeevictor.kube.client import connect
from tests.support.drain_env import SYSTEM
from tests.support.rights import bind


@pytest.fixture
async def account(env, lab):
    """A client with the daemon's token, in a namespace that has granted it every driver's role."""
    async with connect(await lab.kubeconfig_of(SYSTEM, "nodeevictor")) as kube:
        yield kube


@pytest.fixture
async def tenant(env, lab):
    """A client that may do anything in the scene's namespace, and nothing outside it."""
    await bind(lab, "tenant", "cluster-admin", env.namespace)
    async with connect(lab.kubeconfig_of_user("tenant", groups=())) as kube:
        yield kube
