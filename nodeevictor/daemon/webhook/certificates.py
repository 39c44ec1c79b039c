"""Serves the keys in the shared Secret on every replica, and renews them on the leader."""

import asyncio
import base64
import secrets
import ssl

import structlog
from msgspec.structs import replace
from yarl import URL

from nodeevictor.cluster.webhook_entry import own_entry
from nodeevictor.daemon.runtime.installation import Installation
from nodeevictor.daemon.services import Bell, Services
from nodeevictor.daemon.webhook import keys
from nodeevictor.daemon.webhook.entry import registered_path
from nodeevictor.daemon.webhook.keys import KeysError, NewerKeysError, WebhookKeys
from nodeevictor.kube import certificates
from nodeevictor.kube.errors import ConflictError, KubeError
from nodeevictor.model.units import format_instant

log = structlog.get_logger()
_RETRY_AFTER = 2.0


class CertificateController:
    def __init__(self, services: Services, installation: Installation):
        settings = services.settings
        self.generations: list[WebhookKeys] = []  # the oldest first
        self.active: WebhookKeys | None = None
        self.changed = Bell()
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.num_tickets = 0  # the API server resumes no session
        self.tls.sni_callback = self._use_active_certificate
        self._services = services
        self._installation = installation
        self._host = (
            URL(settings.webhook_url).host or ""
            if settings.webhook_url
            else f"{settings.webhook_service}.{settings.namespace}.svc"
        )
        self._active_tls: ssl.SSLContext | None = None
        self._stored: list[WebhookKeys] = []
        self._unreadable: KeysError | None = None
        self._registered: WebhookKeys | None = None
        self._trusted: tuple[WebhookKeys, float] | None = None
        self._in_use: tuple[WebhookKeys, float] | None = None
        self._failure = ""
        self._bell = Bell()
        installation.secret.changed.subscribe(self._secret_changed)
        installation.registration.changed.subscribe(self._settle)
        if installation.supplied:
            installation.supplied.changed.subscribe(self._bell.ring)

    @property
    def expires_at(self) -> float | None:
        return self.active.expires_at if self.active else None

    @property
    def problem(self) -> str:
        """Why this replica has no certificate to serve."""
        if self.active and self.active.expires_at > self._services.clock():
            return ""
        secret = self._installation.secret
        cause = (
            self._unreadable or self._failure or secret.problem or "the leader has yet to write it"
        )
        return f"the Secret {secret.namespace}/{secret.name} has no usable certificate: {cause}"

    @property
    def is_trusted(self) -> bool:
        """Whether the API server, as it is set up now, gets an answer from this replica."""
        return self._registered is not None and self._is_in_bundle(self._registered)

    def knows_path(self, path: str) -> bool:
        return any(_same(path, each.path) for each in self.generations)

    def knows_token(self, token: str) -> bool:
        return any(_same(token, each.token) for each in self.generations)

    def to_register(self) -> WebhookKeys:
        return keys.to_register(
            self.generations,
            self._registered,
            self._trusted[1] if self._trusted else None,
            self._services.clock(),
            self._services.settings.certificate_lifetime,
        )

    def check(self) -> None:
        """Nothing here depends on the plan."""

    async def run(self) -> None:
        """The leader's part."""
        lifetime = self._services.settings.certificate_lifetime
        while True:
            try:
                await self._renew()
            except ConflictError:
                self._bell.ring()
            except (KubeError, KeysError) as error:
                if str(error) != self._failure:
                    log.warning("certificate not renewed", error=str(error))
                self._failure = str(error)
                self._services.metrics.errors.labels("certificate").inc()
                await self._bell.wait(_RETRY_AFTER)
                continue
            else:
                self._failure = ""
            self.changed.ring()  # the time for the next step may have come
            await asyncio.sleep(0.05)
            await self._bell.wait(keys.overlap(lifetime) / 10)

    async def _renew(self) -> None:
        services, secret = self._services, self._installation.secret
        if not secret.known:
            return
        if isinstance(self._unreadable, NewerKeysError):
            raise self._unreadable
        now, lifetime = services.clock(), services.settings.certificate_lifetime
        wanted = keys.to_keep(self.generations, self._in_use and self._in_use[1], now, lifetime)
        trouble = None
        try:
            wanted += self._successors(now, lifetime)
        except KeysError as error:
            trouble = error
        if wanted and wanted != self._stored:
            stored = secret.value or secret.blank()
            await secret.store(replace(stored, data=stored.data | keys.encode(wanted)))
        if trouble:
            raise trouble

    def _successors(self, now: float, lifetime: float) -> list[WebhookKeys]:
        # A lost Secret is written back, and then replaced: deleting it is how to rotate by hand.
        newest = self._stored[-1] if self._stored else None
        supplied = self._installation.supplied
        if supplied is None:
            is_due = newest is None or keys.is_due(newest, now, lifetime)
            return [keys.generate(now, lifetime)] if is_due else []
        if not supplied.known:
            return []
        try:
            if supplied.value is None:
                raise KeysError("it does not exist")
            offered = keys.from_supplied(supplied.value.data, self._host, now)
        except KeysError as error:
            raise KeysError(f"certificateSecret {supplied.name} cannot be used: {error}") from None
        is_known = newest and (newest.certificate, newest.authority) == (
            offered.certificate,
            offered.authority,
        )
        return [] if is_known else [offered]

    def _secret_changed(self) -> None:
        secret = self._installation.secret.value
        try:
            self._stored, self._unreadable = keys.decode(secret.data) if secret else [], None
        except KeysError as error:
            self._stored, self._unreadable = [], error
            log.warning("the webhook's Secret cannot be used", error=str(error))
        self._settle()

    def _settle(self) -> None:
        """Works out what to serve, from the Secret and the registration."""
        entry = own_entry(self._installation.registration.value)
        path = registered_path(entry)
        if self._stored:
            # Whatever became of the Secret, the keys that the API server still uses must work.
            lost = [g for g in self.generations if g.path == path and g not in self._stored]
            self.generations = lost + self._stored
        self._registered = next((each for each in self.generations if each.path == path), None)
        self._services.credential.valid_tokens = tuple(each.token for each in self.generations)
        if self.generations:
            newest, now = self.generations[-1], self._services.clock()
            self._activate(self._registered or newest)
            in_use = self.active == newest and self._installation.registration.known
            self._trusted = (
                _since(self._trusted, newest, now) if self._is_in_bundle(newest) else None
            )
            self._in_use = _since(self._in_use, newest, now) if in_use else None
        self._bell.ring()
        self.changed.ring()

    def _is_in_bundle(self, generation: WebhookKeys) -> bool:
        entry = own_entry(self._installation.registration.value)
        bundle = base64.b64decode(entry.get("clientConfig", {}).get("caBundle", ""))
        return generation.authority.encode() in bundle

    def _activate(self, generation: WebhookKeys) -> None:
        if generation != self.active:
            # A new context, since one that is reloaded keeps a key of another type beside the new.
            self._active_tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            certificates.load_into(self._active_tls, generation.server_pair(self._host))
            self._services.credential.token = generation.token
            self._services.metrics.note_certificate(generation.expires_at)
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
