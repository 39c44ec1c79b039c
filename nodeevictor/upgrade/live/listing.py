"""Lists objects straight from the API server, with no cache."""

import time
from typing import TypeVar

from nodeevictor.kube.client import Kube
from nodeevictor.kube.errors import ApiError, KubeError, NotFoundError
from nodeevictor.kube.resources import Resource
from nodeevictor.model import names
from nodeevictor.upgrade.errors import MissingCrdError

T = TypeVar("T")
ATTEMPTS = 2  # few, since the caller is a person who waits, or a loop that will ask again
_REFUSALS_PASS_WITHIN = 15.0  # an API server that has just started knows no roles yet


async def list_objects(
    kube: Kube,
    resource: Resource,
    shape: type[T],
    namespace: str | None = None,
    *,
    selector: str = "",
    fields: str = "",
) -> list[T]:
    """Return the objects of a resource. Raises `MissingCrdError` if one of our CRDs is missing."""
    try:
        return await kube.list_all(
            resource.path(namespace), shape, selector=selector, fields=fields, attempts=ATTEMPTS
        )
    except NotFoundError as error:
        if resource.api_version == names.API_VERSION:
            raise MissingCrdError(resource.plural) from error
        raise


class Refusals:
    """Tells a loop that waits out failures when the API server has refused it for good."""

    def __init__(self) -> None:
        self._since: float | None = None

    def raise_if_lasting(self, error: KubeError) -> None:
        """Raise the error if it is a refusal, and they have gone on for too long."""
        if isinstance(error, ApiError) and error.code in (401, 403):
            self._since = self._since or time.monotonic()
            if time.monotonic() - self._since > _REFUSALS_PASS_WITHIN:
                raise error

    def clear(self) -> None:
        """Record that a call has succeeded."""
        self._since = None
