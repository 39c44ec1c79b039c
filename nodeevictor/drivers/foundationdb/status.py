"""`status json`, with only the fields that we read. None means that the field was missing."""

import json
import re
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from nodeevictor.drivers.common.contract import DriverError

# The bounds also refuse NaN, which would pass for being under any limit.
_Figure = Annotated[float, Meta(ge=-(2.0**53), le=2.0**53)]
_DiskSize = Annotated[
    float, Meta(ge=-(2.0**64), le=2.0**64)
]  # an elastic file system reports 8 EiB


class _Part(Struct, frozen=True, kw_only=True, gc=False):
    pass


class Lag(_Part, frozen=True):
    """A lag, in seconds."""

    seconds: _Figure | None = None


class Role(_Part, frozen=True):
    """One role of a process, such as a storage server or a log."""

    role: str = ""
    id: str = ""
    stored_bytes: _Figure | None = None
    data_lag: Lag | None = None
    kvstore_used_bytes: _DiskSize | None = None
    kvstore_free_bytes: _DiskSize | None = None
    kvstore_available_bytes: _DiskSize | None = None
    kvstore_total_bytes: _DiskSize | None = None

    @property
    def has_figures(self) -> bool:
        """Whether the storage server reports its figures.

        A wiped disk keeps its storage role and ID for a minute, but never its figures.
        """
        has_size = self.stored_bytes is not None and self.stored_bytes >= 0
        return has_size and self.lag_seconds is not None

    @property
    def lag_seconds(self) -> float | None:
        """The storage server's data lag, if it reports one."""
        return self.data_lag.seconds if self.data_lag else None


class Locality(_Part, frozen=True):
    """The identity and the place that a process reports."""

    instance_id: str = ""
    process_id: str = ""
    zoneid: str = ""
    dcid: str = ""
    data_hall: str = ""

    @property
    def zone(self) -> str:
        """The zone's name, decoded.

        The status prints each byte of a name as a character of its own.
        """
        try:
            return self.zoneid.encode("latin-1").decode()
        except UnicodeError:
            return self.zoneid


class Process(_Part, frozen=True):
    """One fdbserver process."""

    address: str = ""
    class_type: str = ""
    excluded: bool | None = None
    uptime_seconds: _Figure | None = None
    locality: Locality | None = None  # an unreachable process has none
    roles: tuple[Role, ...] | None = None

    def __post_init__(self) -> None:
        """The decoder keeps the interpreter until it calls Python code, and the webhook waits."""

    @property
    def host(self) -> str:
        """The process's address without its port."""
        return re.sub(r":\d+(:tls)?(\(fromHostname\))?$", "", self.address).strip("[]")


class DataState(_Part, frozen=True):
    """The health of the data, and the fewest copies that any of it has."""

    name: str = ""
    healthy: bool | None = None
    min_replicas_remaining: int | None = None


class Tracker(_Part, frozen=True):
    """The data distributor's report on one region."""

    state: DataState = DataState()


class Data(_Part, frozen=True):
    """The section `cluster.data`."""

    team_trackers: tuple[Tracker, ...] = ()


class LogGeneration(_Part, frozen=True):
    """The replication and fault tolerance of one generation of logs."""

    log_replication_factor: int | None = None
    log_fault_tolerance: int | None = None
    remote_log_replication_factor: int | None = None
    remote_log_fault_tolerance: int | None = None
    satellite_log_replication_factor: int | None = None
    satellite_log_fault_tolerance: int | None = None


class Qos(_Part, frozen=True):
    """The worst lags and queues in the database."""

    worst_data_lag_storage_server: Lag = Lag()
    worst_durability_lag_storage_server: Lag = Lag()
    worst_queue_bytes_storage_server: _Figure | None = None
    worst_queue_bytes_log_server: _Figure | None = None


class Recovery(_Part, frozen=True):
    """The state of the last recovery."""

    name: str | None = None
    active_generations: int | None = None
    seconds_since_last_recovered: _Figure | None = None


