"""Keeps the daemon's process small. It changes the whole process, so only `run` calls it."""

import ctypes
import importlib
import importlib.util
import platform
import sys

_M_MMAP_THRESHOLD = -3  # see mallopt(3)
_LARGE_BLOCK = 32 * 1024


def shrink() -> None:
    """Must come before the daemon's other modules are imported."""
    _map_large_blocks_apart()
    # The package would import its whole blocking client, of which kubernetes.aio uses nothing.
    if "kubernetes" not in sys.modules and (spec := importlib.util.find_spec("kubernetes")):
        sys.modules["kubernetes"] = importlib.util.module_from_spec(spec)
    # structlog imports rich if it can, for tracebacks that we never print.
    if "rich" not in sys.modules:
        sys.modules["rich"] = None  # type: ignore[assignment]
        try:
            importlib.import_module("structlog")
        finally:
            del sys.modules["rich"]


def _map_large_blocks_apart() -> None:
    """Each TLS connection reserves 256 KiB, of which a watch touches a page or two.

    That is free in a mapping of its own. But glibc stops making those once it has seen a large list
    come and go, and hands out the used pages that the list left behind.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, _LARGE_BLOCK)
