"""The model's fdbcli: its command line, and the list of commands after `--exec`."""

import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from nodeevictor.lab.foundationdb import escapes
from nodeevictor.lab.foundationdb.backend import Output
from nodeevictor.lab.foundationdb.model.admin_commands import AdminCommands
from nodeevictor.lab.foundationdb.model.database import Database
from nodeevictor.lab.foundationdb.model.key_commands import KeyCommands
from nodeevictor.lab.foundationdb.model.session import AbortError, CommandError, Session

_REST_SKIPPED = "WARNING: the previous command failed, the remaining commands will not be executed."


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
    """Stops at the first command that fails or is malformed. Those before it have their effect."""
    database.catch_up()
    session = Session(database, timeout)
    handlers = _handlers(session)
    broken = None
    try:
        parsed = escapes.split_commands(commands)
    except escapes.MalformedError as error:
        session.say(f"ERROR: {error}")
        *parsed, broken = error.commands
    count = len(parsed) + (broken is not None)
    for number, (name, *words) in enumerate(filter(None, parsed), 1):
        if count > 1:
            session.say(f">>>{_echo([name, *words])}")
        try:
            if name not in handlers:
                raise CommandError(f"ERROR: Unknown command `{escapes.echo(name)}'. Try `help'?")
            await handlers[name](*words)
        except CommandError as error:
            if error.args:
                session.warn(str(error))
            if number < count and not isinstance(error, AbortError):
                session.say(_REST_SKIPPED)
            return Output(1, session.stdout, session.stderr)
    if broken is not None:
        session.warn("ERROR: Command failed to completely parse.")
    if broken:
        session.stderr += "ERROR: Not running partial or malformed command:"
        session.say(_echo(broken))
    return Output(int(broken is not None), session.stdout, session.stderr)


def _echo(words: list[bytes]) -> str:
    return "".join(f" {escapes.echo(word)}" for word in words)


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
