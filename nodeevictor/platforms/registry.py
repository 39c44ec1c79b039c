"""Picks the platform that a NodeUpgrade names."""

from nodeevictor.model.node_upgrade import PlatformSpec
from nodeevictor.platforms.contract import Platform, PlatformContext
from nodeevictor.platforms.eks import eks_platform
from nodeevictor.platforms.karpenter import KarpenterPlatform


def platform_for(spec: PlatformSpec | None, context: PlatformContext) -> Platform:
    """Return the platform of an upgrade. This does no I/O."""
    if spec and spec.eks:
        return eks_platform(spec.eks, context)
    if spec and spec.karpenter:
        return KarpenterPlatform(context)
    return Platform(context)
