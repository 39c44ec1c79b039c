"""`spec.ceph`."""

from pydantic import Field

from nodeevictor.model.schema import ObjectName, Schema


class CephSpec(Schema):
    """The `ceph` section of a DrainPolicy."""

    cluster: ObjectName = Field(
        description="The name of Rook's CephCluster, in the policy's namespace."
    )
