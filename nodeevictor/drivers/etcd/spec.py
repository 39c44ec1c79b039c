"""`spec.etcd`."""

from pydantic import Field

from nodeevictor.model import names
from nodeevictor.model.schema import LabelKey, LabelValue, ObjectName, Schema


class EtcdSpec(Schema):
    """The `etcd` section of a DrainPolicy."""

    match_labels: dict[LabelKey, LabelValue] = Field(
        min_length=1, max_length=16, description="Selects every member's pod, and no other."
    )
    port: int = Field(2379, ge=1, le=65535, description="The client port.")
    secret: ObjectName | None = Field(
        None,
        description=f'A Secret labelled {names.CREDENTIALS}: "true", with ca.crt to call etcd over '
        "TLS. It may also hold a client certificate, in tls.crt and tls.key.",
    )
    members: int | None = Field(
        None,
        ge=1,
        le=64,
        description="How many members there are at full health. By default, the replicas of "
        "their StatefulSets, plus the most other member pods seen at once.",
    )
    rejoins_when_empty: bool = Field(
        False,
        description="Asserts that a pod which starts on an empty disk removes its old member from "
        "etcd and adds itself again. Only then may a drain destroy a member's disk.",
    )
