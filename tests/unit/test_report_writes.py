"""When a NodeDrain is worth a write."""

import pytest

from nodeevictor.daemon.controllers.node_drain.controller import is_worth_writing
from nodeevictor.model.node_drain import DrainProgress, MemberOutlook, NodeDrainStatus

THEN, NOW = "2026-01-01T00:00:00Z", "2026-01-01T00:00:09Z"


def status(reason="Replicating", read_at=THEN, bytes_left=9):
    outlook = {"phase": "Preparing", "reason": reason, "message": ""}
    return NodeDrainStatus.of(
        **outlook,
        node_uid="1",
        started_at=THEN,
        progress=DrainProgress.of(members_held=1, bytes_left=bytes_left),
        members=[MemberOutlook.of(**outlook, policy="db/db", pod="db-0", read_at=read_at)],
        timeline=[],
    )


@pytest.mark.parametrize(
    ("change", "written"),
    [
        ({"reason": "MemberDown"}, [True, True, True]),
        ({"bytes_left": 8, "read_at": NOW}, [False, True, True]),
        ({"read_at": NOW}, [False, False, True]),
        ({}, [False, False, False]),
    ],
)
def test_the_less_has_changed_the_longer_a_write_waits(change, written):
    fresh = status(**change)
    assert [is_worth_writing(status(), fresh, age=age) for age in (1, 6, 31)] == written
