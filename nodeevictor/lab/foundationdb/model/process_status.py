"""`cluster.processes` of `status json`."""

from collections import Counter, defaultdict

from nodeevictor.kube.client import Json
from nodeevictor.lab.foundationdb.layout import VERSION
from nodeevictor.lab.foundationdb.model.database import Database
from nodeevictor.lab.foundationdb.model.parts import Disk, Process, Role, StorageServer


def render(database: Database) -> Json:
    # A dead process hides its successor at the same address until it is forgotten.
    listed = {
        process.server.address: process
        for process in reversed(database.processes)
        if process.joins_at <= database.now
    }
    roles = _roles_by_address(database) if database.is_available else {}
    return {
        process.id: _describe(database, process) | {"roles": roles.get(address, [])}
        for address, process in listed.items()
    }


def lag(seconds: float) -> Json:
    return {"seconds": seconds, "versions": int(seconds * 1e6)}


def _describe(database: Database, process: Process) -> Json:
    server = process.server
    entry: Json = {
        "address": server.address,
        "class_source": "command_line",
        "class_type": server.process_class,
        "messages": [],
    }
    if database.is_available:
        entry["excluded"] = database.is_excluded(server)
    if not process.is_running:
        return entry
    if database.is_available and server.zone == database.maintenance_zone:
        entry["under_maintenance"] = True
    return entry | {
        "fault_domain": server.zone,
        "locality": {**server.locality, "processid": process.id},
        "machine_id": server.locality["machineid"],
        "uptime_seconds": round(database.clock.now() - process.start_time, 3),
        "version": VERSION,
    }


def _roles_by_address(database: Database) -> dict[str, list[Json]]:
    """By address, so a process on a wiped disk is shown with the role that died there."""
    roles: dict[str, list[Json]] = defaultdict(list)
    used = database.distributor.disk_use()
    for address in database.coordinators:
        roles[address].append({"role": "coordinator"})
    for role in database.transactions.stateless:
        roles[role.process.server.address].append({"id": role.id, "role": role.name})
    for log in database.transactions.logs:
        if log.is_up:
            entry = {"id": log.id, "role": "log", **_space(log, 0, used)}
            roles[log.process.server.address].append(entry)
    unforgotten = {p.server.address for p in database.processes if not p.is_running}
    for server in database.distributor.servers:
        address = server.process.server.address
        entry = {"id": server.id, "role": "storage", "tss": False}
        if server.is_up and address not in unforgotten:
            entry |= _storage_figures(database, server, used)
        roles[address].append(entry)
    return roles


def _storage_figures(database: Database, server: StorageServer, used: Counter[Disk]) -> Json:
    behind = database.data_lag.get(server.process.server.group, 0)
    return {
        "data_lag": lag(behind),
        "durability_lag": lag(behind + 5),
        "stored_bytes": server.published_bytes,
        **_space(server, server.published_bytes, used),
    }


def _space(role: Role, own_bytes: int, used: Counter[Disk]) -> Json:
    disk = role.process.disk
    free = max(0, disk.capacity - used[disk])
    return {
        "kvstore_available_bytes": free,
        "kvstore_free_bytes": free,
        "kvstore_total_bytes": disk.capacity,
        "kvstore_used_bytes": own_bytes,
    }
