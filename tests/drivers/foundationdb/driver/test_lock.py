"""One database in two Kubernetes clusters, each with a daemon that sees only its own CR."""

import asyncio

import pytest
from msgspec.structs import replace

from nodeevictor.drivers.common.contract import DriverError
from nodeevictor.drivers.foundationdb.resource import CLUSTERS
from nodeevictor.lab.foundationdb import Layout, ModelFoundationDB
from nodeevictor.model.drain_state import PrepareState, Strategy
from nodeevictor.model.holds import Reason
from nodeevictor.model.plan import Prepare
from tests.drivers.foundationdb.driver.bench import DriverHarness


class Apart:
    """The API server, with every CR but one left out of its lists."""

    def __init__(self, kube, name):
        self._kube, self._name = kube, name

    def __getattr__(self, name):
        return getattr(self._kube, name)

    async def list_all(self, path, kind, **options):
        found = await self._kube.list_all(path, kind, **options)
        is_of_clusters = path.endswith(CLUSTERS.plural)
        return [each for each in found if not is_of_clusters or each.metadata.name == self._name]


async def test_of_two_daemons_that_start_at_once_at_most_one_goes_on(lab, namespace, nodes):
    layouts = [Layout(name, prefix=name) for name in ("east", "west")]
    async with ModelFoundationDB(lab, namespace, *layouts) as fdb:
        east, west = (
            DriverHarness(lab, namespace, name, kube=Apart(lab.kube, name))
            for name in ("east", "west")
        )
        before = dict(fdb.database.keys)
        first, second = await east.move("east-log-1"), await west.move("west-log-2")
        for harness, move in ((east, first), (west, second)):
            observation, order = await harness.read(move), Prepare((move,), ())
            assert observation.status(move, order.successors).hold, (
                "a log would go with no word to the other"
            )
            assert observation.needs_prepare(order)
        raced = east.prepare(first), west.prepare(second)
        assert any(await asyncio.gather(*raced, return_exceptions=True))
        await west.finish(second)

        await east.prepare(first)
        first = replace(first, prepare_state=PrepareState.DONE)
        removal = await west.move("west-storage-2", Strategy.EXCLUSION)
        with pytest.raises(DriverError, match="guards east"):
            await west.prepare(removal)
        assert "processGroupsToRemove" not in (await fdb.resource("west"))["spec"]
        observation = await west.read(removal)
        assert observation.degraded.reason is observation.check([removal], []).reason
        assert observation.degraded.reason is Reason.OTHER_ZONE_OPEN
        observation = await east.read(first)
        assert observation.check([first], []) is None
        assert observation.status(first).hold is None
        await west.finish(removal)

        west.offset = 601  # the lock lapses if its daemon is lost
        assert (await west.read()).degraded is None
        await east.finish(first)
        assert fdb.database.keys == before
