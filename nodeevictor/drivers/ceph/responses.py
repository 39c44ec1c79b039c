"""What `ceph` prints, with only the fields that we read. One that safety needs has no default."""

import re
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Struct

from nodeevictor.drivers.common.contract import DriverError

T = TypeVar("T")
Amount = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Size = Annotated[int, Meta(ge=0, le=255)]
_NOT_A_NUMBER = re.compile(rb'":\s*-?(?:inf|nan)\b')  # as C++ prints it, and JSON does not allow


class Answer(Struct, frozen=True, kw_only=True, gc=False):
    """The base of every part of a `ceph` command's output."""


class Osd(Answer, frozen=True):
    """One OSD in the OSD map."""

    osd: Amount
    uuid: str
    is_up: Annotated[int, Meta(ge=0, le=1)] = msgspec.field(name="up")
    is_in: Annotated[int, Meta(ge=0, le=1)] = msgspec.field(name="in")
    up_from: Amount  # the epoch at which it last started
    state: tuple[str, ...]  # with its own flags

    @property
    def is_destroyed(self) -> bool:
        """Whether `osd destroy` was run, which keeps the OSD's number and clears its UUID."""
        return "destroyed" in self.state


class Pool(Answer, frozen=True):
    """One pool in the OSD map."""

    pool: int
    pool_name: str
    size: Size
    min_size: Size
    crush_rule: int
    pg_num: Amount
    # A stretched pool is active only across this many buckets, of the type with this id.
    sites: Size = msgspec.field(default=0, name="peering_crush_bucket_count")
    site_type: int = msgspec.field(default=0, name="peering_crush_bucket_barrier")


class Remapping(Answer, frozen=True):
    """A placement group that is temporarily on other OSDs than the CRUSH map says."""

    pgid: str
    osds: tuple[int, ...] = ()  # where it is for now


class OsdMap(Answer, frozen=True):
    """The output of `osd dump`. The monitors answer that command, so it is never stale."""

    fsid: str
    crush_version: int
    flags: str
    backfillfull_ratio: float
    pools: tuple[Pool, ...]
    osds: tuple[Osd, ...]
    pg_temp: tuple[Remapping, ...]
    crush_node_flags: dict[str, tuple[str, ...]] = {}
    device_class_flags: dict[str, tuple[str, ...]] = {}


class Device(Answer, frozen=True):
    """One OSD in the CRUSH map."""

    id: int
    device_class: str = msgspec.field(default="", name="class")


class Item(Answer, frozen=True):
    """One child of a CRUSH bucket, with its weight."""

    id: int
    weight: Amount  # in 65,536ths


class Bucket(Answer, frozen=True):
    """One CRUSH bucket, such as a host or a zone."""

    id: Annotated[int, Meta(lt=0)]
    name: str
    type_id: int
    type_name: str
    items: tuple[Item, ...]


class Step(Answer, frozen=True):
    """One step of a CRUSH rule."""

    op: str
    item: int = 0
    num: int = 0
    type: str = ""


class Rule(Answer, frozen=True):
    """One CRUSH rule."""

    rule_id: int
    steps: tuple[Step, ...]


class CrushMap(Answer, frozen=True):
    """The output of `osd crush dump`."""

    devices: tuple[Device, ...]
    buckets: tuple[Bucket, ...]
    rules: tuple[Rule, ...]


class Monitor(Answer, frozen=True):
    """One monitor in the monitor map."""

    name: str


class MonitorMap(Answer, frozen=True):
    """The monitors that the cluster should have."""

    mons: tuple[Monitor, ...]


class Quorum(Answer, frozen=True):
    """The output of `quorum_status`."""

    election_epoch: Amount
    quorum_names: tuple[str, ...]
    monmap: MonitorMap


class Group(Answer, frozen=True):
    """A placement group."""

    pgid: Annotated[str, Meta(pattern=r"^[0-9]{1,18}\.")]
    state: str
    up: tuple[int, ...]  # where it should be
    acting: tuple[int, ...]  # where it is

    @property
    def pool(self) -> int:
        """The number of the placement group's pool."""
        return int(self.pgid.partition(".")[0])


class Report(Answer, frozen=True):
    """The last report that an OSD sent to the manager."""

    osd: int
    up_from: int
    seq: int  # changes with each report
    num_pgs: Amount
    kb: Amount
    kb_used: Amount
    kb_used_data: Amount


class Statistics(Answer, frozen=True):
    """The output of `pg dump`, which comes from the OSDs' last reports, however old they are."""

    pg_ready: bool
    osd_stats: tuple[Report, ...] = ()
    pg_stats: tuple[Group, ...] = ()


class OkToStop(Answer, frozen=True):
    """The output of `osd ok-to-stop`."""

    ok_to_stop: bool
    osds: tuple[int, ...]


class SafeToDestroy(Answer, frozen=True):
    """The output of `osd safe-to-destroy`."""

    safe_to_destroy: tuple[int, ...]


def parse(output: bytes, kind: type[T], command: str) -> T:
    """Return a command's decoded output, or raise `DriverError` if it is unreadable."""
    try:
        return msgspec.json.decode(_NOT_A_NUMBER.sub(b'":null', output), type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        cause = str(error)[:200]
        raise DriverError(f"the answer to `ceph {command}` cannot be read: {cause}") from None
