"""Asks an instance for its status. Errors are phrases that follow the instance's name."""

import re

import msgspec

from nodeevictor.drivers.common.access import Credentials, Secret, read_access
from nodeevictor.drivers.common.contract import DriverError
from nodeevictor.drivers.common.endpoint import Endpoint
from nodeevictor.drivers.common.quoting import plain, quoted
from nodeevictor.kube.objects import Compact, Named

PORT = 8000
PATH = "/pg/status"
_TIMEOUT = 3.0
_LSN = re.compile(r"([0-9A-F]{1,8})/([0-9A-F]{1,8})")


class Sender(Compact, frozen=True):
    """One replica's connection, as the primary sees it."""

    application_name: str = ""
    state: str = ""
    sync_state: str = ""


class Status(Compact, frozen=True):
    """The answer to GET /pg/status. What is missing proves nothing."""

    pod: Named
    is_primary: bool
    system_id: str = msgspec.field(default="", name="systemID")
    current_lsn: str = ""  # only a primary's
    replay_lsn: str = ""
    replay_paused: bool = False
    is_wal_receiver_active: bool = False
    is_pg_rewind_running: bool = False
    might_be_unavailable: bool = False  # it is fenced or restarting, and errors are then hidden
    replication_info: tuple[Sender, ...] = ()


def position(lsn: str) -> int | None:
    """Return a place in the write-ahead log, such as `0/3000060`, in bytes."""
    found = _LSN.fullmatch(lsn)
    return (int(found[1], 16) << 32) + int(found[2], 16) if found else None


def authority_from(secret: Secret) -> Credentials:
    """Return a TLS context that trusts the Secret's CA. Its other keys are never used."""
    data = {"ca.crt": secret.data.get("ca.crt", b"")}
    return read_access(data, f"Secret {secret.metadata.name}")


async def status(endpoint: Endpoint, name: str) -> Status:
    """Return the status of the instance of this name."""
    code, body = await endpoint.call(PATH, limit=_TIMEOUT)
    if code != 200:
        raise DriverError(f"answers with HTTP {code}{quoted(body.decode(errors='replace'))}")
    try:
        answer = msgspec.json.decode(body, type=Status)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise DriverError(f"gives an unreadable answer to {PATH} ({error})") from None
    # All instances share one certificate, and an address may have passed to another of them.
    if answer.pod.metadata.name != name:
        raise DriverError(f"has an address at which {plain(answer.pod.metadata.name)} answers")
    return answer
