"""The stand-in operator's maintenance checker, and what maintenance does to its status."""

import struct
import time

import pytest

from nodeevictor.lab.foundationdb import Layout, ModelFoundationDB, escapes

RESETS = Layout(reset_maintenance_mode=True)
PREFIX = r"\xff\x02/org.foundationdb.kubernetes-operator/maintenance/"


async def write_entry(fdb, group, value=None):
    if value is None:
        # Entries are in whole seconds, and must be later than the start of the group's process.
        began = max(process.start_time for process in fdb.database.processes)
        await fdb.lab.until(lambda: int(time.time()) > began, "the next second")
        value = struct.pack("<q", int(time.time()))
    command = f"set {PREFIX}{group} {escapes.escape(value)}"
    output = await fdb.fdbcli(f"writemode on; option on ACCESS_SYSTEM_KEYS; {command}")
    assert output.exit_code == 0


@pytest.mark.parametrize("resets", [True, False])
async def test_a_zone_with_no_list_is_reset_only_if_the_option_is_on(lab, namespace, nodes, resets):
    async with ModelFoundationDB(lab, namespace, Layout(reset_maintenance_mode=resets)) as fdb:
        fdb.set_maintenance("b")
        await fdb.wait_passes()
        assert fdb.maintenance_zone == (None if resets else "b")


async def test_maintenance_ends_once_the_listed_group_has_restarted_and_caught_up(
    lab, namespace, nodes
):
    async with ModelFoundationDB(lab, namespace, RESETS) as fdb:
        await write_entry(fdb, "storage-2")
        await write_entry(fdb, "log-2")
        fdb.set_maintenance("b")
        await fdb.wait_passes()
        assert (fdb.maintenance_zone, set(fdb.maintenance_list)) == ("b", {"storage-2"})

        fdb.stop("storage-2")
        await fdb.wait_passes(12)  # longer than the database's own patience
        assert (fdb.maintenance_zone, fdb.bytes_copied) == ("b", 0)
        assert not fdb.groups()["storage-2"].conditions  # they are frozen

        fdb.set_data_lag("storage-2", 100)
        fdb.start("storage-2")
        await lab.until(lambda: not fdb.maintenance_list, "the entry is cleared")
        await fdb.wait_passes()
        assert fdb.maintenance_zone == "b"
        fdb.set_data_lag("storage-2", 0)
        await lab.until(lambda: not fdb.maintenance_zone, "maintenance is ended")


async def test_a_timestamp_in_text_never_finishes_and_a_short_one_is_dropped(lab, namespace, nodes):
    async with ModelFoundationDB(lab, namespace, RESETS) as fdb:
        await write_entry(fdb, "storage-1", b"1767225600")
        await write_entry(fdb, "storage-3", b"1")
        fdb.set_maintenance("b")
        fdb.stop("storage-1")
        fdb.start("storage-1")
        await fdb.wait_passes(4)
        assert (fdb.maintenance_zone, set(fdb.maintenance_list)) == ("b", {"storage-1"})
