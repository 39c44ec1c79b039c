"""`nodeevictor report`."""

import time
from pathlib import Path
from typing import Annotated

import typer

from nodeevictor.cli import options
from nodeevictor.cli.exits import Exit, fail


def report(
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write it as one HTML file.")
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(
            metavar="DURATION",
            help="Cover this long, such as 48h or 30d. By default the latest upgrade.",
        ),
    ] = None,
    selector: options.OnlyNodes = None,
    namespace: Annotated[
        str | None,
        typer.Option(
            "--namespace",
            "-n",
            metavar="NAME",
            callback=options.checked_namespace,
            help="Only the nodes that a database in this namespace has held.",
        ),
    ] = None,
    output: options.Output = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Tell how an upgrade went, by zone and node.

    It reads NodeDrains and NodeUpgrades, so it needs no running daemon. An upgrade's nodes and its
    history, with the users, remain for as long as its NodeUpgrade does.

    Exits 0 whatever the report says, and 2 if FILE cannot be written.
    """
    from nodeevictor.cli import report_text, screen, session
    from nodeevictor.cli.report_sources import read_sources
    from nodeevictor.model.units import parse_duration
    from nodeevictor.telemetry.report.page import render_page

    length = options.parsed("--since", since, parse_duration)
    sources = session.run(kubeconfig, context, lambda s: read_sources(s, selector, namespace))
    now = time.time()
    account = sources.report(now=now, since=None if length is None else now - length)
    if html:
        try:
            html.write_text(render_page(account), encoding="utf-8")
        except OSError as error:
            fail(f"cannot write {html}: {error.strerror}", Exit.USAGE)
    if output:
        screen.emit(account, output)
        return
    page = report_text.lay_out(account)
    if length is not None and sources.drains and not account.nodes:
        page.line(f"Some ended more than {since} ago: try a longer --since.")
    if html:
        page.gap()
        page.line(f"Wrote {html}")
    page.show()
