import pytest

from nodeevictor.lab.aws import EksService
from nodeevictor.lab.drainers import Eks, Timing
from tests.e2e.eks.support import Site
from tests.support.aws import point_botocore_at


@pytest.fixture
async def site(lab, group, monkeypatch):
    async with Eks(group, Timing(speed=600, deadline=60)) as drainer, EksService(drainer) as eks:
        point_botocore_at(eks.front, monkeypatch)
        yield Site(lab, eks, drainer)
