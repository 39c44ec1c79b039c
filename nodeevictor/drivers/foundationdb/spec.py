"""`spec.foundationdb`."""

from pydantic import Field

from nodeevictor.model.schema import ObjectName, Schema


class FoundationDBSpec(Schema):
    """The `foundationdb` section of a DrainPolicy."""

    cluster: ObjectName = Field(
        description="The name of the FoundationDBCluster, in the policy's namespace."
    )
