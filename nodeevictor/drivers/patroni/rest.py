"""Calls a member's REST API, at the address of its pod and nowhere else."""

import base64
import ssl
from dataclasses import dataclass, field
from typing import TypeVar

import aiohttp
import msgspec
from yarl import URL

from nodeevictor.drivers.protocol import DriverError
from nodeevictor.kube.certificates import KeyPair, load_into
from nodeevictor.kube.objects import Named

T = TypeVar("T")
_READ_TIMEOUT = 2.0
_SWITCHOVER_TIMEOUT = 30.0
_LARGEST_ANSWER = 1024 * 1024


class Secret(Named, frozen=True):
    data: dict[str, bytes] = {}

    def __repr__(self) -> str:
        return f"Secret({self.metadata.name})"


@dataclass(frozen=True, slots=True)
class Access:
    tls: ssl.SSLContext | None = None
    authorization: str = field(default="", repr=False)


def access_from(secret: Secret) -> Access:
    data, name = secret.data, secret.metadata.name
    combined = data.get("patroni.crt-combined")  # Crunchy's names
    authority = data.get("ca.crt") or data.get("patroni.ca-roots")
    for first, second in (("tls.crt", "tls.key"), ("username", "password")):
        if (first in data) != (second in data):
            raise DriverError(f"Secret {name} needs both {first} and {second}, or neither")
    if not authority and (combined or "tls.crt" in data or "username" not in data):
        raise DriverError(f"Secret {name} has no ca.crt")

    context = None
    if authority:
        try:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            # We dial the pod's IP, which no certificate names. The authority is what we trust.
            context.check_hostname = False
            context.load_verify_locations(cadata=authority.decode("ascii", errors="ignore"))
            if combined or "tls.crt" in data:
                load_into(context, KeyPair(combined or data["tls.crt"], data.get("tls.key", b"")))
        except (ssl.SSLError, ValueError):
            raise DriverError(f"Secret {name} holds a certificate or key that is not PEM") from None
    if "username" not in data:
        return Access(context)
    # A value made with `echo` ends in a newline that was never meant.
    pair = b":".join(data[key].rstrip(b"\r\n") for key in ("username", "password"))
    return Access(context, f"Basic {base64.b64encode(pair).decode()}")


@dataclass(frozen=True, slots=True)
class Endpoint:
    """Its errors are phrases that follow the member's name."""

    address: str
    port: int
    access: Access

    async def get(self, path: str, shape: type[T]) -> T:
        code, body = await self._call("GET", path, None, _READ_TIMEOUT)
        if code != 200:
            raise DriverError(f"answers {path} with HTTP {code}")
        try:
            return msgspec.json.decode(body, type=shape, strict=False)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise DriverError(f"gives an unreadable answer to {path} ({error})") from None

    async def switch_over(self, leader: str, candidate: str) -> None:
        order = {"leader": leader, "candidate": candidate}
        code, body = await self._call("POST", "/switchover", order, _SWITCHOVER_TIMEOUT)
        if code in (401, 403):
            raise DriverError(
                f"refuses the switchover with HTTP {code}: check the credentials in patroni.secret"
            )
        if code != 200:
            said = body[:200].decode(errors="replace").strip()
            raise DriverError(f"refuses the switchover with HTTP {code}: {said}")

    async def _call(self, method: str, path: str, body: object, limit: float) -> tuple[int, bytes]:
        tls, authorization = self.access.tls, self.access.authorization
        url = URL.build(scheme="https" if tls else "http", host=self.address, port=self.port)
        try:
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=limit)) as session,
                session.request(
                    method,
                    url.with_path(path),
                    json=body,
                    # Reading needs no password, so none is sent.
                    headers={"Authorization": authorization} if authorization and body else {},
                    ssl=tls or True,
                    allow_redirects=False,
                ) as response,
            ):
                answer = b""
                async for chunk in response.content.iter_any():
                    answer += chunk
                    if len(answer) > _LARGEST_ANSWER:
                        raise DriverError(f"answers {path} with more than 1 MiB")
                return response.status, answer
        except TimeoutError:
            raise DriverError(f"does not answer within {limit:g} s") from None
        except aiohttp.ClientConnectorCertificateError:
            raise DriverError(
                "has a certificate that the Secret's authority did not sign"
            ) from None
        except aiohttp.ClientConnectorError as error:
            what = (
                "fails the TLS handshake" if isinstance(error, ssl.SSLError) else "does not answer"
            )
            raise DriverError(f"{what} on port {self.port}") from None
        except (aiohttp.ClientError, OSError):
            need = "a client certificate" if tls else "TLS"
            raise DriverError(
                f"drops the connection; it may need {need} (patroni.secret)"
            ) from None
