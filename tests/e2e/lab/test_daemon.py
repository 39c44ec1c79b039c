"""The handle on the real daemon."""

import signal

import pytest

from nodeevictor.lab.errors import LabError


async def test_it_restarts_on_the_same_ports_after_a_kill(lab, namespace):
    daemon = lab.daemon()
    await daemon.start()
    assert any(name.startswith("nodeevictor_") for name in await daemon.metrics())
    await daemon.kill()
    assert daemon.returncode == -signal.SIGKILL
    assert not await daemon.is_ready()
    await daemon.start()
    assert await daemon.stop() == 0


async def test_a_daemon_that_cannot_start_is_quoted(lab, namespace):
    with pytest.raises(LabError, match=r"the daemon exited with \d+: .*noSuchSetting"):
        await lab.daemon({"noSuchSetting": 1}).start()
