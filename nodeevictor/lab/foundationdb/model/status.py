"""`status json`, which tells what the database believes and not what is so."""

from collections import Counter

from nodeevictor.kube.client import Json
from nodeevictor.lab.foundationdb.model import process_status
from nodeevictor.lab.foundationdb.model.database import Database
from nodeevictor.lab.foundationdb.model.distribution import IGNORE_FAILURES, RESERVE, UNHEALTHY_TEAM
from nodeevictor.lab.foundationdb.model.parts import Role
from nodeevictor.lab.foundationdb.servers import CLUSTER_FILE

_PROTOCOL = "0fdb00b073000000"
_MESSAGES = {
    "quorum_not_reachable": "Unable to reach a quorum of coordinators.",
    "unreachable_processes": "The cluster has some unreachable processes.",
    "unreadable_configuration": "Unable to read database configuration.",
    "fetch_consistency_scan_info_timeout": "Fetching consistency scan information timed out.",
    "status_incomplete": "Unable to retrieve all status information.",
}
_DATA_STATES = {
    120: ("healthy_rebalancing", "Rebalancing"),
    700: ("healing", "Restoring replication factor"),
    709: ("healing", "Only two replicas remain of some data"),
    800: ("healing", "Only one replica remains of some data"),
    809: ("missing_data", "No replicas remain of some data"),
}


def render(database: Database) -> Json:
    has_quorum, is_available = database.has_quorum, database.is_available
    cluster: Json = _cluster(database) if has_quorum else {"layers": {"_valid": False}}
    coordinators = [
        {"address": address, "protocol": _PROTOCOL, "reachable": True}
        if database.running_at(address)
        else {"address": address, "reachable": False}
        for address in database.coordinators
    ]
    is_healthy = is_available and not cluster["messages"] and cluster["data"]["state"]["healthy"]
    client = {
        "cluster_file": {"path": f"/{CLUSTER_FILE}", "up_to_date": True},
        "coordinators": {"coordinators": coordinators, "quorum_reachable": has_quorum},
        "database_status": {"available": is_available, "healthy": is_healthy},
        "messages": [] if has_quorum else [_message("quorum_not_reachable")],
        "timestamp": int(database.clock.now()),
    }
    return {"client": client, "cluster": cluster}


def _cluster(database: Database) -> Json:
    cluster: Json = {
        "cluster_controller_timestamp": int(database.clock.now()),
        "connection_string": database.connection_string,
        "degraded_processes": 0,
        "layers": {"_error": "configurationMissing", "_valid": False},
        "messages": _messages(database),
        "processes": process_status.render(database),
    }
    if database.is_configured:
        cluster["generation"] = database.transactions.generations[0].epoch
        cluster["recovery_state"] = _recovery_state(database)
    if not database.is_available:
        return cluster
    if database.maintenance_zone is not None:
        left = database.maintenance_ends - database.clock.now()
        cluster["maintenance_zone"] = database.maintenance_zone
        cluster["maintenance_seconds_remaining"] = max(0, int(left))
    if database.distributor.healthy_zone == IGNORE_FAILURES:
        cluster["data_distribution_disabled_for_ss_failures"] = True
    if not database.distributor.is_enabled:
        cluster["data_distribution_disabled"] = True
    return cluster | {
        "configuration": _configuration(database),
        "data": _data(database),
        "database_available": True,
        "database_lock_state": {"locked": False},
        "fault_tolerance": _fault_tolerance(database),
        "full_replication": True,
        "layers": {"_valid": True},
        "logs": _logs(database),
        "qos": _qos(database),
    }


def _message(name: str, **details: object) -> Json:
    return {"description": _MESSAGES[name], "name": name, **details}


def _messages(database: Database) -> list[Json]:
    messages = []
    if gone := [{"address": p.server.address} for p in database.processes if not p.is_running]:
        messages.append(_message("unreachable_processes", unreachable_processes=gone))
    if not database.is_available:
        messages.append(_message("unreadable_configuration"))
        messages.append(_message("fetch_consistency_scan_info_timeout"))
    if messages:
        reasons = [{"description": "Cannot retrieve all process status information."}]
        messages.append(_message("status_incomplete", reasons=reasons))
    return messages


