"""What one status says about the whole database. A missing figure always holds. Does no I/O."""

import math
from collections.abc import Iterable

from nodeevictor.drivers.foundationdb.status import Message, Status
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.units import format_bytes, format_duration, format_names

COPIES = {"single": 1, "double": 2, "triple": 3, "three_data_hall": 3}
LONGEST_LAG = 60
# A recovery can restart the data distributor, and with it the 60 s after which a failure shows.
HIDDEN_BY_A_RECOVERY = 120
_LONGEST_QUEUE = 250 * 1024 * 1024
# With one of these, roles or the maintenance zone are silently left out.
_UNUSABLE = {
    "unreadable_configuration",
    "full_replication_timeout",
    "storage_servers_error",
    "log_servers_error",
}
_INCOMPLETE = {"unreachable_dataDistributor_worker", "unreachable_ratekeeper_worker"}
_SILENT_PROCESS = "Cannot retrieve all process status information"
# What a slow status may lack. We read none of it, except the recovery, which has its own check.
_DISPENSABLE = (
    "Cannot retrieve all machine status information",
    "Cannot retrieve run loop busyness",
    "Recovery Status unavailable",
    "Unable to retrieve consistency check settings",
    "Unable to retrieve idempotency ID status",
    "Unable to retrieve layer status",
    "Unable to retrieve log ranges",
    "Unable to retrieve version epoch information",
    "Unknown cache statistics",
    "Unknown mutations, conflicts, and transactions state",
    "Unknown read state",
)


def unusable(status: Status) -> Hold | None:
    """Return a hold if nothing at all may be concluded from this status."""
    client, state = status.client, status.cluster
    if client.coordinators.quorum_reachable is False:
        return _unhealthy("most coordinators are unreachable")
    if client.database_status.available is False:
        return _unhealthy("the database is unavailable")
    if found := _messages(status) & _UNUSABLE:
        return Hold(Reason.UNREADABLE, f"status json reports {format_names(found)}")
    for name, value in (
        ("client.database_status.available", client.database_status.available),
        ("client.coordinators.quorum_reachable", client.coordinators.quorum_reachable),
        ("messages", state.messages),
        ("processes", state.processes or None),
        ("connection_string", state.connection_string or None),
        ("configuration.redundancy_mode", state.configuration.redundancy_mode),
        ("configuration.usable_regions", state.configuration.usable_regions),
    ):
        if value is None:
            return unknown(name)
    if state.configuration.redundancy_mode not in COPIES:
        cause = f"redundancy mode {state.configuration.redundancy_mode} is not supported"
        return Hold(Reason.UNREADABLE, cause, "Use double, triple or three_data_hall")
    return None


def unhealthy(status: Status) -> Hold | None:
    """Return a hold if the status shows any trouble. It can miss a process that has just failed."""
    hold = unusable(status) or unsteady(status) or degraded(status)
    return hold or settling(status, 0, HIDDEN_BY_A_RECOVERY)


def longest(holds: Iterable[Hold | None]) -> Hold | None:
    """The first hold with no known end, or else the one that ends last.

    A short wait must not hide a stall from `plan`.
    """
    timed = []
    for hold in filter(None, holds):
        if hold.until is None:
            return hold
        timed.append(hold)
    return max(timed, key=lambda each: each.until or 0, default=None)


def settling(status: Status, now: float, seconds: float) -> Hold | None:
    """Return a hold if the last recovery was under `seconds` before `now`, the status's time."""
    age = status.cluster.recovery_state.seconds_since_last_recovered
    if age is None or not 0 <= age < seconds:
        return None
    cause = f"the last recovery is less than {seconds:g} s old"
    return Hold(Reason.SETTLING, cause, until=math.ceil(now + seconds - age))


def unsteady(status: Status) -> Hold | None:
    """Return a hold for trouble that the absence of one zone does not explain for long."""
    return (
        distribution_stopped(status) or _incomplete(status) or _recovering(status) or _lags(status)
    )


def degraded(status: Status) -> Hold | None:
    """Return a hold if a copy of the data, a log or a coordinator is missing."""
    return missing_copies(status) or missing_logs(status) or _missing_coordinators(status)


def copies_wanted(status: Status) -> int:
    """Return how many copies of the data the redundancy mode keeps."""
    return COPIES[status.cluster.configuration.redundancy_mode or ""]


def is_healing(status: Status) -> bool:
    """Whether the database is moving data to restore redundancy, as in an exclusion too."""
    return not all(tracker.state.healthy for tracker in status.cluster.data.team_trackers)


def distribution_stopped(status: Status) -> Hold | None:
    """Return a hold if data distribution is disabled, since no lost copy would be rebuilt."""
    state = status.cluster
    if state.data_distribution_disabled or state.data_distribution_disabled_for_ss_failures:
        extent = "" if state.data_distribution_disabled else " for storage failures"
        return Hold(
            Reason.UNHEALTHY,
            f"data distribution is disabled{extent}, so a lost copy would not be rebuilt",
            "Have whoever disabled it run `datadistribution on` in fdbcli",
        )
    return None


