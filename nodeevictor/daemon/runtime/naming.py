"""Names a replica so that its successor after a crash can tell that it is dead."""

import contextlib
import hashlib
import os
import secrets
import socket
from collections.abc import Sequence
from pathlib import Path

from nodeevictor.cluster import lease


def own_identity(bound: Sequence[object] = ()) -> str:
    """Return the name under which this process holds the Lease.

    `bound` are the addresses at which the process listens, if it does. They become part of the
    name, so that a restarted container can tell that the previous holder is dead.
    Only one process at a time can listen at an address in one network namespace of one running
    kernel. A pod keeps its namespace when its container is restarted.
    """
    seat = ""
    with contextlib.suppress(OSError):  # where this cannot be told, the Lease has to expire
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        network = Path("/proc/self/ns/net").readlink()
        place = repr((socket.gethostname(), boot, str(network), sorted(map(repr, bound))))
        seat = hashlib.sha256(place.encode()).hexdigest()[:16] if bound else ""
    name = os.environ.get("POD_NAME") or socket.gethostname()
    return lease.identity(name, seat, secrets.token_hex(4))
