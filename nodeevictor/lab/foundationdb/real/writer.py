"""A client of the real server, which writes keys through fdbcli and reads them back."""

import asyncio
import contextlib
import itertools
import re
from typing import Self

from nodeevictor.lab.errors import WaitTimeoutError
from nodeevictor.lab.foundationdb.deployment import Deployment
from nodeevictor.lab.ledger import Ledger, Loss
from nodeevictor.lab.tasks import cancel

_INTERVAL = 1
_ROWS_PER_COMMIT = 40
_VALUE = "x" * 500
_RANGES = 8
_READ_ATTEMPTS = 3


class RealWriter(Ledger):
    """Writes from the start of `async with` to its end."""

    def __init__(self, deployment: Deployment):
        super().__init__()
        self._deployment = deployment
        self._rows = itertools.count()  # a row in doubt is neither counted nor tried again

    async def __aenter__(self) -> Self:
        lab = self._deployment.lab
        await lab.until(self._commit, "a first row is acknowledged")
        self._task = lab.background.spawn(self._write(), "writer")
        return self

    async def __aexit__(self, *_: object) -> None:
        await cancel(self._task)
        self.close()

    async def read_back(self, timeout: float = 60) -> Loss:
        """A read of a lost shard never returns, so its whole range counts as lost."""
        with contextlib.suppress(WaitTimeoutError):
            await self._deployment.lab.until(self._commit, "the database takes writes", timeout)
        await self.__aexit__()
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
