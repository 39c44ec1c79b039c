"""Holds the webhook's certificates, paths and tokens, as read from the shared Secret."""

import base64
import secrets
import ssl

import structlog
from yarl import URL

from nodeevictor.cluster.webhook_entry import own_entry
from nodeevictor.daemon.runtime.credential import Credential
from nodeevictor.daemon.runtime.installation import Installation
from nodeevictor.daemon.settings import Settings
from nodeevictor.daemon.webhook import keys
from nodeevictor.daemon.webhook.entry import registered_path
from nodeevictor.daemon.webhook.keys import KeysError, WebhookKeys
from nodeevictor.kube import certificates
from nodeevictor.kube.topics import Topic
from nodeevictor.model.clock import Clock
from nodeevictor.model.units import format_instant
from nodeevictor.telemetry.metrics import Metrics

log = structlog.get_logger()


class KeyStore:
    """The keys that this replica serves and accepts. Every replica has one.

    The registration decides which generation is active, so all replicas switch together.
    """

    def __init__(
        self,
        *,
        installation: Installation,
        settings: Settings,
        credential: Credential,
        clock: Clock,
        metrics: Metrics,
    ):
        self._installation = installation
        self._lifetime = settings.certificate_lifetime
        self._credential = credential
        self._clock = clock
        self._metrics = metrics
        self.generations: list[WebhookKeys] = []  # the oldest first
        self.active: WebhookKeys | None = None
        self.changed: Topic[[]] = Topic()
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.num_tickets = 0  # the API server resumes no session
        self.tls.sni_callback = self._use_active_certificate
        self.host = (
            URL(settings.webhook_url).host or ""
            if settings.webhook_url
            else f"{settings.webhook_service}.{settings.namespace}.svc"
        )
        self._active_tls: ssl.SSLContext | None = None
        self.stored: list[WebhookKeys] = []  # the generations that the Secret has now
        self.unreadable: KeysError | None = None
        self._registered: WebhookKeys | None = None
        self._trusted: tuple[WebhookKeys, float] | None = None
        self._in_use: tuple[WebhookKeys, float] | None = None
        self.renewal_failure = ""  # set by the certificate controller
        installation.secret.changed.subscribe(self._secret_changed)
        installation.registration.changed.subscribe(self._settle)

    @property
    def expires_at(self) -> float | None:
        """When the certificate that is being served expires."""
        return self.active.expires_at if self.active else None

    @property
    def problem(self) -> str:
        """Why this replica has no certificate to serve, or an empty string."""
        if self.active and self.active.expires_at > self._clock():
            return ""
        secret = self._installation.secret
        cause = (
            self.unreadable
            or self.renewal_failure
            or secret.problem
            or "the leader has yet to write it"
        )
        return f"the Secret {secret.namespace}/{secret.name} has no usable certificate: {cause}"

    @property
    def is_trusted(self) -> bool:
        """Whether the API server, as it is set up now, gets an answer from this replica."""
        return self._registered is not None and self._is_in_bundle(self._registered)

    def knows_path(self, path: str) -> bool:
        """Whether this is the secret URL path of any generation."""
        return any(_same(path, each.path) for each in self.generations)

    def knows_token(self, token: str) -> bool:
        """Whether this is the evictor token of any generation."""
        return any(_same(token, each.token) for each in self.generations)

    def to_register(self) -> WebhookKeys:
        """Return the generation whose path the registration should name."""
        return keys.to_register(
            self.generations,
            self._registered,
            self._trusted[1] if self._trusted else None,
            self._clock(),
            self._lifetime,
        )

    def to_keep(self) -> list[WebhookKeys]:
        """Return the generations that must stay in the Secret."""
        in_use_since = self._in_use[1] if self._in_use else None
        return keys.to_keep(self.generations, in_use_since, self._clock(), self._lifetime)

    def _secret_changed(self) -> None:
        secret = self._installation.secret.value
        try:
            self.stored, self.unreadable = keys.decode(secret.data) if secret else [], None
        except KeysError as error:
            self.stored, self.unreadable = [], error
            log.warning("the webhook's Secret cannot be used", error=str(error))
        self._settle()

    def _settle(self) -> None:
        """Works out what to serve, from the Secret and the registration."""
        entry = own_entry(self._installation.registration.value)
        path = registered_path(entry)
        if self.stored:
            # Whatever became of the Secret, the keys that the API server still uses must work.
            lost = [g for g in self.generations if g.path == path and g not in self.stored]
            self.generations = lost + self.stored
        self._registered = next((each for each in self.generations if each.path == path), None)
        if self.generations:
            self._credential.valid_tokens = tuple(each.token for each in self.generations)
            newest, now = self.generations[-1], self._clock()
            self._activate(self._registered or newest)
            in_use = self.active == newest and self._installation.registration.known
            self._trusted = (
                _since(self._trusted, newest, now) if self._is_in_bundle(newest) else None
            )
            self._in_use = _since(self._in_use, newest, now) if in_use else None
        self.changed.publish()

    def _is_in_bundle(self, generation: WebhookKeys) -> bool:
        entry = own_entry(self._installation.registration.value)
        bundle = base64.b64decode(entry.get("clientConfig", {}).get("caBundle", ""))
        return generation.authority.encode() in bundle

    def _activate(self, generation: WebhookKeys) -> None:
        if generation != self.active:
            # A new context, since one that is reloaded keeps a key of another type beside the new.
            self._active_tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            certificates.load_into(self._active_tls, generation.server_pair(self.host))
            self._credential.token = generation.token
            self._metrics.note_certificate(generation.expires_at)
            log.info("certificate loaded", expires=format_instant(generation.expires_at))
        self.active = generation

    def _use_active_certificate(
        self, connection: ssl.SSLSocket | ssl.SSLObject, _name: str | None, _context: object
    ) -> None:
        if self._active_tls:
            connection.context = self._active_tls


def _since(
    before: tuple[WebhookKeys, float] | None, generation: WebhookKeys, now: float
) -> tuple[WebhookKeys, float]:
    return before if before and before[0] == generation else (generation, now)


def _same(given: str, secret: str) -> bool:
    return secrets.compare_digest(given.encode(errors="replace"), secret.encode())
