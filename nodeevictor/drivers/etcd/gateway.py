"""Calls etcd's JSON gateway. Each error is a phrase that follows the member's name.

The gateway writes 64-bit numbers as strings, and leaves out every field that is zero or empty.
"""

from typing import TypeVar

import msgspec
from msgspec import Struct, field

from nodeevictor.drivers.common.access import Credentials, Secret, secret_access
from nodeevictor.drivers.common.contract import DriverError
from nodeevictor.drivers.common.endpoint import Endpoint

T = TypeVar("T")
SETTING = "etcd.secret"
_READ_TIMEOUT = 2.0
_TRANSFER_TIMEOUT = 10.0


class Header(Struct, frozen=True):
    """The identity of the member that answers."""

    cluster_id: str
    member_id: str


class Status(Struct, frozen=True, rename="camel"):
    """A member's own view. For a moment after a quorum is lost, it still names a leader."""

    header: Header
    leader: str = ""
    raft_term: int = 0
    raft_index: int = 0  # the last entry that the member knows to be committed
    raft_applied_index: int = 0
    db_size: int = 0
    is_learner: bool = False


class Alarm(Struct, frozen=True):
    """An alarm, such as NOSPACE or CORRUPT. Any alarm stops all writes."""

    alarm: str = "NONE"


class Alarms(Struct, frozen=True):
    """The cluster's active alarms."""

    alarms: tuple[Alarm, ...] = ()


class ListedMember(Struct, frozen=True):
    """One entry of etcd's member list."""

    id: str = field(name="ID")
    name: str = ""  # empty until the member has started once
    peer_urls: tuple[str, ...] = field(default=(), name="peerURLs")
    is_learner: bool = field(default=False, name="isLearner")


class MemberList(Struct, frozen=True):
    """The cluster's membership, as far as the answering member has applied it."""

    members: tuple[ListedMember, ...]


def credentials_from(secret: Secret) -> Credentials:
    """Return the TLS settings in a Secret. A password is refused, since none is ever sent."""
    if secret.data.keys() & {"username", "password"}:
        raise DriverError(
            f"Secret {secret.metadata.name} has a username or a password, "
            "and the etcd driver supports only TLS"
        )
    return secret_access(secret)


async def status(endpoint: Endpoint) -> Status:
    """Return the member's status."""
    return await _read(endpoint, "/v3/maintenance/status", Status)


async def alarms(endpoint: Endpoint) -> Alarms:
    """Return the alarms.

    etcd sends even this read through the Raft log. So an answer proves that a quorum is up, and
    that this member has applied every entry that was committed before the call.
    """
    return await _read(endpoint, "/v3/maintenance/alarm", Alarms)


async def member_list(endpoint: Endpoint) -> MemberList:
    """Return the member list. It is known to be current only after `alarms` has answered."""
    return await _read(endpoint, "/v3/cluster/member/list", MemberList)


async def transfer_leadership(leader: Endpoint, successor_id: str) -> None:
    """Make the leader hand over. A late or repeated call is harmless: a follower refuses it."""
    path, order = "/v3/maintenance/transfer-leadership", {"targetID": successor_id}
    _check(path, *await leader.call(path, order=order, limit=_TRANSFER_TIMEOUT))


async def _read(endpoint: Endpoint, path: str, shape: type[T]) -> T:
    code, body = await endpoint.call(path, body={}, limit=_READ_TIMEOUT)
    _check(path, code, body)
    try:
        return msgspec.json.decode(body, type=shape, strict=False)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise DriverError(f"gives an unreadable answer to {path} ({error})") from None


def _check(path: str, code: int, body: bytes) -> None:
    if code == 404:
        raise DriverError(f"has no {path}: it needs etcd 3.4 or later, with enable-grpc-gateway")
    if code != 200:
        said = " ".join(body[:200].decode(errors="replace").split())
        raise DriverError(f"answers {path} with HTTP {code}: {said}")
