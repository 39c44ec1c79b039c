"""What each redundancy mode asks for."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Redundancy:
    name: str
    storage_copies: int
    log_copies: int
    coordinators: int
    apart_by: str = "zoneid"
    """The locality in which a shard's copies must differ."""

    @property
    def tolerance(self) -> int:
        return self.storage_copies - 1


MODES = {
    mode.name: mode
    for mode in (
        Redundancy("single", 1, 1, 1),
        Redundancy("double", 2, 2, 3),
        Redundancy("triple", 3, 3, 5),
        Redundancy("three_data_hall", 3, 4, 9, "data_hall"),
    )
}
