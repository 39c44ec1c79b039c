"""Reads the annotations that users set. A value that makes no sense gets the safe meaning."""

import math
import re
from collections.abc import Mapping

from msgspec import Struct

from nodeevictor.model import names
from nodeevictor.model.authors import present_authors
from nodeevictor.model.units import format_instant, parse_instant

_TRUE = frozenset({"true", "t", "yes", "y", "on", "1"})
_FALSE = frozenset({"false", "f", "no", "n", "off", "0"})
_LONGEST_QUOTE = 200
# A pause's end is part of its value, so that no end can be left over for a later pause.
_UNTIL = "until "
# A reason that starts with one of these declines a forced release, once punctuation is taken out.
_DECLINES = re.compile(
    r"|0[0 ]*|(no+|none|nope|nah|nein|non|nil|null|nan|n a|na|not|nothing|never|undefined|unset|"
    r"empty|disabled?|inactive|deny|denied|cancel(l?ed)?|abort(ed)?|stop|skip|hold|wait|later|"
    r"todo|tbd|false|off|do not|don ?t)\b.*"
)
_PLACEHOLDER = re.compile(r"\$\{?\w+\}?|\$\(.*\)|\$?\{\{.*\}\}|<.*>")  # of a shell or a template


class Annotations(Struct, frozen=True):
    """What a user's annotations on a node, a policy or the daemon's namespace ask for."""

    paused: bool = False
    reboots: bool = False
    force_release: str | None = None
    deadline: float | None = None
    warnings: tuple[str, ...] = ()
    evacuate: bool = False
    reopened: bool = False  # `evacuate` is false in so many words
    replaced: bool = False  # likewise, `intent` is not reboot
    pause_reason: str = ""
    rebooted: bool = False  # the reboot that `intent` announced has happened
    upgrade: str = ""  # the NodeUpgrade that keeps the node closed
    is_upgrade_turn: bool = False  # that upgrade is emptying it, so `evacuate` is true
    evacuate_to: str = ""  # the label selector of the only nodes that its members may land on
    replacing_platform: str = ""  # the node's platform, if it replaces nodes whatever `intent` says
    paused_until: float | None = None  # `paused` stays true until the leader has removed it
    paused_by: str = ""
    forced_by: str = ""

    @property
    def pause_end(self) -> float:
        """When the pause ends, which is never if it has no end."""
        return math.inf if self.paused_until is None else self.paused_until

    @property
    def pause_details(self) -> str:
        """The pause's owner, end and reason, as in " by ann until <time> (backup)", or ""."""
        by = f" by {self.paused_by}" if self.paused_by else ""
        end = "" if self.paused_until is None else f" until {format_instant(self.paused_until)}"
        return by + end + (f" ({self.pause_reason})" if self.pause_reason else "")


def pause_value(until: float | None) -> str:
    """Return the value of the annotation `paused` for a pause with this end, or with none."""
    return "true" if until is None else _UNTIL + format_instant(until)


def read_annotations(annotations: Mapping[str, str], uid: str = "") -> Annotations:
    """Return the meaning of an object's annotations, with a warning for each unreadable value.

    Who paused or forced is known only with the object's `uid`.
    """
    warnings: list[str] = []

    def word(key: str, default: str) -> str:
        return annotations.get(key, default).strip().strip("\"'").lower()

    def warn(key: str, consequence: str) -> None:
        warnings.append(f"{key} is {annotations[key][:_LONGEST_QUOTE]!r}, {consequence}")

    def author(record: str) -> str:
        return next((each.user for each in present_authors(annotations, record, uid)), "")

    paused, paused_until = word(names.PAUSED, "false"), None
    if paused.startswith(_UNTIL):
        try:
            paused_until = parse_instant(paused.removeprefix(_UNTIL))
        except ValueError:
            warn(names.PAUSED, "whose end is no RFC 3339 time, so it pauses with no end")
    elif paused not in _TRUE | _FALSE:
        warn(names.PAUSED, "which is neither true nor false, so it pauses")

    intent = word(names.INTENT, "replace")
    if intent not in ("reboot", "replace"):
        warn(names.INTENT, "which is neither reboot nor replace, so replace is assumed")

    why, given = None, word(names.FORCE_RELEASE, "false")
    if not given or _PLACEHOLDER.fullmatch(given):
        warn(names.FORCE_RELEASE, "which gives no reason, so it is ignored")
    elif _means_no(given):
        if given not in _FALSE:
            warn(names.FORCE_RELEASE, "which starts with a word that means no, so it is ignored")
    else:
        why = annotations[names.FORCE_RELEASE].strip()[:_LONGEST_QUOTE]

    deadline = None
    if names.DEADLINE in annotations:
        try:
            deadline = parse_instant(annotations[names.DEADLINE])
        except ValueError:
            warn(names.DEADLINE, "which is no RFC 3339 time, so it is ignored")

    evacuate = word(names.EVACUATE, "false")
    if evacuate not in _TRUE | _FALSE:
        warn(names.EVACUATE, "which is neither true nor false, so it is ignored")

    upgrade = annotations.get(names.UPGRADE, "")
    is_upgrade_turn = bool(upgrade) and annotations.get(names.UPGRADE_TURN) == "true"
    return Annotations(
        upgrade=upgrade,
        is_upgrade_turn=is_upgrade_turn,
        evacuate_to=annotations.get(names.EVACUATE_TO, "").strip(),
        paused=paused not in _FALSE,
        paused_until=paused_until,
        paused_by=author(names.PAUSED_BY),
        forced_by=author(names.FORCED_BY),
        reboots=intent == "reboot",
        force_release=why,
        deadline=deadline,
        warnings=tuple(warnings),
        evacuate=evacuate in _TRUE or is_upgrade_turn,
        reopened=names.EVACUATE in annotations and evacuate in _FALSE,
        replaced=names.INTENT in annotations and intent != "reboot",
        pause_reason=" ".join(annotations.get(names.PAUSE_REASON, "").split())[:_LONGEST_QUOTE],
    )


def _means_no(text: str) -> bool:
    words = " ".join(re.findall(r"[^\W_]+", text))
    return words in _FALSE or bool(_DECLINES.fullmatch(words))
