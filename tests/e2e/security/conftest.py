"""The fixtures of tests/integration/security."""

from tests.integration.security.conftest import account, tenant

__all__ = ["account", "tenant"]