def _recovery_state(database: Database) -> Json:
    system = database.transactions
    if system.is_recovering:
        name, text = "locking_old_transaction_servers", "Locking old transaction servers."
        return {"active_generations": 2, "description": text, "name": name}
    name, text = "fully_recovered", "Recovery complete."
    if len(system.generations) > 1:
        name, text = "all_logs_recruited", "Accepting commits. All logs recruited."
    return {
        "active_generations": 1,  # as recorded; while old logs remain, a real server may also say 2
        "description": text,
        "name": name,
        "seconds_since_last_recovered": database.now - system.recovered_at,
    }


def _configuration(database: Database) -> Json:
    return {
        "coordinators_count": len(database.coordinators),
        "excluded_servers": [
            {"locality" if name.startswith("locality_") else "address": name}
            for name in sorted(database.exclusions)
        ],
        "commit_proxies": 3,
        "grv_proxies": 1,
        "logs": max(3, database.mode.log_copies),
        "resolvers": 1,
        "redundancy_mode": database.mode.name,
        "storage_engine": "ssd-2",
        "usable_regions": 1,
    }


def _data(database: Database) -> Json:
    distributor = database.distributor
    report, shards, used = distributor.report, distributor.shards, distributor.disk_use()
    state: Json = {
        "healthy": report.priority < UNHEALTHY_TEAM,
        "min_replicas_remaining": report.copies_left,
        "name": "healthy",
    }
    if report.priority:
        state["name"], state["description"] = _DATA_STATES[report.priority]

    def least_space(roles: list[Role]) -> int:
        disks = [role.process.disk for role in roles if role.is_up]
        return max(0, min(int(disk.capacity * (1 - RESERVE)) - used[disk] for disk in disks))

    in_flight = min(report.bytes_to_move, shards[0].size)
    tracker = {"in_flight_bytes": in_flight, "primary": True, "state": state}
    return {
        "average_partition_size_bytes": shards[0].size,
        "least_operating_space_bytes_log_server": least_space(database.transactions.logs),
        "least_operating_space_bytes_storage_server": least_space([*distributor.servers]),
        "moving_data": {
            "highest_priority": report.priority,
            "in_flight_bytes": in_flight,
            "in_queue_bytes": report.bytes_to_move - in_flight,
            "total_written_bytes": distributor.bytes_copied,
        },
        "partitions_count": len(shards),
        "state": state,
        "team_trackers": [{**tracker, "unhealthy_servers": report.unhealthy_servers}],
        "total_disk_used_bytes": used.total(),
        "total_kv_size_bytes": sum(shard.size for shard in shards),
    }


def _fault_tolerance(database: Database) -> Json:
    system = database.transactions
    for_data = min(
        database.mode.tolerance - (database.distributor.healthy_zone is not None),
        database.distributor.report.copies_left - 1,
        _coordinator_tolerance(database),
        *map(system.tolerance, system.generations),
    )
    log_zones = {
        process.server.zone
        for process in database.processes
        if process.server.process_class != "stateless" and not database.is_excluded(process.server)
    }
    for_availability = min(for_data, len(log_zones) - database.mode.log_copies)
    return {
        "max_zone_failures_without_losing_availability": max(0, for_availability),
        "max_zone_failures_without_losing_data": max(-1, for_data),
    }


def _coordinator_tolerance(database: Database) -> int:
    running = [p for address in database.coordinators if (p := database.running_at(address))]
    spare = len(running) - (len(database.coordinators) // 2 + 1)
    zones = 0
    for _, count in Counter(process.server.zone for process in running).most_common():
        spare -= count
        zones += spare >= 0
    return zones


def _logs(database: Database) -> list[Json]:
    system = database.transactions
    return [
        {
            "current": generation is system.generations[0],
            "epoch": generation.epoch,
            "log_fault_tolerance": system.tolerance(generation),
            "log_interfaces": [
                {"healthy": log.is_up, "id": log.id}
                | ({"address": log.process.server.address} if log.is_up else {})
                for log in generation.logs
            ],
            "log_replication_factor": database.mode.log_copies,
            "log_write_anti_quorum": 0,
            "possibly_losing_data": system.tolerance(generation) < 0,
        }
        for generation in system.generations
    ]


def _qos(database: Database) -> Json:
    groups = {s.process.server.group for s in database.distributor.servers if s.is_up}
    worst = max(database.data_lag.get(group, 0) for group in groups)
    return {
        "worst_data_lag_storage_server": process_status.lag(worst),
        "worst_durability_lag_storage_server": process_status.lag(worst + 5),
        "worst_queue_bytes_log_server": 0,
        "worst_queue_bytes_storage_server": 0,
    }
