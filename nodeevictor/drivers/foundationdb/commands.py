"""fdbcli's command lines, and what their output means. Does no I/O."""

import re
import struct
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from nodeevictor.drivers.common.contract import DriverError

# The unified image sets this variable, with which every call would leave a trace file in the pod.
PROGRAM = ("env", "-u", "FDB_NETWORK_OPTION_TRACE_ENABLE", "fdbcli")
STATUS = "status json"
SHOW_MAINTENANCE = "maintenance"
END_MAINTENANCE = "maintenance off"
IGNORE_FAILURES = "IgnoreSSFailures"  # what `datadistribution disable ssfailure` puts in the slot

_RANGE_LIMIT = 10000  # getrange stops at 25 keys unless told otherwise
# The destination of a disaster recovery is locked, and refuses any other transaction.
_SYSTEM_KEYS = "option on ACCESS_SYSTEM_KEYS; option on LOCK_AWARE"
_CLUSTER_ID = b"\xff/clusterId"  # 7.1's key, and the start of later versions' key
_UID_BYTES = 16  # a protocol version comes before them
_SPECIAL = re.compile(rb"[^A-Za-z0-9._/-]")
_ESCAPE = re.compile(rb"\\(x[0-9a-fA-F]{2}|\\)")
_ZONE_SET = re.compile(rb"^Maintenance for zone (.*) will continue for (\d{1,18}) seconds\.$", re.M)


@dataclass(frozen=True, slots=True)
class Slot:
    """The database's one maintenance zone. It records no owner."""

    zone: str | None = None
    seconds_left: float = 0


def escape(text: bytes) -> str:
    """Return the bytes as one fdbcli token, whatever they contain."""
    return _SPECIAL.sub(lambda found: rb"\x%02x" % found[0][0], text).decode()


def unescape(printed: bytes) -> bytes:
    """Return the bytes that fdbcli printed with escapes."""

    def byte(found: re.Match[bytes]) -> bytes:
        return b"\\" if found[1] == b"\\" else bytes.fromhex(found[1][1:].decode())

    return _ESCAPE.sub(byte, printed)


def start_maintenance(zone: str, seconds: int) -> str:
    """Return the command that puts a zone under maintenance."""
    return f"maintenance on {escape(zone.encode())} {seconds}"


def parse_slot(stdout: bytes) -> Slot:
    """Return the maintenance zone in the output of the command `maintenance`."""
    if found := _ZONE_SET.search(stdout):
        return Slot(found[1].decode(errors="replace"), int(found[2]))
    if b"No ongoing maintenance" in stdout:
        return Slot()
    if b"disabled for all storage server failures" in stdout:
        return Slot(IGNORE_FAILURES)
    raise DriverError("fdbcli did not say whether a zone is under maintenance")


def read_list(lock_prefix: bytes) -> str:
    """Return the command that reads the list under this prefix."""
    return _read_range(_list_key(lock_prefix, ""))


def parse_list(stdout: bytes, lock_prefix: bytes) -> dict[str, int]:
    """Each listed group's time, decoded as the operator does."""
    return {
        group.decode(errors="replace"): struct.unpack("<q", value[:8])[0] if len(value) >= 8 else 0
        for group, value in _parse_range(stdout, _list_key(lock_prefix, ""))
    }


def add_to_list(lock_prefix: bytes, times: Mapping[str, int]) -> str:
    """Return the command that adds entries to the list, encoded as the operator does."""
    # As text, a time would decode to one that never comes, and block the operator for good.
    values = {g: "".join(rf"\x{b:02x}" for b in struct.pack("<q", t)) for g, t in times.items()}
    return _write(f"set {escape(_list_key(lock_prefix, g))} {v}" for g, v in values.items())


def drop_from_list(lock_prefix: bytes, groups: Iterable[str]) -> str:
    """Return the command that removes entries from the list."""
    return _write(f"clear {escape(_list_key(lock_prefix, group))}" for group in groups)


def read_cluster_id() -> str:
    """Return the command that reads the database's ID."""
    return _read_range(_CLUSTER_ID)


def parse_cluster_id(stdout: bytes) -> str:
    """Return the database's ID, or an empty string if it has none."""
    found = _parse_range(stdout, _CLUSTER_ID)
    return found[-1][1][-_UID_BYTES:].hex() if found else ""


def _list_key(lock_prefix: bytes, group: str) -> bytes:
    return lock_prefix + b"/maintenance/" + group.encode()


def _write(commands: Iterable[str]) -> str:
    return "; ".join(["writemode on", _SYSTEM_KEYS, *commands])


def _read_range(prefix: bytes) -> str:
    end = prefix[:-1] + bytes([prefix[-1] + 1])
    return f"{_SYSTEM_KEYS}; getrange {escape(prefix)} {escape(end)} {_RANGE_LIMIT}"


def _parse_range(stdout: bytes, prefix: bytes) -> list[tuple[bytes, bytes]]:
    """Each key without the prefix, and its value."""
    # An empty list lets a zone open, so silence must not pass for one.
    if b"Range limited to" not in stdout:
        raise DriverError("fdbcli did not print the keys that were asked for")
    pairs = []
    for line in stdout.splitlines():
        if line.startswith(b"`") or b"' is `" in line:
            row = unescape(line[1:])
            key, separator, value = row.removeprefix(prefix).partition(b"' is `")
            if not (row.startswith(prefix) and separator and value.endswith(b"'")):
                raise DriverError("fdbcli printed a key that cannot be decoded")
            pairs.append((key, value[:-1]))
    return pairs
