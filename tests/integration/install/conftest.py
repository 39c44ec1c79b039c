import pytest

from nodeevictor.lab.cluster import Lab
from nodeevictor.lab.daemon.image import NAME, DaemonImage


@pytest.fixture
async def lab(tmp_path):
    """A lab of its own, since the shared one has the daemon's CRDs and roles already."""
    async with Lab(logs=tmp_path, forks_daemons=True) as lab:
        lab.kubelet.images[NAME] = DaemonImage(lab.launcher)
        yield lab
