"""Time is passed in, never read where it is used."""

from collections.abc import Callable

Clock = Callable[[], float]  # Unix seconds
