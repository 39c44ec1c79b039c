"""Finds nodeevictor's entry in a ValidatingWebhookConfiguration."""

from nodeevictor.kube.client import Json
from nodeevictor.kube.object_watch import Document
from nodeevictor.model import names

ENTRY_NAME = f"evictions.{names.GROUP}"


def own_entry(configuration: Document | None) -> Json:
    """Return the configuration's entry for evictions, or an empty dict if it has none."""
    entries = configuration.webhooks if configuration else ()
    return next((entry for entry in entries if entry["name"] == ENTRY_NAME), {})
