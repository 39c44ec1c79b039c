import pytest

from tests.support.real_karpenter import RealKarpenter, given_folder


@pytest.fixture(scope="session")
def karpenter_folder():
    return given_folder()


@pytest.fixture
async def karpenter(karpenter_folder, lab, env):
    """The real Karpenter, running, with no NodePool yet."""
    log = lab.logs / f"karpenter-{env.namespace}.log"
    async with RealKarpenter(lab, karpenter_folder, log) as karpenter:
        await karpenter.start()
        yield karpenter
