"""The parts of the operator's Cluster resource that we read, and the order for a switchover."""

from datetime import UTC, datetime
from typing import TypedDict

import msgspec

from nodeevictor.kube.client import Json
from nodeevictor.kube.objects import Compact, Meta
from nodeevictor.kube.resources import Resource

GROUP = "postgresql.cnpg.io"
CLUSTERS = Resource(f"{GROUP}/v1", "clusters")
_Annotations = TypedDict("_Annotations", {"cnpg.io/hibernation": str}, total=False)


class _Meta(Meta, frozen=True):
    our_annotations: _Annotations = msgspec.field(default_factory=_Annotations, name="annotations")  # type: ignore[assignment]


class _Synchronous(Compact, frozen=True):
    number: int = 1
    data_durability: str = "required"


class _Postgres(Compact, frozen=True):
    synchronous: _Synchronous | None = None


class _Replica(Compact, frozen=True):
    enabled: bool | None = None
    own_name: str = msgspec.field(default="", name="self")
    primary: str = ""


class _Window(Compact, frozen=True):
    in_progress: bool = False
    reuse_pvc: bool = msgspec.field(default=True, name="reusePVC")


class _Spec(Compact, frozen=True):
    instances: int = 1
    enable_pdb: bool = msgspec.field(default=True, name="enablePDB")
    min_sync_replicas: int = 0
    postgresql: _Postgres = _Postgres()
    replica: _Replica | None = None
    node_maintenance_window: _Window = _Window()


class _Certificates(Compact, frozen=True):
    server_ca_secret: str = msgspec.field(default="", name="serverCASecret")


class _Status(Compact, frozen=True):
    current_primary: str = ""
    target_primary: str = ""  # `pending` while a failover has yet to pick one
    certificates: _Certificates = _Certificates()


class Cluster(Compact, frozen=True):
    """A `clusters.postgresql.cnpg.io`."""

    metadata: _Meta
    spec: _Spec = _Spec()
    status: _Status = _Status()

    @property
    def title(self) -> str:
        """The cluster's kind and name, for a message."""
        return f"CloudNativePG cluster {self.metadata.name}"

    @property
    def authority_secret(self) -> str:
        """The name of the Secret with the CA that signs the instances' certificate."""
        return self.status.certificates.server_ca_secret or f"{self.metadata.name}-ca"

    @property
    def is_hibernated(self) -> bool:
        """Whether the operator removes the pods, and keeps the claims."""
        return self.metadata.annotations.get("cnpg.io/hibernation") == "on"

    @property
    def is_replica(self) -> bool:
        """Whether the whole cluster follows another one, by the operator's own rule."""
        replica = self.spec.replica
        if replica is None or replica.enabled is not None:
            return bool(replica and replica.enabled)
        return (replica.own_name or self.metadata.name) != replica.primary

    @property
    def discards_claims(self) -> bool:
        """Whether the operator deletes the claims of any pod that cannot be scheduled."""
        window = self.spec.node_maintenance_window
        return window.in_progress and not window.reuse_pvc

    @property
    def standbys(self) -> tuple[int, bool]:
        """How many standbys confirm each write, and whether writes stop with fewer."""
        if synchronous := self.spec.postgresql.synchronous:
            return synchronous.number, synchronous.data_durability != "preferred"
        return self.spec.min_sync_replicas, False  # the operator lowers this by itself

    def switchover_to(self, successor: str, now: float) -> Json:
        """Return the patch of the status that `kubectl cnpg promote` sends.

        It names this version, so it fails if the operator has begun a switchover of its own.
        """
        status = {
            "targetPrimary": successor,
            "targetPrimaryTimestamp": f"{datetime.fromtimestamp(now, UTC):%Y-%m-%dT%H:%M:%S.%fZ}",
            "phase": "Switchover in progress",
            "phaseReason": f"Switching over to {successor}, for nodeevictor",
        }
        return {"metadata": {"resourceVersion": self.metadata.resource_version}, "status": status}
