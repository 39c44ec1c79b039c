"""The queries that each node is asked, and the shapes of their rows. Does no I/O.

Each reads the node's own system tables, so the answer is that node's opinion and no other's.
"""

from collections.abc import Mapping
from uuid import UUID

import msgspec
from msgspec import Struct

from nodeevictor.drivers.common.contract import DriverError

QUERIES = {
    "local": "SELECT cluster_name, host_id, data_center, rack, bootstrapped, schema_version, "
    "writetime(host_id) AS born FROM system.local",
    "peers": "SELECT host_id, data_center, rack FROM system.peers_v2",
    "gossip": "SELECT host_id, generation, heartbeat, status_with_port AS status, load "
    "FROM system_views.gossip_info",
    "hints": "SELECT host_id FROM system_views.pending_hints",
    "delivery": "SELECT active_tasks, pending_tasks FROM system_views.thread_pools "
    "WHERE name = 'HintsDispatcher'",
    "handoff": "SELECT value FROM system_views.settings WHERE name = 'hinted_handoff_enabled'",
    "keyspaces": "SELECT keyspace_name, replication FROM system_schema.keyspaces",
    "tables": "SELECT keyspace_name, min(id) AS first_id, min(writetime(id)) AS written "
    "FROM system_schema.tables GROUP BY keyspace_name",
    "streamed": "SELECT keyspace_name FROM system.available_ranges_v2",
    "rebuilds": "SELECT status FROM system_views.streaming "
    "WHERE operation = 'Rebuild' ALLOW FILTERING",
}
_UUID_EPOCH = 0x01B21DD213814000  # 1970, in the 100 ns steps of a time-based UUID


class Host(Struct, frozen=True):
    """A node that owns tokens. Any field of a peer may be missing, after a fault in gossip."""

    host_id: str | None
    data_center: str | None
    rack: str | None


class Local(Struct, frozen=True):
    """The node that answers."""

    cluster_name: str
    host_id: str
    data_center: str
    rack: str
    bootstrapped: str
    schema_version: str
    born: int  # when it first started on this disk, in microseconds


class Gossip(Struct, frozen=True):
    """What the node has last heard of one address."""

    host_id: str | None
    generation: int  # grows at each start
    heartbeat: int  # grows about once a second
    status: str | None
    load: str | None  # bytes

    @property
    def state(self) -> str:
        """The status without its token, such as NORMAL, BOOT or shutdown."""
        return (self.status or "unknown").partition(",")[0]


class Hints(Struct, frozen=True):
    """A node for which writes are stored. A file that is being written or sent is not listed."""

    host_id: str


class Delivery(Struct, frozen=True):
    """The threads that send hints."""

    active_tasks: int
    pending_tasks: int


class Stream(Struct, frozen=True):
    """A recent run of `nodetool rebuild`."""

    status: str  # init, start, success or failure


class Setting(Struct, frozen=True):
    """The value of a setting."""

    value: str


class Named(Struct, frozen=True):
    """A keyspace."""

    keyspace_name: str


class Replication(Named, frozen=True):
    """A keyspace, with its strategy's class and options."""

    replication: dict[str, str]


class Tables(Named, frozen=True):
    """A keyspace, with the signs of its oldest table's age."""

    first_id: UUID
    written: int  # an ALTER TABLE renews this

    @property
    def since(self) -> int:
        """The earliest time at which the keyspace is known to have had a table, in microseconds."""
        if self.first_id.version != 1:
            return self.written
        return min(self.written, (self.first_id.time - _UUID_EPOCH) // 10)


class View(Struct, frozen=True):
    """One node's answers to all the queries."""

    local: tuple[Local]
    peers: tuple[Host, ...]
    gossip: tuple[Gossip, ...]
    hints: tuple[Hints, ...]
    delivery: tuple[Delivery]
    handoff: tuple[Setting, ...]
    keyspaces: tuple[Replication, ...]
    tables: tuple[Tables, ...]
    streamed: tuple[Named, ...]  # the keyspaces that it was sent when it joined, or by a rebuild
    rebuilds: tuple[Stream, ...]

    @property
    def me(self) -> Local:
        """The node that gave these answers."""
        return self.local[0]

    def heard(self) -> dict[str | None, Gossip]:
        """Return the latest news of each host ID. A restarted pod's old address may linger."""
        in_order = sorted(self.gossip, key=lambda each: (each.generation, each.heartbeat))
        return {each.host_id: each for each in in_order}

    def own_news(self) -> Gossip | None:
        """Return what the node tells the others of itself."""
        return self.heard().get(self.me.host_id)


def parse(rows: Mapping[str, object]) -> View:
    """Return the view in the rows of `QUERIES`, which are given as JSON values."""
    try:
        return msgspec.convert(rows, View)
    except msgspec.ValidationError as error:
        raise DriverError(f"gives an unreadable answer ({error})") from None
