"""The parts of Patroni's REST answers that we read. What is missing proves nothing."""

from typing import Annotated, Any

from msgspec import Meta, Struct

_FALSE = ("false", "off", "no", "0", "")
_Position = Annotated[int, Meta(ge=0, le=2**63 - 1)]


class Wal(Struct, frozen=True):
    location: _Position | None = None  # a primary's
    received_location: _Position | None = None
    replayed_location: _Position | None = None


class Sender(Struct, frozen=True):
    application_name: str | None = None
    state: str | None = None
    sync_state: str | None = None


class Agent(Struct, frozen=True):
    name: str | None = None  # older versions leave it out
    scope: str | None = None


class Status(Struct, frozen=True):
    """GET /patroni."""

    state: str = "unknown"
    role: str | None = None
    timeline: int | None = None
    database_system_identifier: str | None = None
    xlog: Wal = Wal()
    replication_state: str | None = None
    replication: tuple[Sender, ...] = ()
    sync_standby: bool = False
    quorum_standby: bool = False
    pause: bool = False
    cluster_unlocked: bool = False
    tags: dict[str, Any] = {}
    patroni: Agent = Agent()

    @property
    def leads(self) -> bool:
        return self.state == "running" and self.role in ("primary", "master", "standby_leader")

    @property
    def may_lead(self) -> bool:
        if "nofailover" in self.tags:
            return not _is_on(self.tags["nofailover"])
        priority = str(self.tags.get("failover_priority", 1))
        return priority.isdecimal() and float(priority) > 0  # int() refuses a very long one

    def has_tag(self, name: str) -> bool:
        return _is_on(self.tags.get(name))


class Recovery(Struct, frozen=True):
    recovery_min_apply_delay: str | int | None = None


class Server(Struct, frozen=True):
    recovery_conf: Recovery | None = None


class Config(Struct, frozen=True):
    """GET /config."""

    synchronous_mode: bool | str | int | None = None
    synchronous_mode_strict: bool | str | int | None = None
    synchronous_node_count: int = 1
    postgresql: Server | None = None

    @property
    def delays_replay(self) -> bool:
        recovery = self.postgresql.recovery_conf if self.postgresql else None
        delay = str(recovery.recovery_min_apply_delay) if recovery else ""
        return any(digit in delay for digit in "123456789")

    @property
    def is_synchronous(self) -> bool:
        return _is_on(self.synchronous_mode)

    @property
    def is_strict(self) -> bool:
        return self.is_synchronous and _is_on(self.synchronous_mode_strict)


def _is_on(value: object) -> bool:
    return value is not None and str(value).lower() not in _FALSE
