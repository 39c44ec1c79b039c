"""Tells people, through a webhook, when an upgrade or a drain needs them."""
