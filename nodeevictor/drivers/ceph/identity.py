"""What a move remembers about its member, so that it survives a restart of the daemon."""

from nodeevictor.drivers.ceph.maps import Maps
from nodeevictor.drivers.ceph.responses import Amount
from nodeevictor.drivers.ceph.rook import osd_number
from nodeevictor.drivers.common.identity import StoredIdentity
from nodeevictor.model.drain_state import Move, Strategy


class Identity(StoredIdentity, frozen=True):
    """The state of an OSD or a monitor just before its move began."""

    uuid: str = ""  # an OSD's. Its number is given to another once it is purged
    epoch: int = 0  # of an OSD's start, or of the monitors' election
    weight: Amount = 0  # in 65,536ths
    has_noout: bool = False  # someone else's
    monitors: int = 0


def osd_of(move: Move, maps: Maps) -> int | None:
    """The number of the move's OSD, if that very OSD is still in the map."""
    number = osd_number(move.member)
    if number is None or number not in maps.osds:
        return None
    return number if maps.osds[number].uuid == Identity.of(move).uuid else None


def restarts_an_osd(move: Move) -> bool:
    """Whether the move is the Maintenance of an OSD."""
    return move.strategy is Strategy.MAINTENANCE and osd_number(move.member) is not None


def sets_noout(move: Move) -> bool:
    """Whether the move sets `noout`. A flag that was already there is someone else's."""
    return restarts_an_osd(move) and not Identity.of(move).has_noout


def sets_weight(move: Move) -> bool:
    """Whether the move sets a weight of 0. A weight that was already 0 is someone else's."""
    return move.strategy is Strategy.EXCLUSION and Identity.of(move).weight > 0
