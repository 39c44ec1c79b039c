"""A typed form for what a driver stores with a move."""

from typing import Self

import msgspec

from nodeevictor.model.drain_state import Move, Stored


class StoredIdentity(Stored, frozen=True):
    """The base of a driver's note on a move. Every field needs a default.

    `str()` gives the text for `MemberStatus.driver_data`.
    """

    def __str__(self) -> str:
        return msgspec.json.encode(self).decode()

    @classmethod
    def of(cls, move: Move) -> Self:
        """Return the note stored with a move, or the defaults if it is missing or unreadable."""
        try:
            return msgspec.json.decode(move.driver_data, type=cls)
        except (msgspec.DecodeError, RecursionError):  # a forced move may have had no reading
            return cls()
