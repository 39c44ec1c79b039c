"""A move's entry in the maintenance list stays under the prefix that it began with."""

from nodeevictor.drivers.foundationdb import actions, commands
from nodeevictor.drivers.foundationdb.commands import Slot
from nodeevictor.drivers.foundationdb.identity import list_time
from nodeevictor.model.snapshot import Storage
from tests.drivers.foundationdb.driver.world import World


class OneList:
    """A session with no zone set, and with entries under one prefix."""

    def __init__(self, prefix, entries):
        self.prefix, self.entries = prefix, entries

    async def ask(self, command, parse):
        if command == commands.SHOW_MAINTENANCE:
            return Slot()
        return dict(self.entries) if command == commands.read_list(self.prefix) else {}

    async def write(self, command):
        assert command == commands.drop_from_list(self.prefix, self.entries)
        self.entries = {}


async def test_an_entry_is_cleared_under_its_own_prefix_after_the_crs_has_changed():
    world = World(storage=Storage.NETWORK)
    world.spec["lockOptions"] = {"lockKeyPrefix": "old"}
    world.wait(80)
    world.drain("storage-2")
    world.step()
    world.spec["lockOptions"] = {"lockKeyPrefix": "new"}
    world.maintenance_list.clear()  # a reading lists only the CR's prefix
    (move,) = world.step().finish.moves
    session = OneList(b"old", {"storage-2": list_time(move)})
    await actions.leave_maintenance(session, [move], [])
    assert session.entries == {}
