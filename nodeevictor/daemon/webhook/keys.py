"""What the webhook's Secret holds, and when each part of it is renewed. No I/O.

A generation is a certificate, a secret path and an evictor token. A new one takes over in three
steps, each after an overlap, so that no replica or API server that lags fails a request:

1. It is stored, and its authority joins the registered bundle.
2. The registration moves to its path. That is every replica's sign to serve its certificate.
3. The old one leaves the Secret, and so the bundle.
"""

import base64
import binascii
import datetime
import secrets
import ssl
from collections.abc import Mapping, Sequence

import msgspec

from nodeevictor.kube import certificates
from nodeevictor.kube.certificates import KeyPair

FORMAT_VERSION = 1
_KEYS = "keys.json"
FILES = frozenset({_KEYS, "ca.crt"})
_LONGEST_OVERLAP = 120.0  # longer than a stalled watch goes unnoticed


class KeysError(Exception):
    """Keys that cannot be used. The message never contains a key."""


class NewerKeysError(KeysError):
    """A Secret in a newer release's format, which must be left as it is."""


class WebhookKeys(msgspec.Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    """One generation: a certificate authority, a secret URL path and an evictor token."""

    authority: str
    key: str  # the certificate's if there is one, else the authority's
    certificate: str = ""  # one that was supplied. Without it each replica issues its own
    path: str
    token: str
    made_at: float
    expires_at: float

    def __repr__(self) -> str:
        return f"Generation(made_at={self.made_at}, expires_at={self.expires_at})"

    def server_pair(self, host: str) -> KeyPair:
        """Return the certificate and key to serve for this host name."""
        if self.certificate:
            return KeyPair(self.certificate.encode(), self.key.encode())
        authority = KeyPair(self.authority.encode(), self.key.encode())
        return certificates.issue(authority, "nodeevictor", hosts=[host])


class _Version(msgspec.Struct):
    version: int


class _Contents(_Version):
    generations: list[WebhookKeys]  # the oldest first


def generate(now: float, lifetime: float) -> WebhookKeys:
    """Return a new generation with a self-signed authority."""
    expires = datetime.datetime.fromtimestamp(now + lifetime, datetime.UTC)
    pair = certificates.new_authority(f"nodeevictor {secrets.token_hex(4)}", expires)
    return _generation(pair.certificate, pair.key, b"", now)


def from_supplied(data: Mapping[str, str], host: str, now: float) -> WebhookKeys:
    """Return a generation made from the data of a `kubernetes.io/tls` Secret.

    Raises `KeysError` if the API server would not accept the certificate.
    """
    try:
        chain, key = (base64.b64decode(data[name]) for name in ("tls.crt", "tls.key"))
        authority = base64.b64decode(data.get("ca.crt", "")) or certificates.last_of(chain)
        chain, key, authority = (_clean(text) for text in (chain, key, authority))
        certificates.check_server(KeyPair(chain, key), authority, host)
        return _generation(authority, key, chain, now)
    except KeyError as error:
        raise KeysError(f"it has no {error.args[0]}") from None
    except ssl.SSLCertVerificationError as error:
        raise KeysError(f"it is no good for {host}: {error.verify_message}") from None
    except (ssl.SSLError, ValueError):
        raise KeysError("tls.crt and tls.key are not a certificate and its key in PEM") from None


def decode(data: Mapping[str, str]) -> list[WebhookKeys]:
    """Return the generations in a Secret's data, or raise `KeysError`."""
    try:
        text = base64.b64decode(data.get(_KEYS, ""))
        if (version := msgspec.json.decode(text, type=_Version).version) > FORMAT_VERSION:
            raise NewerKeysError(f"it has format {version}, from a newer nodeevictor")
        generations = msgspec.json.decode(text, type=_Contents).generations
        for each in generations:
            certificates.load_into(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), each.server_pair("x"))
    except (msgspec.DecodeError, binascii.Error, ssl.SSLError, TypeError, ValueError):
        raise KeysError(f"its {_KEYS} cannot be read") from None
    return generations


def encode(generations: Sequence[WebhookKeys]) -> dict[str, str]:
    """Return the Secret's data for these generations."""
    contents = msgspec.json.encode(_Contents(FORMAT_VERSION, list(generations)))
    return {_KEYS: base64.b64encode(contents).decode(), "ca.crt": bundle(generations)}


def bundle(generations: Sequence[WebhookKeys]) -> str:
    """Return the authorities, encoded as `caBundle` takes them."""
    distinct = dict.fromkeys(each.authority for each in generations)
    return base64.b64encode("".join(distinct).encode()).decode()


def overlap(lifetime: float) -> float:
    """Return the wait between two steps of a renewal."""
    return min(_LONGEST_OVERLAP, lifetime / 6)


def check_interval(lifetime: float) -> float:
    """Return how often to look whether the next step of a renewal is due."""
    return overlap(lifetime) / 10


def is_due(newest: WebhookKeys, now: float, lifetime: float) -> bool:
    """Whether it is time to generate a successor to the newest generation.

    A shortened `lifetime` applies to existing generations too.
    """
    half = min(lifetime, newest.expires_at - newest.made_at) / 2
    return bool(newest.certificate) or now >= newest.made_at + half


def to_register(
    generations: Sequence[WebhookKeys],
    registered: WebhookKeys | None,
    trusted_since: float | None,
    now: float,
    lifetime: float,
) -> WebhookKeys:
    """Return the generation whose path should be registered (step 2).

    `trusted_since` is when the newest was first seen in the registered bundle.
    """
    newest = generations[-1]
    if registered is None or registered.expires_at <= now:
        return newest  # no request gets through as it is
    if trusted_since is None:
        return registered
    wait = min(overlap(lifetime), (registered.expires_at - trusted_since) / 2)
    return newest if now >= trusted_since + wait else registered


def to_keep(
    generations: Sequence[WebhookKeys], in_use_since: float | None, now: float, lifetime: float
) -> list[WebhookKeys]:
    """Return the generations that must stay in the Secret (step 3).

    `in_use_since` is when the newest was first seen to be the one in use.
    """
    if in_use_since is not None and now >= in_use_since + overlap(lifetime):
        return list(generations[-1:])
    return [each for each in generations[:-1] if each.expires_at > now] + list(generations[-1:])


def _generation(authority: bytes, key: bytes, certificate: bytes, now: float) -> WebhookKeys:
    return WebhookKeys(
        authority=authority.decode(),
        key=key.decode(),
        certificate=certificate.decode(),
        path=secrets.token_hex(24),
        token=secrets.token_hex(24),
        made_at=now,
        expires_at=certificates.expiry(certificate or authority),
    )


def _clean(pem: bytes) -> bytes:
    """Return PEM text without the byte-order mark and line ends that Windows adds."""
    return "".join(f"{line}\n" for line in pem.decode("utf-8-sig").splitlines()).encode()
