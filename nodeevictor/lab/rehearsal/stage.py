"""One run of a rehearsal, for its steps and for anyone who wants to look on."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass

from nodeevictor.lab.aws import EksService
from nodeevictor.lab.cluster import Lab
from nodeevictor.lab.daemon import Daemon
from nodeevictor.lab.drainers import Drainer
from nodeevictor.lab.rehearsal.subject import LabDatabase

NAMESPACE = "db"
NAME = "rehearsal"
"""Of the budget, the DrainPolicy and the NodeUpgrade."""
Report = Callable[[str], None]


@dataclass(frozen=True, slots=True)
class RehearsalRun:
    lab: Lab
    subject: LabDatabase
    drainer: Drainer
    daemon: Daemon | None
    """None in the unguarded run."""
    eks: EksService | None = None
    """Where a NodeUpgrade runs the upgrade."""


RunObserver = Callable[[RehearsalRun], contextlib.AbstractAsyncContextManager[object]]
"""Entered before any node is marked, and left after the last, with the lab and daemon still up."""
