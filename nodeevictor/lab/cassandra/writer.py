"""A client that writes numbered rows at QUORUM."""

import asyncio
import contextlib
import itertools

from nodeevictor.drivers.cassandra import cql
from nodeevictor.lab.cassandra.cluster import RACKS, TABLE, CassandraCluster
from nodeevictor.lab.cluster import Lab
from nodeevictor.lab.errors import WaitTimeoutError
from nodeevictor.lab.ledger import Loss, WritingLedger

_INTERVAL = 0.2
_RECOVERY = 180


class Writer(WritingLedger):
    def __init__(self, lab: Lab, cluster: CassandraCluster):
        super().__init__(lab)
        self._cluster = cluster

    async def read_back(self) -> Loss:
        """Waits until every node is back, stops writing, and looks for each row on any replica."""
        cluster = self._cluster
        with contextlib.suppress(WaitTimeoutError):  # the others still have rows to count
            await self._lab.until(
                lambda: len(cluster.serving()) == len(RACKS), "every node is back", _RECOVERY
            )
        await self.stop()
        if not cluster.serving():
            return self.loss(None)
        found = await cluster.run(f"SELECT id FROM {TABLE}", cql.QUORUM, seconds=60)
        present = {row["id"] for row in found or ()}
        for row, pod in itertools.product(sorted(self.acknowledged - present), cluster.serving()):
            lookup = f"SELECT id FROM {TABLE} WHERE id = {row}"
            if row not in present and await cluster.run(lookup, seconds=30, pod=pod):
                present.add(row)
        return self.loss(present)

    async def _write(self) -> None:
        for row in itertools.count():  # a row in doubt is neither counted nor tried again
            if await self._cluster.accepts(f"INSERT INTO {TABLE} (id) VALUES ({row})"):
                self.record(row)
            await asyncio.sleep(_INTERVAL)
