"""Shortens the interpreter's own pauses, which every call to the webhook would wait out."""

import gc
import sys

_THREAD_SLICE = 0.0002


def shorten() -> None:
    """Changes the whole process. To be called once the daemon's modules are imported."""
    # An answer gives the lock up at each system call, and a thread would keep it 5 ms each time.
    sys.setswitchinterval(_THREAD_SLICE)
    # A full collection would otherwise walk every module, for a tenth of a second.
    gc.collect()
    gc.freeze()
