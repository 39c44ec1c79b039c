"""Holds a Kubernetes node drain until the databases on the node have replicated."""

__version__ = "0.1.0"
