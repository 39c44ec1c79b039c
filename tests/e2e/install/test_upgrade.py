"""From the last release, installed by hand, to this one's chart."""

from tests.integration.install.test_upgrade import old, upgrade_in_mid_drain

__all__ = ["old"]


async def test_helm_takes_the_last_release_over_in_mid_drain(old, lab):
    await upgrade_in_mid_drain(old, lab, "with helm")
