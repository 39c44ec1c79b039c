"""Calls a member's REST API. Errors are phrases that follow the member's name."""

from typing import TypeVar

import msgspec

from nodeevictor.drivers.common.access import Credentials, Secret, read_access
from nodeevictor.drivers.common.contract import DriverError
from nodeevictor.drivers.common.endpoint import Endpoint

T = TypeVar("T")
SETTING = "patroni.secret"
_READ_TIMEOUT = 2.0
_SWITCHOVER_TIMEOUT = 30.0


def access_from(secret: Secret) -> Credentials:
    """Return the credentials in a Secret, whose keys may have the standard names or Crunchy's."""
    data = dict(secret.data)
    data["ca.crt"] = data.get("ca.crt") or data.get("patroni.ca-roots", b"")
    if combined := data.get("patroni.crt-combined"):
        data |= {"tls.crt": combined, "tls.key": data.get("tls.key", b"")}
    return read_access(data, f"Secret {secret.metadata.name}")


async def get(endpoint: Endpoint, path: str, shape: type[T]) -> T:
    """Return a member's decoded answer to a GET."""
    code, body = await endpoint.call(path, limit=_READ_TIMEOUT)
    if code != 200:
        raise DriverError(f"answers {path} with HTTP {code}")
    try:
        return msgspec.json.decode(body, type=shape, strict=False)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise DriverError(f"gives an unreadable answer to {path} ({error})") from None


async def switch_over(endpoint: Endpoint, leader: str, candidate: str) -> None:
    """Ask Patroni to move the leadership from `leader` to `candidate`."""
    order = {"leader": leader, "candidate": candidate}
    code, body = await endpoint.call("/switchover", order=order, limit=_SWITCHOVER_TIMEOUT)
    if code in (401, 403):
        raise DriverError(
            f"refuses the switchover with HTTP {code}: check the credentials in {SETTING}"
        )
    if code != 200:
        said = body[:200].decode(errors="replace").strip()
        raise DriverError(f"refuses the switchover with HTTP {code}: {said}")
