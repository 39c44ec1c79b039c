"""Lists objects straight from the API server, with no cache."""

from typing import TypeVar

from nodeevictor.kube.client import Kube
from nodeevictor.kube.errors import NotFoundError
from nodeevictor.kube.resources import Resource
from nodeevictor.model import names
from nodeevictor.upgrade.errors import MissingCrdError

T = TypeVar("T")
ATTEMPTS = 2  # few, since the caller is a person who waits, or a loop that will ask again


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
