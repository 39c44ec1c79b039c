"""What happened in one run: its trace, its counts, and the first broken promise."""

import asyncio
import traceback
from collections import Counter
from dataclasses import dataclass
from typing import Any

from tests.simulation.loop import VirtualLoop

CLOSED = "1 closed by default"
EVIDENCE = "2 evidence releases"
ONE_ZONE = "3 one zone at a time"
FINISHES = "4 it finishes"
NOTHING_LEFT = "5 nothing left behind"
NO_HARM = "6 it does no harm"
TRUE_ANSWER = "7 a green light is true"
WITHIN_LIMITS = "an upgrade keeps to its limits"
NO_CRASH = "no unhandled error or busy loop"


@dataclass(frozen=True, slots=True)
class Violation:
    promise: str
    detail: str


class Journal:
    def __init__(self) -> None:
        self.loop = VirtualLoop(self.crash)  # type: ignore[abstract]
        self.lines: list[tuple[float, str]] = []
        self.faults: Counter[str] = Counter()
        self.states: Counter[str] = Counter()
        self.excuses: Counter[str] = Counter()
        self.violation: Violation | None = None

    def note(self, text: str) -> None:
        if not self.loop.is_stopped:
            self.lines.append((self.loop.now, text))

    def reach(self, state: str) -> None:
        self.states[state] += 1

    def excuse(self, case: str, detail: str) -> None:
        self.excuses[case] += 1
        self.note(f"excused, as {case}: {detail}")

    def fail(self, promise: str, detail: str) -> None:
        if not self.loop.is_stopped:
            self.note(f"VIOLATION: {detail}")
            self.violation = Violation(promise, detail)
            self.loop.stop()

    def crash(self, what: str, error: BaseException | None) -> None:
        trace = "".join(traceback.format_exception(error, limit=-6)) if error else ""
        self.fail(NO_CRASH, f"{what}\n{trace}".strip())

    def watch(self, task: asyncio.Task[Any]) -> asyncio.Task[Any]:
        """Makes an error in a task that nobody awaits end the run."""

        def ended(task: asyncio.Task[Any]) -> None:
            if not task.cancelled() and task.exception():
                self.crash("a task ended", task.exception())

        task.add_done_callback(ended)
        return task
