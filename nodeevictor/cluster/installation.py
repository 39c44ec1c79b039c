"""Names the objects that the replicas of the daemon share."""

from nodeevictor.kube.resources import Resource

NAME = "nodeevictor"
LEASES = Resource("coordination.k8s.io/v1", "leases")
