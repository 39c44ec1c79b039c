"""A registration that someone keeps changing."""

from datetime import datetime

from tests.integration.availability.replicas import REGISTRATION, logged


async def test_a_fight_over_the_registration_is_slowed_down(env):
    await env.apply_policy()
    daemon = await env.start_daemon()
    for count in range(1, 8):
        await env.kube.delete(REGISTRATION)
        await env.until(lambda n=count: len(logged(daemon, "WebhookRepaired")) == n, "a repair")
    *_, sixth, seventh = (
        datetime.fromisoformat(line["timestamp"]) for line in logged(daemon, "WebhookRepaired")
    )
    assert (seventh - sixth).total_seconds() > 29
