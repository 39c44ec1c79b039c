"""One NodeUpgrade of 600 nodes and 40 databases, under the policies that `init` prints."""

import dataclasses

import pytest

from tests.simulation import run
from tests.simulation.scenario import DatabasePlan, DrainPlan, Kind, UpgradePlan, Volume, draw
from tests.simulation.upgrades.user import SUCCEEDED
from tests.simulation.world import World

NODES, DATABASES, CAP = 600, 40, 50
WINDOWS = tuple((120 + 600 * n, 420) for n in range(16))


def database(number):
    """Sharded stores on local disks, and StatefulSets and PostgreSQL on network volumes."""
    kind = ("hook", "statefulset", "hook", "patroni")[number % 4]
    size = {"hook": 9, "statefulset": 6, "patroni": 3}[kind]
    return DatabasePlan(
        name=f"{kind}{number}",
        kind=kind,
        size=size,
        volume=Volume.LOCAL if kind == "hook" else Volume.NETWORK,
        copies=2 if kind == "hook" else size,
        copy_seconds=8,
        budget={"maxUnavailable": 1},
        budget_is_owned=False,
        shares_nodes=False,
        policy={},
        excludes=kind == "hook",
    )


class SpreadOut(World):
    """Its scheduler favours no node, so that the members are all over the fleet."""

    def _build(self):
        super()._build()
        self.cluster.favourites = []


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_a_large_upgrade_keeps_to_its_cap_and_its_windows():
    scenario = dataclasses.replace(
        draw(9),
        kind=Kind.UPGRADE,
        nodes=NODES,
        zones=3,
        databases=tuple(map(database, range(DATABASES))),
        drains=(DrainPlan(drainer="evacuate", nodes=NODES, at_once=1, starts_after=0),),
        replicas=1,
        faults=0,
        timer_resolutions=(1, 3),
        upgrade=UpgradePlan(platform="Replace", max_nodes=CAP, canary=1, soak=60, windows=WINDOWS),
    )
    with run.seeded(0):
        world = SpreadOut(scenario)
        with run.wired(world):
            world.run()
    journal, (user,) = world.journal, world.drainers
    assert journal.violation is None, [line for line in journal.lines if "Upgrade" in line[1]][-9:]
    assert journal.states[SUCCEEDED]
    # A run that never came near its limits would pass too.
    assert CAP / 4 < user.checks.most_at_once <= CAP
    assert sum("Upgrade Waiting Window" in text for _, text in journal.lines) > 1
    assert journal.states["an eviction by the daemon"] == sum(d.size for d in scenario.databases)
