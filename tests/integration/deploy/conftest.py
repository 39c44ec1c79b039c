"""The fixture that renders the chart."""

from tests.unit.deploy.conftest import chart

__all__ = ["chart"]
