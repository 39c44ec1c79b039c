"""Decides whether a mark or a request is enough to move a member."""

import math

from msgspec.structs import replace

from nodeevictor.model.annotations import Annotations
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.snapshot import Database, Member, Node, Request, Snapshot
from nodeevictor.model.units import format_duration, format_instant


def as_seen_by(snapshot: Snapshot, database: Database) -> Snapshot:
    """Return the snapshot with each notice as a mark, if the policy has `startOnNotice`."""
    if not database.rules.start_on_notice:
        return snapshot
    noticed = {
        name: replace(
            node.marked_by_us(node.noticed_since),
            annotations=replace(
                node.annotations, reboots=node.annotations.reboots or node.notice_reboots
            ),
            scaling_down=node.notice_scales_down,
        )
        for name, node in snapshot.nodes.items()
        if node.noticed_since is not None and not node.is_marked
    }
    return replace(snapshot, nodes={**snapshot.nodes, **noticed}) if noticed else snapshot


def live_request(
    snapshot: Snapshot, database: Database, member: Member, node: Node, now: float
) -> Request | None:
    """Return the drainer's request for this member, if one stands.

    An evacuation is no request, since nobody will reboot or delete the node after it.
    """
    if node.voluntary:
        return None
    if node.marked_since is not None and database.rules.mark_is_request:
        return Request(node.marked_since, now)
    request = node.request if node.is_marked else member.restart
    if request and now - request.last_at < snapshot.timing.request_lifetime:
        return request
    return None


def mark_not_due(
    snapshot: Snapshot, database: Database, node: Node, now: float, *, step: str
) -> Hold | None:
    """Return why a mark with no request starts nothing yet. `step` says what it will start."""
    delay = database.rules.mark_delay
    if delay is None or node.marked_since is None:
        return Hold(Reason.NEEDS_REQUEST, f"{node.name} is marked, and markDelay is Never")
    start, asked_at = node.marked_since + delay, snapshot.last_request_at
    quiet_at = -math.inf if asked_at is None else asked_at + snapshot.timing.drainer_quiet_period
    until = max(start, quiet_at)
    if now >= until:
        return None
    reason, cause = Reason.MARK_DELAY, f"{node.name} is marked, and no drainer has asked for it"
    if now >= start and asked_at is not None:
        reason = Reason.DRAINER_AT_WORK
        cause += (
            f". A drainer asked for another node at {format_instant(asked_at)}, and is given "
            f"{format_duration(snapshot.timing.drainer_quiet_period)} to go on in its own order"
        )
    stop = "pause the node" if node.voluntary else "uncordon or pause the node"
    return Hold(
        reason,
        f"{cause}. At {format_instant(until)}, {step}",
        f"To stop that, {stop} before then. To start now, drain it",
        until=until,
    )


def standstill(snapshot: Snapshot, database: Database, node: Node) -> Hold | None:
    """Return the hold of a pause on the node, the policy or the daemon.

    It outranks a forced release. Of several pauses, the hold names the one that ends last.
    """
    places = (
        (node.annotations.paused, f"node {node.name}", node.annotations),
        (database.paused, f"DrainPolicy {database.key}", database.annotations),
        (snapshot.paused, "the daemon's namespace", snapshot.annotations),
    )
    pauses = [(where, annotations) for is_paused, where, annotations in places if is_paused]
    if not pauses:
        return None
    return pause_hold(*max(pauses, key=lambda pause: pause[1].pause_end))


def pause_hold(where: str, annotations: Annotations) -> Hold:
    """Return the hold of one pause, with its owner, its reason and its end."""
    # A forecast knows only that there is a pause, which may be one that nobody should lift.
    is_open_ended = annotations.paused and annotations.paused_until is None
    remedy = "" if is_open_ended else "The drain goes on by itself when the pause ends"
    return Hold(Reason.PAUSED, f"drains are paused on {where}{annotations.pause_details}", remedy)
