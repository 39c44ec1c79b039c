"""EKS managed node groups. botocore is an extra, and is imported only by the first call."""

from nodeevictor.model.node_upgrade import Eks
from nodeevictor.platforms.contract import Platform, PlatformContext
from nodeevictor.platforms.eks.replace import EksReplace
from nodeevictor.platforms.eks.update import EksUpdate


def eks_platform(spec: Eks, context: PlatformContext) -> Platform:
    """Return the platform of the method that the upgrade names."""
    return (EksReplace if spec.method == "Replace" else EksUpdate)(spec, context)
