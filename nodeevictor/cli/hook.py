"""`nodeevictor hook`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from nodeevictor.cli import options
from nodeevictor.cli.exits import Exit, fail

if TYPE_CHECKING:
    from nodeevictor.drivers.common.access import Credentials
    from nodeevictor.drivers.hook.sidecar import Sidecar

app = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, help="Build a sidecar for the hook driver."
)
_FLAG = "--credentials"


@app.command()
def schema() -> None:
    """Print the protocol's JSON Schema."""
    from nodeevictor.drivers.hook.schema import render

    typer.echo(render(), nl=False)


@app.command()
def check(
    urls: Annotated[
        list[str],
        typer.Argument(
            metavar="URL", help="Each sidecar, or each pod of the Service, as http://HOST:PORT."
        ),
    ],
    credentials: Annotated[
        Path | None,
        typer.Option(
            exists=True,
            file_okay=False,
            metavar="FOLDER",
            help="Holds a file for each key of the policy's Secret.",
        ),
    ] = None,
    exercise: Annotated[
        Literal["Maintenance", "Exclusion", "Rebuild"] | None,
        typer.Option(
            metavar="STRATEGY",
            case_sensitive=False,
            help="Really prepare and finish a Maintenance, Exclusion or Rebuild. It may move "
            "leadership, and an Exclusion moves data.",
        ),
    ] = None,
    member: Annotated[
        str | None, typer.Option(metavar="POD", help="The member to exercise.")
    ] = None,
    wait: Annotated[
        float,
        typer.Option(min=0, metavar="SECONDS", help="How long a step of an exercise may take."),
    ] = 60,
    output: options.Output = None,
) -> None:
    """Check a sidecar against the protocol.

    It only reads, unless --exercise is given. Exits with 0 if no check fails, 1 if one does,
    2 for bad options, and 3 if nothing listens at any URL.
    """
    import asyncio

    from nodeevictor.cli import screen
    from nodeevictor.drivers.hook.check import Result, inspect
    from nodeevictor.drivers.hook.exercise import Exercise
    from nodeevictor.model.drain_state import Strategy

    if (exercise is None) != (member is None):
        fail("--exercise and --member go together", Exit.USAGE)
    loaded, stranger = _read_credentials(credentials)
    sidecars = {url: _sidecar(url, loaded) for url in urls}
    page, results = screen.Page(), []
    styles = {"ok": screen.GOOD, "warn": screen.WARN, "fail": screen.BAD}

    def report(result: Result) -> None:
        results.append(result)
        if not output:
            page.line((f"{result.outcome:<6}", styles[result.outcome]), result.text, hang=6)
            page.show()

    async def run() -> bool:
        found = await inspect(sidecars, report)
        if exercise and member and not found.is_at_rest:
            report(Result("fail", "nothing was exercised: that needs every member up and at rest"))
        elif exercise and member:
            if member not in found.members:
                fail(f"--member must be one of {', '.join(found.members)}", Exit.USAGE)
            await Exercise(found.sidecars, member, Strategy(exercise), stranger, wait, report).run()
        return found.is_reachable

    try:
        is_reachable = asyncio.run(run())
    except KeyboardInterrupt:
        fail("interrupted", Exit.INTERRUPTED)
    passed = all(result.outcome != "fail" for result in results)
    if output:
        screen.emit({"passed": passed, "results": results}, output)
    elif passed:
        typer.echo("Passed." if exercise else "Passed. Only --exercise checks prepare and finish.")
    else:
        typer.echo("Failed.")
    if not passed:
        raise typer.Exit(Exit.NO if is_reachable else Exit.CLUSTER)


def _read_credentials(folder: Path | None) -> "tuple[Credentials, Credentials | None]":
    """What the folder gives, and the same with no credentials if it has any."""
    from nodeevictor.drivers.common.access import KEYS, Credentials, read_access
    from nodeevictor.drivers.common.contract import DriverError

    if folder is None:
        return Credentials(), None
    try:
        data = {key: (folder / key).read_bytes() for key in KEYS if (folder / key).exists()}
        credentials = read_access(data, str(folder))
    except OSError as error:
        fail(f"cannot read {error.filename}: {error.strerror}", Exit.USAGE)
    except DriverError as error:
        fail(str(error), Exit.USAGE)
    if data.keys() == {"ca.crt"}:
        return credentials, None
    return credentials, read_access(
        {"ca.crt": data["ca.crt"]}, str(folder)
    ) if credentials.tls else Credentials()


def _sidecar(text: str, credentials: "Credentials") -> "Sidecar":
    from yarl import URL

    from nodeevictor.drivers.common.endpoint import Endpoint
    from nodeevictor.drivers.common.transport import NetworkTransport
    from nodeevictor.drivers.hook.sidecar import Sidecar

    if "@" in text:  # the URL is not shown, since it may hold a password
        fail(f"a URL may hold no credentials: use {_FLAG}", Exit.USAGE)
    try:
        url = URL(text)
        host, port = url.host, url.port
        (host or "").encode("idna")
    except ValueError:
        host = port = None
    if not host or not port or url.scheme not in ("http", "https") or url.path_qs not in ("", "/"):
        fail(f"{text} is not of the form http://HOST:PORT; the paths are fixed", Exit.USAGE)
    if (url.scheme == "https") != bool(credentials.tls):
        fail(f"{text}: https is used if and only if {_FLAG} has a ca.crt", Exit.USAGE)
    return Sidecar(Endpoint(NetworkTransport(), host, port, credentials, _FLAG), None)
