"""The ConfigMap that says what has been delivered, so that a new leader does not repeat it."""

from collections.abc import Mapping

import msgspec
import structlog

from nodeevictor.kube.client import Json, Kube
from nodeevictor.kube.errors import ApiError, KubeError
from nodeevictor.kube.resources import CONFIG_MAPS
from nodeevictor.model.clock import Clock
from nodeevictor.telemetry.metrics import Metrics

log = structlog.get_logger()
NAME = "nodeevictor-notifications"
_KEY = "delivered"
_RETRY_AFTER = 60.0


class DeliveryRecord:
    """The stored form of `Schedule.told`.

    A repeated message is better than a lost one, so messages go out even if it cannot be kept.
    """

    def __init__(self, kube: Kube, namespace: str, clock: Clock, metrics: Metrics):
        self._kube = kube
        self._path = CONFIG_MAPS.path(namespace, NAME)
        self._clock = clock
        self._metrics = metrics
        self._stored: Mapping[str, float] = {}
        self._retry_at = 0.0

    async def load(self) -> Mapping[str, float]:
        """Return what is stored. Raises `KubeError` only for a failure that may pass."""
        try:
            found = await self._kube.find(self._path, Json) or {}
            text = (found.get("data") or {}).get(_KEY, "{}")
            self._stored = msgspec.json.decode(text, type=dict[str, float])
        except msgspec.DecodeError as error:
            self._report(error)
        except ApiError as error:
            if error.code != 403:
                raise
            self._report(error)
        return self._stored

    async def save(self, told: Mapping[str, float]) -> None:
        """Store this, if it has changed."""
        if told == self._stored or self._clock() < self._retry_at:
            return
        config_map = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": NAME}}
        data = {_KEY: msgspec.json.encode(told).decode()}
        try:
            await self._kube.apply(self._path, config_map | {"data": data})
            self._stored = dict(told)
        except KubeError as error:
            self._retry_at = self._clock() + _RETRY_AFTER
            self._report(error)

    def _report(self, error: Exception) -> None:
        log.warning("notifications may be repeated", config_map=NAME, error=str(error))
        self._metrics.errors.labels("notification").inc()
