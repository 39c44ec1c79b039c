"""Creates and renews the webhook's certificate, in the Secret that the replicas share."""

from collections.abc import Iterable

import structlog
from msgspec.structs import replace

from nodeevictor.daemon.runtime.controller import Controller, Unsubscribe
from nodeevictor.daemon.runtime.installation import Installation
from nodeevictor.daemon.webhook import keys
from nodeevictor.daemon.webhook.key_store import KeyStore
from nodeevictor.daemon.webhook.keys import KeysError, NewerKeysError, WebhookKeys
from nodeevictor.kube.errors import ConflictError, KubeError
from nodeevictor.model.clock import Clock
from nodeevictor.telemetry.metrics import Metrics

log = structlog.get_logger()
_RETRY_AFTER = 2.0


class CertificateController(Controller[None]):
    """Adds a generation of keys to the Secret when one is due, and drops those out of use."""

    min_interval = 0.05

    def __init__(
        self,
        *,
        installation: Installation,
        key_store: KeyStore,
        clock: Clock,
        metrics: Metrics,
        lifetime: float,
    ):
        super().__init__()
        self._installation = installation
        self._key_store = key_store
        self._clock = clock
        self._metrics = metrics
        self._lifetime = lifetime

    def start(self) -> Iterable[Unsubscribe]:
        """Look at the Secret at once, and whenever the keys or a supplied certificate change."""
        self.queue.add(None)
        supplied = self._installation.supplied
        sources = [self._key_store.changed, *([supplied.changed] if supplied else [])]
        return [source.subscribe(lambda: self.queue.add(None)) for source in sources]

    async def reconcile(self, key: None) -> float:
        """Write the generations that the Secret should hold now."""
        try:
            await self._renew()
        except ConflictError:
            return 0
        except (KubeError, KeysError) as error:
            # Not left to the backoff, since a corrected Secret must be taken up at once.
            if str(error) != self._key_store.renewal_failure:
                log.warning("certificate not renewed", error=str(error))
            self._key_store.renewal_failure = str(error)
            self._metrics.errors.labels("certificate").inc()
            return _RETRY_AFTER
        self._key_store.renewal_failure = ""
        return keys.check_interval(self._lifetime)

    async def _renew(self) -> None:
        store, secret = self._key_store, self._installation.secret
        if not secret.known:
            return
        if isinstance(store.unreadable, NewerKeysError):
            raise store.unreadable
        wanted = store.to_keep()
        trouble = None
        try:
            wanted += self._successors(self._clock(), self._lifetime)
        except KeysError as error:
            trouble = error
        if wanted and wanted != store.stored:
            stored = secret.value or secret.blank()
            await secret.store(replace(stored, data=stored.data | keys.encode(wanted)))
        if trouble:
            raise trouble

    def _successors(self, now: float, lifetime: float) -> list[WebhookKeys]:
        # A lost Secret is written back, and then replaced: deleting it is how to rotate by hand.
        newest = self._key_store.stored[-1] if self._key_store.stored else None
        supplied = self._installation.supplied
        if supplied is None:
            is_due = newest is None or keys.is_due(newest, now, lifetime)
            return [keys.generate(now, lifetime)] if is_due else []
        if not supplied.known:
            return []
        try:
            if supplied.value is None:
                raise KeysError("it does not exist")
            offered = keys.from_supplied(supplied.value.data, self._key_store.host, now)
        except KeysError as error:
            raise KeysError(f"certificateSecret {supplied.name} cannot be used: {error}") from None
        is_known = newest and (newest.certificate, newest.authority) == (
            offered.certificate,
            offered.authority,
        )
        return [] if is_known else [offered]
