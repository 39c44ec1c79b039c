"""The daemon and the command, as the lab tests here run them."""

import itertools

_serial = itertools.count(1)


async def start_replicas(env, **settings):
    """The leader, and a follower."""
    leader = await env.start_daemon(**settings)

    async def leads():
        return (await leader.metrics())["nodeevictor_leader"]

    await env.until(leads, "the first replica leads")
    return leader, await env.start_daemon(**settings)


async def report(lab, folder, *args, code=0):
    """What `nodeevictor report` prints."""
    log = folder / f"report-{next(_serial)}"
    argv = ["report", "--kubeconfig", lab.kubeconfig, *args]
    process = await lab.launcher.start(argv, env={}, log=log)
    assert await process.wait() == code, log.read_text()
    return log.read_text()
