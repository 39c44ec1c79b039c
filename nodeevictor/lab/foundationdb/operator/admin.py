"""The operator's fdbcli calls, and the checks that it makes on status."""

import json
import struct
from collections import defaultdict

from nodeevictor.kube.client import Json
from nodeevictor.lab.foundationdb import escapes
from nodeevictor.lab.foundationdb.backend import Backend
from nodeevictor.lab.foundationdb.redundancy import Redundancy

_ROLES_UNUSABLE = {
    *("unreadable_configuration", "full_replication_timeout"),
    *("storage_servers_error", "log_servers_error"),
}
_MOST_LAG_SECONDS = 60
_MOST_QUEUE_BYTES = 262_144_000
_SYSTEM_KEYS = "option on ACCESS_SYSTEM_KEYS"


class Status:
    def __init__(self, document: Json):
        self.client: Json = document.get("client", {})
        self.cluster: Json = document.get("cluster", {})
        self.recovery: Json = self.cluster.get("recovery_state", {})
        self.taken_at: int = self.cluster.get("cluster_controller_timestamp", 0)
        verdict = self.client.get("database_status", {})
        # Status leaves out whatever took too long to fetch.
        is_whole = {"configuration", "recovery_state"} <= self.cluster.keys()
        self.is_available: bool = is_whole and verdict.get("available", False)
        self.is_healthy: bool = is_whole and verdict.get("healthy", False)
        self.maintenance_zone: str | None = self.cluster.get("maintenance_zone")
        self.recovery_age: float = self.recovery.get("seconds_since_last_recovered", -1)
        self.coordinators: list[Json] = self.client.get("coordinators", {}).get("coordinators", [])
        excluded = self.cluster.get("configuration", {}).get("excluded_servers", ())
        self.exclusions = {entry.get("locality") for entry in excluded}
        self.reporting: dict[str, list[Json]] = defaultdict(list)
        """By group."""
        for process in self.cluster.get("processes", {}).values():
            group = process.get("locality", {}).get("instance_id")
            if group and "uptime_seconds" in process:
                self.reporting[group].append(process)

    def is_stable(self, *, generations: int, age: float) -> bool:
        return (
            self.is_available
            and self.recovery.get("active_generations", generations + 1) <= generations
            and self.recovery_age >= age
        )

    @property
    def has_usable_roles(self) -> bool:
        return _ROLES_UNUSABLE.isdisjoint(m["name"] for m in self.cluster.get("messages", ()))

    def has_fault_tolerance(self, mode: Redundancy) -> bool:
        trackers = self.cluster.get("data", {}).get("team_trackers", ())
        logs = self.cluster.get("logs", ())
        return (
            self.is_available
            and bool(trackers and logs)
            and all(
                tracker["state"].get("min_replicas_remaining", 0) >= mode.storage_copies
                for tracker in trackers
            )
            and all(
                log.get("log_fault_tolerance", -1) + 1 == log.get("log_replication_factor")
                for log in logs
            )
            and all(coordinator["reachable"] for coordinator in self.coordinators)
        )

    @property
    def keeps_up(self) -> bool:
        qos = self.cluster.get("qos", {})
        lags = (qos.get(f"worst_{kind}_lag_storage_server", {}) for kind in ("data", "durability"))
        queues = (qos.get(f"worst_queue_bytes_{kind}_server", 0) for kind in ("storage", "log"))
        return bool(
            max(lag.get("seconds", 0) for lag in lags) <= _MOST_LAG_SECONDS
            and max(queues) <= _MOST_QUEUE_BYTES
        )


class Admin:
    """A call that fails returns something false, and the next pass tries again."""

    def __init__(self, backend: Backend, timeout: float):
        self._backend = backend
        self._timeout = timeout

    async def run(self, commands: str) -> bool:
        return (await self._backend.fdbcli(commands, self._timeout)).exit_code == 0

    async def status(self) -> Status:
        text = (await self._backend.fdbcli("status json", self._timeout)).stdout
        try:
            return Status(json.JSONDecoder().raw_decode(text, text.index("{"))[0])
        except ValueError:
            return Status({})

    async def maintenance_list(self, prefix: bytes) -> dict[str, int] | None:
        bounds = f"{escapes.escape(prefix)} {escapes.escape(prefix[:-1])}0"
        output = await self._backend.fdbcli(
            f"{_SYSTEM_KEYS}; getrange {bounds} 10000", self._timeout
        )
        return None if output.exit_code else decode_list(escapes.read_range(output.stdout), prefix)

    async def clear(self, key: bytes) -> bool:
        return await self.run(f"writemode on; {_SYSTEM_KEYS}; clear {escapes.escape(key)}")


def decode_list(keys: dict[bytes, bytes], prefix: bytes) -> dict[str, int]:
    """The Unix time at which each listed group's maintenance began."""
    return {
        key.removeprefix(prefix).decode(errors="replace"): (
            struct.unpack_from("<q", value)[0] if len(value) >= 8 else 0
        )
        for key, value in keys.items()
        if key.startswith(prefix)
    }
