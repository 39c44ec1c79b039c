"""Whether the daemon guards as usual, is being removed, or only observes."""

import enum


class Mode(enum.StrEnum):
    """How far the daemon acts. Each value is a clause that says why it starts nothing new."""

    ENFORCING = ""
    STOPPING = "nodeevictor is being uninstalled"
    OBSERVE_ONLY = "the daemon is observe-only"
