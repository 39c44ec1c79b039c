"""A forked command behaves as one in a new interpreter does."""

import json
import signal

import pytest

from nodeevictor.lab.daemon.launcher import Launcher


@pytest.mark.parametrize("forks", [False, True])
async def test_a_command_has_its_own_environment_output_and_exit_code(tmp_path, forks):
    launcher = Launcher(tmp_path, forks=forks)

    async def check_settings(name, **env):
        process = await launcher.start(["run", "--check"], env=env, log=tmp_path / name)
        return await process.wait(), (tmp_path / name).read_text()

    try:
        code, output = await check_settings("bad", NODEEVICTOR_METRICS_PORT="many")
        assert (code, "NODEEVICTOR_METRICS_PORT" in output) == (2, True)
        code, output = await check_settings("good")
        assert (code, json.loads(output)["metricsPort"]) == (0, 8080)
    finally:
        await launcher.close()


async def test_a_frozen_daemon_can_be_killed(lab, namespace):
    daemon = lab.daemon()
    await daemon.start()
    daemon.send_signal(signal.SIGSTOP)
    assert await daemon.stop(grace=0.2) == -signal.SIGKILL
    assert not await daemon.is_ready()
