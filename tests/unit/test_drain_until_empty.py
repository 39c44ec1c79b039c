"""The shared procedure of an exclusion."""

import pytest

from nodeevictor.drivers.common.copying import STALLS_AFTER, Copying
from nodeevictor.drivers.common.procedures import DrainUntilEmpty
from nodeevictor.model.drain_state import Move, Stage, Strategy
from nodeevictor.model.holds import Reason
from nodeevictor.model.observation import Health, MemberStatus
from nodeevictor.model.plan import Prepare

PLACE = {"member": "m", "pod": "m", "pod_uid": "u", "node": "n", "node_uid": "n", "zone": "a"}
MOVE = Move(**PLACE, strategy=Strategy.EXCLUSION, started_at=0, stage=Stage.PREPARING)


@pytest.mark.parametrize(
    ("health", "excluding", "at", "reason"),
    [
        (Health.UP, {}, 0, Reason.REPLICATING),
        (Health.UP, {"m": ""}, 0, Reason.REPLICATING),  # only a proof of emptiness releases
        (Health.DRAINED, {"m": "a log is left"}, 0, Reason.REPLICATING),
        (Health.UP, {"m": "2 shards are left"}, STALLS_AFTER + 1, Reason.STALLED),
        (Health.DRAINED, {"m": ""}, STALLS_AFTER + 1, None),
    ],
)
def test_a_member_is_held_until_it_is_empty(health, excluding, at, reason):
    procedure = DrainUntilEmpty(
        members={"m": MemberStatus(health=health)},
        excluding=excluding,
        copying={"m": Copying.start(10, 10, 0)},
        taken_at=at,
    )
    hold = procedure.status(MOVE, ()).hold
    assert (hold and hold.reason) == reason
    assert procedure.needs_prepare(Prepare((MOVE,), ())) == (not excluding)
