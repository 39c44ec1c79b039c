"""The `hook` section of a DrainPolicy."""

from typing import Literal

from pydantic import Field

from nodeevictor.model import names
from nodeevictor.model.schema import LabelKey, LabelValue, ObjectName, Schema


class HookSpec(Schema):
    """The `hook` section of a DrainPolicy."""

    match_labels: dict[LabelKey, LabelValue] = Field(
        min_length=1,
        max_length=16,
        description="Selects every member's pod, and no other. Never name a role label.",
    )
    service: ObjectName | None = Field(
        None, description="A Service whose pods answer for every member, in place of sidecars."
    )
    port: int = Field(
        9180, ge=1, le=65535, description="The port of the sidecar, or of the Service's pods."
    )
    strategies: list[Literal["Maintenance", "Exclusion", "Rebuild"]] = Field(
        ["Maintenance", "Exclusion", "Rebuild"],
        min_length=1,
        max_length=3,
        description="Those that the sidecar offers. With Exclusion, Auto prefers it to Rebuild.",
    )
    secret: ObjectName | None = Field(
        None,
        description=f'A Secret labelled {names.CREDENTIALS}: "true". It may hold username and '
        "password, ca.crt to call the sidecar over TLS, and tls.crt and tls.key.",
    )
    allow_plaintext_password: bool = Field(
        False, description="Sends the Secret's password over plain HTTP if there is no ca.crt."
    )
    volumes: list[ObjectName] | None = Field(
        None,
        min_length=1,
        max_length=16,
        description="The names of the pod's volumes that hold the data. By default, all its "
        "claims and hostPaths.",
    )
    members: int | None = Field(
        None,
        ge=1,
        le=256,
        description="How many members there are at full health. By default, the replicas of "
        "their StatefulSets, plus the most other members seen at once.",
    )
