"""The conditions in the status of our resources."""

from typing import Literal

from pydantic import Field

from nodeevictor.model.schema import Schema, Timestamp


class Condition(Schema):
    """One condition, in the form that Kubernetes uses."""

    type: str = Field(description="What the condition is about.")
    status: Literal["True", "False", "Unknown"] = Field(description="Whether it holds.")
    reason: str = Field(description="The cause, in one word.")
    message: str = Field(description="The cause, for people.")
    last_transition_time: Timestamp = Field(description="When the status last changed.")
    observed_generation: int = Field(description="The generation that it was judged for.")
