"""The outline and the state, as the commands read them from a policy's status."""

from msgspec.structs import replace

from nodeevictor.cli.on_call import explanation, status_screen
from nodeevictor.cli.on_call.overview import overview_of
from nodeevictor.cli.planning.view import draw_plan
from nodeevictor.cli.screen import Page
from nodeevictor.cli.session import Target
from nodeevictor.model.drain_state import DrainState, MoveDuration, Strategy
from nodeevictor.model.snapshot import Rules, UnmanagedPdb
from nodeevictor.model.summary import Refusal, StoredHold
from nodeevictor.upgrade import blockers
from nodeevictor.upgrade.contents import Contents
from nodeevictor.upgrade.plan.assessment import assess
from nodeevictor.upgrade.plan.findings import Evidence
from nodeevictor.upgrade.plan.scenario import Scenario
from nodeevictor.upgrade.published import PublishedPolicy
from tests.unit.fuzz.damage import fuzz
from tests.unit.plan.fleets import GIB, NOW, fleet, members, move, node, pod, policy

OLD = ["a1", "b1", "c1"]
NODES = [node("a1", closed=True, evacuate="true"), "b1", "c1", "a2", "b2", "c2"]
_PACE = MoveDuration(
    hold_seconds=9, total_seconds=10, data_bytes=GIB, batch_bytes=GIB, measured_at=NOW
)
_NO_ROOM = StoredHold(reason="NoCapacity", cause="too few zones")
SOURCE = policy(
    members(*OLD, claims=("data",)),
    drain_state=DrainState(
        durations={"Exclusion": _PACE}, moves=(move("db-9", "b2", released_at=NOW),)
    ),
    rules=Rules(mark_delay=300, max_unavailable=1, settle=5),
    budgets=(
        UnmanagedPdb(name="db", members=frozenset({"db-0"}), allowed=1, allows_nothing=False),
    ),
    refusals=(Refusal(zone="c", node="c1", strategy=Strategy.EXCLUSION, stored_hold=_NO_ROOM),),
    drainers=({"name": "ours", "deadline": "5m"},),
    spare_faults=1,
    group_size=2,
    unnamed_missing=1,
    warnings=("a warning",),
).source


@fuzz(100)
def test_the_commands_survive_any_outline_and_never_clear_an_occupied_node(rng):
    part = rng.choice(("outline", "outline", "outline", "state"))
    damaged = rng.damage_value(SOURCE.status[part], ("Down", "Retired", "Rebuild", "Network"))
    found = fleet([PublishedPolicy(replace(SOURCE, status=SOURCE.status | {part: damaged}))], NODES)
    contents = Contents(pods=[pod("db-0", "a1")])

    status_screen.page_of(overview_of(found, None), Target())
    explanation.page_of(explanation.explain(found, "a1", Target()), Target())
    draw_plan(Page(), assess(Evidence(found, Scenario(nodes=OLD), contents, (), {})), NOW)
    assert [
        *blockers.published_obstacles(found, ["a1"], ["ns/db"]),
        *blockers.live_obstacles(found, contents),
    ]
