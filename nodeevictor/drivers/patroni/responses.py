"""The parts of Patroni's REST answers that we read. What is missing proves nothing."""

from typing import Annotated, Any

from msgspec import Meta, Struct

_FALSE = ("false", "off", "no", "0", "")
_Position = Annotated[int, Meta(ge=0, le=2**63 - 1)]


class Wal(Struct, frozen=True):
    """A member's positions in the write-ahead log."""

    location: _Position | None = None  # a primary's
    received_location: _Position | None = None
    replayed_location: _Position | None = None


class Sender(Struct, frozen=True):
    """One replication connection that a member serves."""

    application_name: str | None = None
    state: str | None = None
    sync_state: str | None = None


class Agent(Struct, frozen=True):
    """The name of a Patroni member, and of its cluster."""

    name: str | None = None  # older versions leave it out
    scope: str | None = None


class Status(Struct, frozen=True):
    """The answer to GET /patroni."""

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
        """Whether the member runs as the primary, or as the leader of a standby cluster."""
        return self.state == "running" and self.role in ("primary", "master", "standby_leader")

    @property
    def may_lead(self) -> bool:
        """Whether the member's tags allow it to become the leader."""
        if "nofailover" in self.tags:
            return not _is_on(self.tags["nofailover"])
        priority = str(self.tags.get("failover_priority", 1))
        return priority.isdecimal() and float(priority) > 0  # int() refuses a very long one

    def has_tag(self, name: str) -> bool:
        """Whether the named tag is set to a true value."""
        return _is_on(self.tags.get(name))


class Recovery(Struct, frozen=True):
    """The cluster's `recovery_conf`."""

    recovery_min_apply_delay: str | int | None = None


class Server(Struct, frozen=True):
    """The `postgresql` section of the cluster's configuration."""

    recovery_conf: Recovery | None = None


class Config(Struct, frozen=True):
    """The answer to GET /config."""

    synchronous_mode: bool | str | int | None = None
    synchronous_mode_strict: bool | str | int | None = None
    synchronous_node_count: int = 1
    postgresql: Server | None = None

    @property
    def delays_replay(self) -> bool:
        """Whether the cluster sets a `recovery_min_apply_delay` other than zero."""
        recovery = self.postgresql.recovery_conf if self.postgresql else None
        delay = str(recovery.recovery_min_apply_delay) if recovery else ""
        return any(digit in delay for digit in "123456789")

    @property
    def is_synchronous(self) -> bool:
        """Whether synchronous mode is on."""
        return _is_on(self.synchronous_mode)

    @property
    def is_strict(self) -> bool:
        """Whether writes stop when there are too few synchronous standbys."""
        return self.is_synchronous and _is_on(self.synchronous_mode_strict)


def _is_on(value: object) -> bool:
    return value is not None and str(value).lower() not in _FALSE
