"""Finds nodeevictor's entry in a ValidatingWebhookConfiguration."""

from nodeevictor.kube.client import Json
from nodeevictor.kube.object_watch import Document
from nodeevictor.model import names

ENTRY_NAME = f"evictions.{names.GROUP}"


def own_entry(configuration: Document | None, name: str = ENTRY_NAME) -> Json:
    """Return the configuration's entry of this name, by default that for evictions, or `{}`."""
    entries = configuration.webhooks if configuration else ()
    return next((entry for entry in entries if entry["name"] == name), {})
