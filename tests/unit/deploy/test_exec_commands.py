"""The command lines that a driver may run in a pod."""

import pytest

from nodeevictor.drivers.registry import DRIVERS

UNTRACED = ["env", "-u", "FDB_NETWORK_OPTION_TRACE_ENABLE"]
FDBCLI = [*UNTRACED, "fdbcli", "--timeout", "30", "--exec", "status json"]
CEPH = ["timeout", "15", "ceph", "osd", "ok-to-stop", "1", "2", "--format=json"]


@pytest.mark.parametrize(
    ("driver", "container", "argv", "is_allowed"),
    [
        ("foundationdb", "foundationdb", FDBCLI, True),
        ("foundationdb", "sidecar", FDBCLI, False),
        ("foundationdb", "foundationdb", [*FDBCLI, "more"], False),
        ("foundationdb", "foundationdb", [*UNTRACED, "fdbbackup", *FDBCLI[4:]], False),
        ("foundationdb", "foundationdb", ["env", "-S", *FDBCLI[2:]], False),
        ("foundationdb", "rook-ceph-tools", CEPH, False),
        ("ceph", "rook-ceph-tools", CEPH, True),
        ("ceph", "osd", CEPH, False),
        ("ceph", "rook-ceph-tools", [*CEPH[:3], "osd", "purge", "1", CEPH[-1]], False),
        ("ceph", "rook-ceph-tools", [*CEPH[:3], "osd dump", CEPH[-1]], False),
        ("ceph", "rook-ceph-tools", [*CEPH[:-1], "--format=json\n"], False),
        ("patroni", "foundationdb", FDBCLI, False),
    ],
)
def test_a_driver_may_run_only_what_it_declares(driver, container, argv, is_allowed):
    commands = DRIVERS[driver].exec_commands
    assert any(each.allows(container, argv) for each in commands) is is_allowed
