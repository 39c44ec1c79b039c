"""A producer of numbered records, which waits for every in-sync replica."""

import asyncio
import contextlib
import itertools

from nodeevictor.lab.cluster import Lab
from nodeevictor.lab.errors import WaitTimeoutError
from nodeevictor.lab.kafka.cluster import KafkaCluster
from nodeevictor.lab.ledger import Loss, WritingLedger

_INTERVAL = 0.25
_RECOVERY = 120


class Writer(WritingLedger):
    """The topic must exist."""

    def __init__(self, lab: Lab, cluster: KafkaCluster, topic: str, partitions: int):
        super().__init__(lab)
        self._cluster = cluster
        self._topic = topic
        self._partitions = partitions

    async def read_back(self) -> Loss:
        """Waits until every broker is in sync, stops writing, and consumes each partition."""
        with contextlib.suppress(WaitTimeoutError):  # what can be read still counts
            await self._cluster.wait_healthy(_RECOVERY)
        await self.stop()
        read = [await self._cluster.values(self._topic, n) for n in range(self._partitions)]
        if all(values is None for values in read):
            return self.loss(None)
        return self.loss({int(v) for values in read for v in values or () if v.isdigit()})

    async def _write(self) -> None:
        for row in itertools.count():  # a row in doubt is neither counted nor tried again
            if await self._cluster.append(self._topic, row % self._partitions, b"%d" % row):
                self.record(row)
            await asyncio.sleep(_INTERVAL)