class FaultTolerance(_Part, frozen=True):
    """The number of zones that may still fail."""

    max_zone_failures_without_losing_data: int | None = None
    max_zone_failures_without_losing_availability: int | None = None


class DataCenter(_Part, frozen=True):
    """A main or a satellite data centre."""

    id: str = ""


class Region(_Part, frozen=True):
    """One region of the configuration, whether or not it is in use."""

    datacenters: tuple[DataCenter, ...] = ()


class Exclusion(_Part, frozen=True):
    """An entry of `excluded_servers`. One that names a locality has no address."""

    address: str = ""


class Configuration(_Part, frozen=True):
    """The database's configuration."""

    redundancy_mode: str | None = None
    usable_regions: int | None = None
    logs: int | None = None
    regions: tuple[Region, ...] = ()
    excluded_servers: tuple[Exclusion, ...] = ()


class Subject(_Part, frozen=True):
    """One thing that a message is about: a process, or a part that the status lacks."""

    address: str = ""
    description: str = ""


class Message(_Part, frozen=True):
    """One problem that the status reports."""

    name: str = ""
    unreachable_processes: tuple[Subject, ...] = ()
    reasons: tuple[Subject, ...] = ()


class Wiggler(_Part, frozen=True):
    """The perpetual storage wiggle, which empties each storage server in turn and replaces it."""

    wiggle_server_ids: tuple[str, ...] = ()


class Database(_Part, frozen=True):
    """The section `cluster`, which the cluster controller provides."""

    connection_string: str = ""
    active_primary_dc: str = ""
    generation: int | None = None  # rises with each recovery
    configuration: Configuration = Configuration()
    processes: dict[str, Process] | None = None
    messages: tuple[Message, ...] | None = None
    data: Data = Data()
    logs: tuple[LogGeneration, ...] = ()
    qos: Qos = Qos()
    recovery_state: Recovery = Recovery()
    fault_tolerance: FaultTolerance = FaultTolerance()
    storage_wiggler: Wiggler = Wiggler()
    maintenance_seconds_remaining: _Figure | None = None
    # These appear only when set.
    maintenance_zone: str | None = None
    data_distribution_disabled: bool = False
    data_distribution_disabled_for_ss_failures: bool = False


class Coordinator(_Part, frozen=True):
    """One coordinator, and whether the client reached it."""

    address: str = ""
    reachable: bool | None = None


class Coordinators(_Part, frozen=True):
    """The coordinators, and whether the client reached a quorum of them."""

    coordinators: tuple[Coordinator, ...] = ()
    quorum_reachable: bool | None = None


class Availability(_Part, frozen=True):
    """The client's view of whether the database is available."""

    available: bool | None = None


class Client(_Part, frozen=True):
    """The section `client`, which fdbcli itself provides."""

    coordinators: Coordinators = Coordinators()
    database_status: Availability = Availability()


class Status(_Part, frozen=True):
    """The output of `status json`."""

    client: Client = Client()
    cluster: Database = Database()


_DECODER = msgspec.json.Decoder(Status)


def parse_status(stdout: bytes) -> Status:
    """Decodes the one JSON value, whatever fdbcli printed before and after it."""
    start = 0 if stdout.startswith(b"{") else stdout.find(b"\n{") + 1 or stdout.find(b"{")
    if start < 0:
        raise DriverError("status json printed no JSON")
    try:
        try:
            return _DECODER.decode(memoryview(stdout)[start : stdout.rfind(b"}") + 1])
        except (msgspec.DecodeError, UnicodeDecodeError):
            # Several times slower, but it stops at the value's end even if the noise has braces.
            value, _ = json.JSONDecoder().raw_decode(stdout[start:].decode(errors="replace"))
            status = msgspec.convert(value, Status)
            msgspec.json.encode(status)  # refuses half a surrogate pair, which `json` lets in
            return status
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise DriverError(f"status json cannot be decoded: {error}") from None
