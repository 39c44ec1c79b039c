"""The model's fdbcli: its command line, and the list of commands after `--exec`."""

import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from nodeevictor.lab.foundationdb import escapes
from nodeevictor.lab.foundationdb.backend import Output
from nodeevictor.lab.foundationdb.model.admin_commands import AdminCommands
from nodeevictor.lab.foundationdb.model.database import Database
from nodeevictor.lab.foundationdb.model.key_commands import KeyCommands
from nodeevictor.lab.foundationdb.model.session import CommandError, Session


@dataclass(frozen=True, slots=True)
class Invocation:
    commands: str
    timeout: float

    @classmethod
    def parse(cls, arguments: Sequence[str]) -> "Invocation":
        options: dict[str, str] = {}
        words = iter(arguments)
        for word in words:
            name, has_value, value = word.partition("=")
            if name in ("--exec", "--timeout", "-C"):
                options[name] = value if has_value else next(words, "")
            elif name != "--no-status":
                raise CommandError(f"ERROR: unknown option `{word}'")
        if "--exec" not in options:
            raise CommandError("ERROR: the model's fdbcli has no prompt; pass --exec")
        timeout = options.get("--timeout", "0")
        if not timeout.isdecimal():
            raise CommandError(f"ERROR: invalid timeout {timeout}")
        return cls(options["--exec"], int(timeout) or math.inf)


async def run(database: Database, commands: str, timeout: float) -> Output:
    """Stops at the first command that fails."""
    database.catch_up()
    session = Session(database, timeout)
    handlers = _handlers(session)
    try:
        parsed = _parse(commands)
        for name, *words in parsed:
            if len(parsed) > 1:
                session.say(" ".join([">>>", *map(escapes.echo, (name, *words))]))
            if name not in handlers:
                raise CommandError(f"ERROR: Unknown command `{escapes.echo(name)}'. Try `help'?")
            await handlers[name](*words)
    except CommandError as error:
        if error.args:
            session.warn(str(error))
        return Output(1, session.stdout, session.stderr)
    return Output(0, session.stdout, session.stderr)


def _parse(commands: str) -> list[list[bytes]]:
    try:
        return escapes.split_commands(commands)
    except escapes.MalformedError:
        raise CommandError("ERROR: Command failed to completely parse.") from None


def _handlers(session: Session) -> dict[bytes, Callable[..., Awaitable[None]]]:
    keys, admin = KeyCommands(session), AdminCommands(session)
    return {
        b"begin": keys.begin,
        b"clear": keys.clear,
        b"commit": keys.commit,
        b"configure": admin.configure,
        b"coordinators": admin.coordinators,
        b"datadistribution": admin.datadistribution,
        b"exclude": admin.exclude,
        b"get": keys.get,
        b"getrange": keys.getrange,
        b"include": admin.include,
        b"maintenance": admin.maintenance,
        b"option": keys.option,
        b"set": keys.set_key,
        b"status": admin.status,
        b"writemode": keys.writemode,
    }
