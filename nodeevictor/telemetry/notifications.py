"""A notification, and the two forms in which it is sent. docs/notifications.md describes both."""

import enum
import html
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from nodeevictor.model.text import one_line
from nodeevictor.model.units import format_instant

VERSION = 1  # of the JSON form. A new field does not change it
_LONGEST_LINE = 1000
_LONGEST_SLACK_TEXT = 3000
_MOST_NAMES = 100


class Kind(enum.StrEnum):
    """What a notification is about."""

    STARTED = "Started"
    NEEDS_APPROVAL = "NeedsApproval"
    STALLED = "Stalled"
    DEADLINE_AT_RISK = "DeadlineAtRisk"
    HALTED = "Halted"
    FORCED = "Forced"
    FINISHED = "Finished"


@dataclass(frozen=True, slots=True, kw_only=True)
class Notification:
    """One message to people. Only `lines` may hold text from users and databases."""

    id: str
    kind: Kind
    reason: str
    time: float
    title: str
    lines: Sequence[str]
    upgrade: str = ""
    nodes: Sequence[str] = ()
    policies: Sequence[str] = ()


def as_json(notification: Notification, cluster: str) -> dict[str, Any]:
    """Return the plain JSON form."""
    return {
        "version": VERSION,
        "id": notification.id,
        "kind": notification.kind.value,
        "reason": notification.reason,
        "time": format_instant(notification.time),
        "cluster": cluster,
        "title": notification.title,
        "message": "\n".join(_lines(notification)),
        "upgrade": notification.upgrade,
        "nodeCount": len(notification.nodes),
        "nodes": list(notification.nodes[:_MOST_NAMES]),
        "policies": list(notification.policies[:_MOST_NAMES]),
    }


def as_slack(notification: Notification, cluster: str) -> dict[str, Any]:
    """Return the form of Slack's incoming webhooks.

    Slack finds no mention or link in `plain_text`. It does find them in the top-level `text`,
    which a phone's alert shows, so that has the title alone.
    """
    title = _escaped(
        one_line(f"{cluster}: {notification.title}" if cluster else notification.title)
    )
    texts = [title, *map(_escaped, _lines(notification))]
    return {
        "text": title,
        "mrkdwn": False,
        "unfurl_links": False,
        "unfurl_media": False,
        "blocks": [
            {"type": "section", "text": {"type": "plain_text", "text": text, "emoji": False}}
            for text in texts
        ],
    }


FORMS = {"json": as_json, "slack": as_slack}


def _lines(notification: Notification) -> list[str]:
    # Slack refuses a message that has an empty block.
    lines = filter(None, (one_line(line).strip() for line in notification.lines))
    return [f"{line[: _LONGEST_LINE - 3]}..." if line[_LONGEST_LINE:] else line for line in lines]


def _escaped(text: str) -> str:
    """Return the text with Slack's three control characters escaped, and cut to its limit."""
    return re.sub("&[a-z]*$", "", html.escape(text, quote=False)[:_LONGEST_SLACK_TEXT])
