"""The permissions that the hook driver needs."""

import dataclasses
from collections.abc import Iterator

from nodeevictor.drivers.common.rbac import RawSpec, Rule, stateful_sets_and_secret

_FOR_SIDECARS = stateful_sets_and_secret("a hook needs TLS or a token")


def _to_read(section: RawSpec) -> Iterator[Rule]:
    yield from _FOR_SIDECARS.to_read(section)
    if section.get("service"):
        yield Rule(("list",), "services")


PERMISSIONS = dataclasses.replace(_FOR_SIDECARS, to_read=_to_read)
