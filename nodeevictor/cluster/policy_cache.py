"""Shrinks a policy before it enters the cache."""

import hashlib
from typing import Any

import msgspec
from msgspec.structs import replace

from nodeevictor.kube.objects import Policy


def condensed(policy: Policy) -> Policy:
    """For a cache. Two parts of a status grow with the members, and are ten times larger decoded.

    The outline is only ever compared, and the disks are left for `decode_state`.
    """
    status = digested(policy.status)
    if isinstance(state := status.get("state"), dict) and "disks" in state:
        status["state"] = state | {"disks": msgspec.Raw(msgspec.json.encode(state["disks"]))}
    return replace(policy, status=status)


def digested(status: dict[str, Any]) -> dict[str, Any]:
    """A copy, with a digest in place of its outline."""
    if not isinstance(summary := status.get("outline"), dict):
        return dict(status)
    as_stored = msgspec.json.Decoder(float_hook=_as_stored).decode(msgspec.json.encode(summary))
    encoded = msgspec.json.encode(as_stored, order="sorted")
    return status | {"outline": hashlib.sha256(encoded).hexdigest()}


def _as_stored(text: str) -> float:
    """The API server gives 5.0 back as 5."""
    number = float(text)
    return int(number) if number.is_integer() else number
