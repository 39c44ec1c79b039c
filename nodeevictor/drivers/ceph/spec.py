"""`spec.ceph`."""

from pydantic import Field

from nodeevictor.model.schema import ObjectName, Schema


class CephSpec(Schema):
    cluster: ObjectName = Field(
        description="The name of Rook's CephCluster, in the policy's namespace."
    )
