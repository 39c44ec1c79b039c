"""The fixtures of tests/integration/availability."""

from tests.integration.availability.conftest import pods, replicas, uninstall

__all__ = ["pods", "replicas", "uninstall"]
