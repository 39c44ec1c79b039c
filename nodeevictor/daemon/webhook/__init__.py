"""Keeps the webhook registered and trusted, and remembers the evictions that it saw."""
