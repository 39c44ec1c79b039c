"""What the operator is about to do to processes of its own accord, and when. Does no I/O."""

import math
from collections.abc import Iterator

from nodeevictor.drivers.foundationdb import health
from nodeevictor.drivers.foundationdb.raw_status import RawStatus
from nodeevictor.drivers.foundationdb.resource import Cluster
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.units import format_duration, format_instant

_NEEDS_A_NEW_POD, _NEEDS_A_BOUNCE = "IncorrectPodSpec", "IncorrectCommandLine"
_WHEN_FINISHED = "The drain goes on once the operator has finished"
_ROUNDED_TO = 30  # so that the hold's text does not change with each reading


def operator_stopped(cluster: Cluster) -> Hold | None:
    """Return a hold if `spec.skip` keeps the operator from acting."""
    if not cluster.spec.skip:
        return None
    cause = f"{cluster.title} has spec.skip set, so the operator does nothing"
    return Hold(Reason.STALLED, cause, "Set spec.skip to false")


def operator_busy(raw_status: RawStatus) -> Hold | None:
    """Return a hold if the operator is upgrading or updating processes.

    Its own restarts pass no webhook, and could take a second zone down at any time.
    """
    clusters = (raw_status.cluster, *raw_status.siblings)
    holds = [hold for cluster in clusters for hold in _updates(cluster, raw_status)]
    return health.longest(sorted(holds, key=lambda hold: hold.reason is not Reason.STALLED))


def warnings(cluster: Cluster) -> tuple[str, ...]:
    """Return a warning if the operator replaces the groups of tainted nodes by itself."""
    replacements = cluster.spec.automation_options.replacements
    if not (replacements.enabled and replacements.taint_replacement_options):
        return ()
    warning = (
        f"{cluster.title} has taintReplacementOptions, so the operator replaces the groups of "
        "tainted nodes in its own order, with no check of capacity, even for a reboot. A drain "
        "may have to wait for all of those. Remove the setting"
    )
    return (warning,)


def _updates(cluster: Cluster, raw_status: RawStatus) -> Iterator[Hold]:
    options = cluster.spec.automation_options
    never_bounces = "" if options.kill_processes else "killProcesses: false"
    never_deletes = "deletionMode: None" if options.deletion_mode == "None" else ""
    if hold := operator_stopped(cluster):
        yield hold
    if cluster.spec.version != cluster.status.running_version:
        cause = f"the operator is taking {cluster.title} to version {cluster.spec.version}"
        yield _pending(cluster, cause, forbidden_by=never_bounces)
    if group := _first_with(cluster, _NEEDS_A_NEW_POD):
        cause = f"the operator has yet to update {group} ({_NEEDS_A_NEW_POD})"
        yield _pending(cluster, cause, forbidden_by=never_deletes)
    if group := _first_with(cluster, _NEEDS_A_BOUNCE):
        cause = f"the operator has yet to restart {group} ({_NEEDS_A_BOUNCE})"
        needed = cluster.spec.minimum_uptime_seconds_for_bounce or 600
        left = needed - _shortest_uptime(raw_status)
        if never_bounces or left <= 0:
            yield _pending(cluster, cause, forbidden_by=never_bounces)
        else:
            until = math.ceil((raw_status.ended_at + left) / _ROUNDED_TO) * _ROUNDED_TO
            cause += (
                f", and does so at about {format_instant(until)}, when the database has been up "
                f"for {format_duration(needed)}"
            )
            yield Hold(Reason.UNHEALTHY, cause, _WHEN_FINISHED, until=until)


def _pending(cluster: Cluster, cause: str, *, forbidden_by: str) -> Hold:
    if not forbidden_by:
        return Hold(Reason.UNHEALTHY, cause, _WHEN_FINISHED)
    cause += f", which automationOptions.{forbidden_by} forbids"
    return Hold(Reason.STALLED, cause, f"Remove that setting from {cluster.title}, or the change")


def _first_with(cluster: Cluster, condition: str) -> str | None:
    staying = (group for group in cluster.status.process_groups if not group.is_marked)
    return next((group.id for group in staying if group.has(condition)), None)


def _shortest_uptime(raw_status: RawStatus) -> float:
    """As the operator counts it: since the last recovery, or the last start of a process."""
    state = raw_status.status.cluster
    uptimes = [
        each.uptime_seconds for each in (state.processes or {}).values() if not each.excluded
    ]
    age = state.recovery_state.seconds_since_last_recovered
    return min((each for each in (age, *uptimes) if each and each > 0), default=0)
