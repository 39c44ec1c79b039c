"""AWS on loopback: an HTTP front on the lab's model of EKS, for the real botocore to call.

async with Eks(group, Timing(speed=50)) as drainer, EksService(drainer) as eks:
    daemon = lab.daemon(env=eks.front.environment)
    eks.front.inject(Fault.LOST_ANSWER, "CreateNodegroup")
"""

from nodeevictor.lab.aws.eks import EksService
from nodeevictor.lab.aws.front import Fault, Front, RefusalError

__all__ = ["EksService", "Fault", "Front", "RefusalError"]
