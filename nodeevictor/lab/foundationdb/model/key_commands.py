"""fdbcli's commands on keys, with its transaction and its options."""

from nodeevictor.lab.foundationdb.escapes import printable
from nodeevictor.lab.foundationdb.model.session import AbortError, CommandError, Session

_DEFAULT_LIMIT = 25
_ACCESS, _READ = b"ACCESS_SYSTEM_KEYS", b"READ_SYSTEM_KEYS"
_OPTIONS = (_ACCESS, _READ, b"LOCK_AWARE", b"READ_LOCK_AWARE", b"PRIORITY_SYSTEM_IMMEDIATE")
_OUTSIDE_RANGE = "ERROR: Key outside legal range (2004)"


class KeyCommands:
    def __init__(self, session: Session):
        self._session = session
        self._database = session.database
        self._may_write = False
        self._options: set[bytes] = set()
        self._options_before_begin: set[bytes] | None = None
        """None outside a transaction."""
        self._writes: dict[bytes, bytes | None] = {}

    async def writemode(self, *words: bytes) -> None:
        if words not in ((b"on",), (b"off",)):
            raise self._session.usage("writemode <on|off>")
        self._may_write = words[0] == b"on"

    async def option(self, *words: bytes) -> None:
        if len(words) != 2 or words[0] not in (b"on", b"off"):
            raise self._session.usage("option <STATE> <OPTION> <ARG>")
        if words[1] not in _OPTIONS:
            raise CommandError(
                f"ERROR: invalid option '{printable(words[1])}'. "
                "Try `help options' for a list of available options."
            )
        scope = "all transactions" if self._options_before_begin is None else "current transaction"
        if words[0] == b"on":
            self._options.add(words[1])
            self._session.say(f"Option enabled for {scope}")
        else:
            self._options.discard(words[1])
            self._session.say(f"Option disabled for {scope}")

    async def begin(self, *_: bytes) -> None:
        if self._options_before_begin is not None:
            raise CommandError("ERROR: Already in transaction")
        self._options_before_begin = set(self._options)
        self._session.say("Transaction started")

    async def commit(self, *_: bytes) -> None:
        if self._options_before_begin is None:
            raise CommandError("ERROR: No active transaction")
        self._options, self._options_before_begin = self._options_before_begin, None
        await self._flush()

    async def set_key(self, *words: bytes) -> None:
        if len(words) != 2:
            raise self._session.usage("set <KEY> <VALUE>")
        await self._write(words[0], words[1])

    async def clear(self, *words: bytes) -> None:
        if len(words) != 1:
            raise self._session.usage("clear <KEY>")
        await self._write(words[0], None)

    async def get(self, *words: bytes) -> None:
        if len(words) != 1:
            raise self._session.usage("get <KEY>")
        value = (await self._read(words[0] + b"\0")).get(words[0])
        key = printable(words[0])
        self._session.say(f"`{key}': not found" if value is None else _pair(words[0], value))

    async def getrange(self, *words: bytes) -> None:
        if not 1 <= len(words) <= 3:
            raise self._session.usage("getrange <BEGINKEY> [ENDKEY] [LIMIT]")
        if len(words) == 3 and not words[2].isdigit():
            raise CommandError("ERROR: bad limit")
        end = words[1] if len(words) > 1 else words[0] + b"\xff"
        limit = int(words[2]) if len(words) == 3 else _DEFAULT_LIMIT
        pairs = sorted((await self._read(end)).items())
        lines = [_pair(key, value) for key, value in pairs if words[0] <= key < end]
        self._session.say("", f"Range limited to {limit} keys", *lines[:limit], "")

    async def _read(self, end: bytes) -> dict[bytes, bytes]:
        if end > b"\xff" and self._options.isdisjoint((_ACCESS, _READ)):
            raise AbortError(_OUTSIDE_RANGE)
        await self._session.wait_available()
        self._check_lock(b"LOCK_AWARE", b"READ_LOCK_AWARE")
        return self._as_written()

    async def _write(self, key: bytes, value: bytes | None) -> None:
        if not self._may_write:
            raise CommandError(
                "ERROR: writemode must be enabled to set or clear keys in the database."
            )
        if key >= b"\xff" and _ACCESS not in self._options:
            raise AbortError(_OUTSIDE_RANGE)
        self._writes[key] = value
        if self._options_before_begin is None:
            await self._flush()

    async def _flush(self) -> None:
        await self._session.wait_available()
        self._check_lock(b"LOCK_AWARE")
        self._database.keys, self._writes = self._as_written(), {}
        self._session.say(f"Committed ({int(self._database.now * 1e6)})")

    def _check_lock(self, *options: bytes) -> None:
        if self._database.is_locked and self._options.isdisjoint(options):
            raise AbortError("ERROR: Database is locked (1038)")

    def _as_written(self) -> dict[bytes, bytes]:
        merged = {**self._database.keys, **self._writes}
        return {key: value for key, value in merged.items() if value is not None}


def _pair(key: bytes, value: bytes) -> str:
    return f"`{printable(key)}' is `{printable(value)}'"
