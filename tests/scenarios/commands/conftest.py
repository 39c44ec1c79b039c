import pytest

from nodeevictor.cli.session import Session, Target
from nodeevictor.kube.resources import NODES


@pytest.fixture
def session(lab):
    return Session(lab.kube, Target())


@pytest.fixture
def label(lab):
    async def put(pool, *nodes):
        for node in nodes:
            await lab.kube.patch(NODES.path(name=node), {"metadata": {"labels": {"pool": pool}}})

    return put
