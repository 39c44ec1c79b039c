"""Picks the platform that a NodeUpgrade names."""

from nodeevictor.model.node_upgrade import PlatformSpec
from nodeevictor.platforms.contract import Platform, PlatformContext


def platform_for(spec: PlatformSpec | None, context: PlatformContext) -> Platform:
    """Return the platform of an upgrade. This does no I/O."""
    return Platform(context)
