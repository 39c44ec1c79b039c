"""What keeps `evacuate --wait` from exiting 0. The node in question is a1."""

import pytest

from nodeevictor.model import names
from nodeevictor.model.drain_state import DrainState, FreedDisk
from nodeevictor.model.observation import Health
from nodeevictor.model.snapshot import Storage
from nodeevictor.model.summary import StoredHold
from nodeevictor.upgrade import blockers
from nodeevictor.upgrade.contents import Contents, LocalClaim
from nodeevictor.upgrade.published import PublishedDaemon
from tests.unit.plan.fleets import NOW, fleet, member, members, move, node, pod, policy

MOVED = members("a2", "b1", "c1")
REBUILDING = (member("db-0", "a2", health=Health.DOWN), *MOVED[1:])
CLOSED = node("a1", closed=True, evacuate="true")
TROUBLE = StoredHold(reason="Unreadable", cause="some trouble")
FREED = DrainState(freed=(FreedDisk(member="db-9", node_uid="a1"),))
ANCHOR = pod(
    "db-nodeevictor-anchor-1",
    "a1",
    {names.ANCHOR: "true"},
    ownerReferences=[{"kind": "DrainPolicy", "name": "db", "uid": "ns/db"}],
)


def causes(*policies, here=CLOSED, watched=("ns/db",), pods=(), claims=(), **options):
    found = fleet(policies, [here, "a2", "b1", "c1"], **options)
    contents = Contents(pods=pods, claims=[LocalClaim("ns", name, "a1") for name in claims])
    obstacles = [
        *blockers.published_obstacles(found, ["a1"], watched),
        *blockers.live_obstacles(found, contents),
    ]
    return "; ".join(obstacle.cause for obstacle in obstacles)


def with_disk(**fields):
    return (*MOVED, member("db-9", "a1", scheduled=False, **{"health": Health.DOWN} | fields))


def observer():
    return PublishedDaemon("own", "", notes={f"{names.GROUP}/standing-down": "it is observe-only"})


@pytest.mark.parametrize(
    ("cause", "policies", "options"),
    [
        ("it is down", [policy(MOVED)], {"daemon": PublishedDaemon("own", "it is down")}),
        ("newer nodeevictor", [policy(MOVED, status={"state": {"version": 2}})], {}),
        ("observe-only", [policy(MOVED)], {"daemon": observer()}),
        ("no DrainPolicy", [], {}),
        ("paused on the daemon", [policy(MOVED)], {"paused": True}),
        ("it is paused", [policy(MOVED)], {"here": node("a1", closed=True, paused="yes")}),
        ("it is paused", [policy(MOVED, annotations={names.PAUSED: "true"})], {}),
        ("not closed it", [policy(MOVED)], {"here": node("a1", evacuate="true")}),
        ("reading is 2.8 h old", [policy(MOVED, read_at=NOW - 10_000)], {}),
        ("has not been read", [policy(MOVED, read_at=None)], {}),
        ("its last change", [policy(MOVED, status={"observedGeneration": 0})], {}),
        ("no outline", [policy(MOVED, status={"outline": {"version": 2}})], {}),
        ("too many", [policy((), omitted=5000)], {}),
        ("far/db is invalid", [policy(MOVED), policy((), "far/db", invalid=TROUBLE)], {}),
        ("far/db: some trouble", [policy(MOVED), policy((), "far/db", not_synced=TROUBLE)], {}),
        ("some trouble", [policy(MOVED, blocker=TROUBLE)], {}),
        ("some trouble", [policy(MOVED, degraded=TROUBLE)], {}),
        ("have no pod", [policy(MOVED, unnamed_missing=1)], {}),
        ("db-0 is still there", [policy(members("a1", "b1"))], {}),
        ("the disk of db-9", [policy(with_disk())], {}),
        ("the disk of db-9", [policy(with_disk(), drain_state=FREED)], {}),
        ("the disk of db-9", [policy(with_disk(scaled_down=True))], {}),
        ("the disk of db-9", [policy(with_disk(scaled_down=True)[-1:], drain_state=FREED)], {}),
        ("which node has", [policy((*MOVED, member("db-9", None, claims=("c",))))], {}),
        (
            "not rebuilt yet",
            [policy(MOVED, drain_state=DrainState(moves=(move("db-0", "a1"),)))],
            {},
        ),
        ("not in full service: db-0", [policy(REBUILDING)], {}),
        ("may need the disk", [policy(REBUILDING)], {"watched": (), "claims": ["data-db-0"]}),
        ("no member up", [policy(())], {"watched": (), "claims": ["data-db-0"]}),
        ("the pod db-7", [policy(MOVED)], {"pods": [pod("db-7", "a1")]}),
        ("the anchor pod db-nodeevictor-anchor-1", [policy(MOVED)], {"pods": [ANCHOR]}),
    ],
)
def test_the_gate_stays_shut(cause, policies, options):
    assert cause in causes(*policies, **options)


@pytest.mark.parametrize(
    ("policies", "options"),
    [
        ([policy(MOVED)], {"pods": [pod("web", "a1", {"app": "web"})], "claims": ["data-db-0"]}),
        ([policy(with_disk(health=Health.DRAINED))], {}),
        ([policy(with_disk(scaled_down=True), drain_state=FREED)], {}),
        ([policy(MOVED), policy(REBUILDING, "far/db", blocker=TROUBLE)], {}),
        ([policy(MOVED), policy((), "ns/web")], {"claims": ["data-db-0"]}),
        ([policy(members("b1", "c1", storage=Storage.NETWORK, health=Health.DOWN))], {}),
    ],
)
def test_what_puts_no_data_at_stake_does_not_keep_it_shut(policies, options):
    assert causes(*policies, **options) == ""


def test_every_policy_must_echo_the_present_token():
    policies = [policy(MOVED, confirms=("old", "new")), policy(MOVED, "far/db", confirms=("old",))]
    assert blockers.unconfirmed(fleet(policies, []), "new") == ["far/db"]
