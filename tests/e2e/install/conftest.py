"""The fixture that gives each test a lab of its own."""

from tests.integration.install.conftest import lab

__all__ = ["lab"]
