"""Shortens the interpreter's own pauses, which every call to the webhook would wait out."""

import gc
import sys

_THREAD_SLICE = 0.0002


def shorten() -> None:
    """Shorten thread switches and garbage collections for the whole process.

    To be called once the daemon's modules are imported.
    """
    # An answer releases the GIL at each system call, and another thread would keep it for 5 ms.
    sys.setswitchinterval(_THREAD_SLICE)
    # A full collection would otherwise walk every module, for a tenth of a second.
    gc.collect()
    gc.freeze()