def missing_copies(status: Status, *, excused: int = 0) -> Hold | None:
    """Return a hold unless every region reports all its copies of the data."""
    trackers, wanted = status.cluster.data.team_trackers, copies_wanted(status)
    if len(trackers) < max(1, status.cluster.configuration.usable_regions or 0):
        return _unhealthy("the data distributor has not reported on the data yet")
    for tracker in trackers:
        left = tracker.state.min_replicas_remaining
        if left is None or tracker.state.healthy is None:
            return unknown("the state of data.team_trackers")
        if left < wanted - excused:
            return _unhealthy(f"some data has only {left} of its {wanted} copies")
        if tracker.state.name == "healthy_populating_region":
            return _unhealthy("a region is still being filled")
    return None


def missing_logs(status: Status) -> Hold | None:
    """Return a hold unless every log generation has all its copies."""
    if not status.cluster.logs:
        return unknown("logs")
    for each in status.cluster.logs:
        pairs = [
            (each.log_replication_factor, each.log_fault_tolerance),
            (each.remote_log_replication_factor, each.remote_log_fault_tolerance),
            (each.satellite_log_replication_factor, each.satellite_log_fault_tolerance),
        ]
        if not any(factor for factor, _ in pairs):
            return unknown("logs.log_replication_factor")
        for factor, tolerance in pairs:
            if factor and tolerance is None:
                return unknown("logs.log_fault_tolerance")
            if factor and tolerance is not None and tolerance + 1 < factor:
                return _unhealthy(f"a log generation has {tolerance + 1} of its {factor} copies")
    return None


def no_zone_to_spare(status: Status) -> Hold | None:
    """Return a hold if the loss of a zone would cost data or availability.

    Maintenance lowers both figures by one, so ask this only before maintenance is set.
    """
    figures = status.cluster.fault_tolerance
    for loss, zones in (
        ("data", figures.max_zone_failures_without_losing_data),
        ("availability", figures.max_zone_failures_without_losing_availability),
    ):
        if zones is None:
            return unknown(f"fault_tolerance.max_zone_failures_without_losing_{loss}")
        if zones < 1:
            return Hold(
                Reason.TOO_FEW_COPIES,
                f"the database cannot lose a zone without losing {loss}",
                "If this lasts, add a zone with logs and a coordinator, or raise the redundancy",
            )
    return None


def unknown(field: str) -> Hold:
    """Return the hold for a field that the status lacks."""
    return Hold(Reason.UNREADABLE, f"status json lacks {field}")


def _unhealthy(cause: str) -> Hold:
    return Hold(Reason.UNHEALTHY, cause)


def _messages(status: Status) -> set[str]:
    return {message.name for message in status.cluster.messages or ()}


def _incomplete(status: Status) -> Hold | None:
    found = {each.name for each in status.cluster.messages or () if _matters(status, each)}
    return _unhealthy(f"status json reports {format_names(found)}") if found else None


def _matters(status: Status, message: Message) -> bool:
    """Whether the message is about a process with a role, or about something that we rely on."""
    processes = (status.cluster.processes or {}).values()
    if message.name == "unreachable_processes":
        idle = {each.address for each in processes if each.roles == ()}
        addresses = {each.address for each in message.unreachable_processes}
        return not (addresses and addresses <= idle)
    if message.name == "status_incomplete":
        is_missed = any(each.roles != () and not each.locality for each in processes)
        harmless = _DISPENSABLE if is_missed else (*_DISPENSABLE, _SILENT_PROCESS)
        reasons = message.reasons
        return not (reasons and all(each.description.startswith(harmless) for each in reasons))
    return message.name in _INCOMPLETE


def _missing_coordinators(status: Status) -> Hold | None:
    coordinators = status.client.coordinators.coordinators
    if not coordinators:
        return unknown("client.coordinators.coordinators")
    silent = [each.address for each in coordinators if not each.reachable]
    return _unhealthy(f"coordinator {format_names(silent)} is unreachable") if silent else None


def _recovering(status: Status) -> Hold | None:
    recovery = status.cluster.recovery_state
    age = recovery.seconds_since_last_recovered
    if recovery.name is None or recovery.active_generations is None:
        if status.cluster.generation is None:
            return unknown("recovery_state")
        return _unhealthy("the last recovery has not been reported as finished")
    if recovery.name != "fully_recovered" or recovery.active_generations != 1:
        generations = f"{recovery.active_generations} active generations"
        return _unhealthy(f"a recovery has not finished ({recovery.name}, {generations})")
    if age is None or age < 0:
        return unknown("recovery_state.seconds_since_last_recovered")
    return None


def _lags(status: Status) -> Hold | None:
    qos = status.cluster.qos
    for name, seconds in (
        ("data", qos.worst_data_lag_storage_server.seconds),
        ("durability", qos.worst_durability_lag_storage_server.seconds),
    ):
        if seconds is None:
            return unknown(f"qos.worst_{name}_lag_storage_server")
        if seconds > LONGEST_LAG:
            return _unhealthy(f"a storage server has a {name} lag of {format_duration(seconds)}")
    for name, size in (
        ("storage", qos.worst_queue_bytes_storage_server),
        ("log", qos.worst_queue_bytes_log_server),
    ):
        if size is None:
            return unknown(f"qos.worst_queue_bytes_{name}_server")
        if size > _LONGEST_QUEUE:
            return _unhealthy(f"a {name} server has a queue of {format_bytes(size)}")
    return None
