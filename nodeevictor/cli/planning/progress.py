"""Shows an evacuation as it goes: a line for a node whenever it has news."""

import re
import time

from nodeevictor.cli.screen import BAD, FAINT, GOOD, STRONG, WARN, Page, Span
from nodeevictor.model.holds import Phase, Reason
from nodeevictor.model.node_drain import NodeDrainStatus
from nodeevictor.model.units import format_instant
from nodeevictor.upgrade.live.evacuation import EvacuationWaiter
from nodeevictor.upgrade.published import PublishedState

_FIGURES_EVERY = 30.0
_BLIP = 2.0
_FIGURES = re.compile(r"(?<![\w-])[0-9.]+ ?([KMGT]iB|B|s|min|h)\b")
_STYLES = {Phase.BLOCKED.value: BAD, Phase.PAUSED.value: WARN}
_FLEETING = (Reason.CHECKING.label, Reason.STALE_READING.label)
STAMP_WIDTH = len("00:00:00Z ")
_BAR_WIDTH = 10


def reported(published: PublishedState, node: str) -> NodeDrainStatus | None:
    """Return the node's drain, unless its reason is one that passes within seconds."""
    drain = published.open_drain(node)
    return drain if drain and drain.reason not in _FLEETING else None


class ChangeLog:
    """Adds a line with the time whenever a subject has news, and its figures now and then."""

    def __init__(self, page: Page):
        self._page = page
        self._said: dict[str, tuple[str, str, float]] = {}  # by subject: gist, words and when

    def say(self, at: float, subject: str, *spans: Span) -> None:
        """Add the line, unless it repeats the subject's last one. Its middle spans are figures."""
        texts = [span if isinstance(span, str) else span[0] for span in spans]
        gist, words, now = _FIGURES.sub("", texts[0] + texts[-1]), "".join(texts), time.monotonic()
        old_gist, old_words, then = self._said.get(subject, ("", "", 0))
        if gist == old_gist and (words == old_words or now - then < _FIGURES_EVERY):
            return
        self._said[subject] = gist, words, now
        lead: list[Span] = [(subject, STRONG), " "] if subject else []
        self.line(at, *lead, *spans)

    def line(self, at: float, *spans: Span) -> None:
        """Add a line with the time."""
        stamp = format_instant(at).partition("T")[2]
        self._page.line((stamp, FAINT), " ", *spans, hang=STAMP_WIDTH)

    def forget(self, subject: str) -> None:
        """Have the subject's next line added, whatever it says."""
        self._said.pop(subject, None)


class ProgressPrinter:
    """Prints a line for a node whenever its state changes, and its figures now and then."""

    def __init__(self, page: Page, waiter: EvacuationWaiter):
        self._page = page
        self._waiter = waiter
        self._log = ChangeLog(page)
        self._unexplained: dict[str, float] = {}  # since when a node has had no lasting report

    def show(self) -> None:
        """Print what has changed since the last call."""
        published, obstacles = self._waiter.published, self._waiter.blockers
        general = [each.cause for each in obstacles if each.node is None]
        for name in self._waiter.nodes:
            own = [each.cause for each in obstacles if each.node == name]
            drain = reported(published, name)
            # A release can be forced, so it says nothing of what the command still waits for.
            if own and drain and drain.phase != Phase.RELEASED.value:
                self._unexplained.pop(name, None)
                self._say(name, *self._of_drain(drain))
            elif own:
                since = self._unexplained.setdefault(name, time.monotonic())
                if time.monotonic() - since > _BLIP:
                    self._say(name, "Waiting", f": {own[0]}.")
            elif name not in published.nodes:
                self._say(name, ("Deleted", WARN))
            elif not general:
                self._say(name, ("Empty", GOOD))
        if general:
            self._say("", "Waiting", f": {'; '.join(general)}.")
        else:
            self._log.forget("")
        self._page.show()

    def _of_drain(self, drain: NodeDrainStatus) -> list[Span]:
        spans: list[Span] = [(drain.phase, _STYLES.get(drain.phase, ""))]
        left, total = drain.progress.bytes_left, drain.progress.bytes_total
        if left is not None and total:
            spans.append(f" {self._page.bar(1 - left / total, _BAR_WIDTH)}")
        return [*spans, f": {drain.message}"]

    def _say(self, subject: str, *spans: Span) -> None:
        self._log.say(self._waiter.published.now, subject, *spans)
