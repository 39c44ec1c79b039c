"""A client of the real server, which writes keys through fdbcli and reads them back."""

import asyncio
import contextlib
import itertools
import re

from nodeevictor.lab.errors import WaitTimeoutError
from nodeevictor.lab.foundationdb.deployment import BaseDeployment
from nodeevictor.lab.ledger import Loss, WritingLedger

_INTERVAL = 1
_ROWS_PER_COMMIT = 40
_VALUE = "x" * 500
_RANGES = 8
_READ_ATTEMPTS = 3


class RealWriter(WritingLedger):
    def __init__(self, deployment: BaseDeployment):
        super().__init__(deployment.lab)
        self._deployment = deployment
        self._rows = itertools.count()  # a row in doubt is neither counted nor tried again

    async def read_back(self, timeout: float = 60) -> Loss:
        """A read of a lost shard never returns, so its whole range counts as lost."""
        with contextlib.suppress(WaitTimeoutError):
            await self._lab.until(self._commit, "the database takes writes", timeout)
        await self.stop()
        ranges = await asyncio.gather(*map(self._read, range(_RANGES)))
        readable = [rows for rows in ranges if rows is not None]
        return self.loss(set[int]().union(*readable) if readable else None)

    async def _write(self) -> None:
        while True:
            await self._commit()
            await asyncio.sleep(_INTERVAL)

    async def _commit(self) -> bool:
        rows = list(itertools.islice(self._rows, _ROWS_PER_COMMIT))
        sets = "; ".join(f"set row/{row % _RANGES}/{row} {_VALUE}" for row in rows)
        output = await self._deployment.fdbcli(f"writemode on; begin; {sets}; commit", timeout=5)
        if "Committed (" not in output.stdout:
            return False
        for row in rows:
            self.record(row)
        return True

    async def _read(self, index: int) -> set[int] | None:
        command = f"getrangekeys row/{index}/ row/{index}0 999999999"
        for _ in range(_READ_ATTEMPTS):
            output = await self._deployment.fdbcli(command, timeout=15)
            if output.exit_code == 0:
                return set(map(int, re.findall(r"^`row/\d+/(\d+)'$", output.stdout, re.MULTILINE)))
        return None
