"""Calls a member's HTTP API, and says in a user's words why a call failed."""

import ipaddress
import ssl
import time
from collections.abc import Mapping
from dataclasses import dataclass

import aiohttp

from nodeevictor.drivers.common.access import Credentials
from nodeevictor.drivers.common.contract import DriverError
from nodeevictor.drivers.common.transport import (
    AnswerTooLargeError,
    HttpRequest,
    Transport,
)
from nodeevictor.kube.fence import check_fence

LARGEST_ANSWER = 1024 * 1024
# The daemon's own host, and the clouds' metadata services that are not link-local. The rest of
# 127/8 reaches nothing that the daemon's pod address does not, and is where the lab's pods are.
_NO_PODS = tuple(
    ipaddress.ip_network(each)
    for each in (
        "0.0.0.0/8",
        "127.0.0.0/24",
        "::/127",
        "fd00:ec2::/32",
        "fd20:ce::254/128",
        "100.100.100.200/32",
        "168.63.129.16/32",
    )
)


class ClosedError(DriverError):
    """Nothing listens on the member's port."""


class SilenceError(DriverError):
    """A call began, and no complete answer came."""


@dataclass(frozen=True, slots=True)
class Endpoint:
    """One member's HTTP API. The message of each error is a phrase to follow the member's name."""

    transport: Transport
    address: str
    port: int
    credentials: Credentials
    setting: str  # where the user gives TLS and credentials
    signs_reads: bool = False  # otherwise the password is sent only with writes
    largest: int = LARGEST_ANSWER

    async def call(
        self,
        path: str,
        *,
        limit: float,
        query: Mapping[str, str] | None = None,
        order: object = None,
        body: object = None,
        method: str = "POST",
    ) -> tuple[int, bytes]:
        """Return the status code and the body of the member's answer.

        `order` is the JSON of a request that changes the database, which only the leading replica
        may send. `body` is the JSON of one that only reads. With neither, the method is GET.
        """
        if order:
            check_fence()
        tls, content = self.credentials.tls, order or body
        headers = {"Cache-Control": "no-cache"}
        if (order or self.signs_reads) and self.credentials.authorization:
            headers["Authorization"] = self.credentials.authorization
        request = HttpRequest(
            address=self.address,
            port=self.port,
            tls=tls,
            method="GET" if content is None else method,
            path=path,
            query=query,
            headers=headers,
            body=content,
            is_write=bool(order),
            seconds=limit,
            max_bytes=self.largest,
        )
        try:
            return await self.transport.http(request)
        except AnswerTooLargeError:
            raise DriverError(f"answers {path} with more than {self.largest >> 20} MiB") from None
        except TimeoutError:
            raise SilenceError(f"does not answer within {limit:g} s") from None
        except aiohttp.ClientSSLError as error:
            why = self._tls_failure(error)
            raise DriverError(f"fails the TLS handshake on port {self.port}{why}") from None
        except aiohttp.ClientConnectorError:
            raise ClosedError(f"does not answer on port {self.port}") from None
        except aiohttp.ClientPayloadError:
            raise SilenceError(f"breaks off its answer to {path}") from None
        except (aiohttp.ClientError, OSError) as error:
            # With TLS 1.3 a server refuses a client's certificate only after the handshake.
            need, why = "a client certificate" if tls else "TLS", self._tls_failure(error)
            raise SilenceError(
                f"drops the connection{why}; it may need {need} ({self.setting})"
            ) from None

    def _tls_failure(self, error: BaseException) -> str:
        """OpenSSL's own reason and what we know of it, to end a clause with, or nothing."""
        cause = error.__cause__ if isinstance(error.__cause__, ssl.SSLError) else None
        reason = getattr(cause, "verify_message", None) or getattr(cause, "reason", None) or ""
        clauses = (reason.replace("_", " ").lower(), self.credentials.expired(time.time()))
        return f" ({'; '.join(filter(None, clauses))})" if any(clauses) else ""


def is_pod_address(text: str) -> bool:
    """Whether the text is an IP address that a pod could have.

    Whoever may write a pod's status can put any address there, including a metadata service's.
    """
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return False
    if isinstance(address, ipaddress.IPv6Address) and (address.ipv4_mapped or address.scope_id):
        return False
    return not (
        address.is_link_local or address.is_multicast or any(address in each for each in _NO_PODS)
    )
