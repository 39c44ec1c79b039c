"""The lock in the database, beside an exclusion that has outlasted its own key."""

import asyncio
import re
import struct

import pytest

from nodeevictor.drivers.common.contract import DriverError
from nodeevictor.drivers.foundationdb import actions, commands, lock
from nodeevictor.drivers.foundationdb.identity import Identity
from nodeevictor.model.drain_state import Move, PrepareState, Stage, Strategy

NOW = 1_800_000_000


class Keys:
    """A session on the lock's keys. `before_write` runs once, just before the next write."""

    def __init__(self, keys):
        self.keys, self.before_write = keys, None

    async def ask(self, command, parse):
        return dict(self.keys)

    async def write(self, command):
        if interruption := self.before_write:
            self.before_write = None
            await interruption()
        owner, value = re.search(r"/maintenance/(\S+) (\S+)$", command).groups()
        (self.keys[owner],) = struct.unpack("<q", commands.unescape(value.encode()))


def move(owner, group, strategy, prepare_state):
    return Move(
        member=f"{owner}-{group}",
        pod=f"{owner}-{group}",
        pod_uid="uid",
        node="node",
        node_uid="node",
        zone=f"{owner}-{group}",
        strategy=strategy,
        started_at=NOW,
        stage=Stage.PREPARING,
        prepare_state=prepare_state,
        driver_data=str(Identity(lock_owner=f"{owner}.1")),
        keeps_serving=strategy is Strategy.EXCLUSION,
    )


@pytest.mark.parametrize("has_an_exclusion", [False, True])
def test_a_daemon_that_lost_the_race_does_not_win_by_trying_again(has_an_exclusion):
    east = [move("east", "log-1", Strategy.MAINTENANCE, PrepareState.STARTED)]
    west = [move("west", "log-2", Strategy.MAINTENANCE, PrepareState.STARTED)]
    keys = {}
    if has_an_exclusion:  # nothing renews the key of an exclusion that has begun
        east.append(move("east", "storage-1", Strategy.EXCLUSION, PrepareState.DONE))
        keys["east.1"] = NOW - 1

    async def race():
        session = Keys(keys)
        session.before_write = lambda: actions.take_lock(Keys(keys), west, "west.1", NOW)
        with pytest.raises(DriverError, match="guards west"):
            await actions.take_lock(session, east, "east.1", NOW)

    asyncio.run(race())
    assert lock.rival(east, keys, "east.1", NOW + 1), "both daemons believe that they have the lock"
    with pytest.raises(DriverError, match="guards west"):
        asyncio.run(actions.take_lock(Keys(keys), east, "east.1", NOW + 1))
