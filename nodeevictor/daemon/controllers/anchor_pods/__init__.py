"""Keeps a tiny pod, the anchor, on each node that a drainer must not find empty."""
