"""One run of fdbcli: its output so far, and its patience."""

from collections.abc import Callable

from nodeevictor.lab.foundationdb.model.database import Database

_POLL = 0.05
_LONG_DELAY = 5
LONG_DELAY_WARNING = "\nWARNING: Long delay (Ctrl-C to interrupt)\n"


class CommandError(Exception):
    """Ends the run with exit code 1. The message goes to stderr."""


class AbortError(CommandError):
    """A time-out or an error from the database, after which fdbcli says nothing more."""


class Session:
    def __init__(self, database: Database, timeout: float):
        self.database = database
        self.stdout = ""
        self.stderr = ""
        self._started = database.clock.now()
        self._timeout = timeout

    def say(self, *lines: str) -> None:
        self.stdout += "".join(f"{line}\n" for line in lines)

    def warn(self, line: str) -> None:
        self.stderr += f"{line}\n"

    async def wait_for(self, condition: Callable[[], bool]) -> None:
        clock = self.database.clock
        while True:
            self.database.catch_up()
            if condition():
                return
            waited = clock.now() - self._started
            if waited >= self._timeout:
                raise AbortError("Specified timeout reached -- exiting...")
            if waited > _LONG_DELAY and LONG_DELAY_WARNING not in self.stderr:
                self.stderr += LONG_DELAY_WARNING
                if not self.database.is_available:
                    self.say("", "The database is unavailable; type `status' for more information.")
            await clock.sleep(_POLL)

    async def wait_available(self) -> None:
        await self.wait_for(lambda: self.database.is_available)

    def usage(self, text: str) -> CommandError:
        self.say(f"Usage: {text}")
        return CommandError()
