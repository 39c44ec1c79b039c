"""`nodeevictor plan` and `nodeevictor evacuate`."""

from typing import Annotated

import typer

from nodeevictor.cli import options
from nodeevictor.cli.completion import node_labels
from nodeevictor.cli.exits import Exit, fail

_Selector = Annotated[
    str | None,
    typer.Option(
        "--selector",
        "-l",
        metavar="SELECTOR",
        autocompletion=node_labels,
        help="The nodes that have these labels.",
    ),
]


def plan(
    nodes: options.Nodes = None,
    selector: _Selector = None,
    deadline: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="The time for each node. By default its drainer's."),
    ] = None,
    drainer: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Who drains, such as eks. By default the platform."),
    ] = None,
    evacuation: Annotated[
        bool, typer.Option("--evacuate", help="Plan `evacuate` instead of a drain.")
    ] = False,
    to: options.Destination = None,
    together: Annotated[
        bool, typer.Option("--together", help="All nodes are drained at once, not one by one.")
    ] = False,
    reboot: Annotated[
        bool, typer.Option("--reboot", help="The nodes come back, with their disks.")
    ] = False,
    surge: Annotated[
        bool | None,
        typer.Option(
            "--surge/--no-surge",
            help="Each node gets a successor before it is drained. By default as its drainer does.",
            show_default=False,
        ),
    ] = None,
    rate: Annotated[
        str | None,
        typer.Option(metavar="SPEED", help="Assume that data is copied this fast, as in 50MiB/s."),
    ] = None,
    recovery: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="Assume that a member is back in this time."),
    ] = None,
    output: options.Output = None,
    daemon_namespace: options.DaemonNamespace = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Show how draining some nodes would go. It changes nothing.

    Runs the daemon's planner forward: the order of zones, each one's strategy, bytes and time, the
    spare capacity needed, blockers, and whether each node fits its deadline.

    Exits 0 if it would finish, 1 if it would stall or miss a deadline, and 3 if that cannot be
    told.
    """
    _check_choice(nodes, selector)
    if evacuation and (drainer or together or reboot or surge is not None):
        fail("--evacuate has no drainer: drop --drainer, --together, --reboot, --surge", Exit.USAGE)
    if to is not None and not evacuation:
        fail("--to needs --evacuate: only an evacuation chooses where members land", Exit.USAGE)

    from nodeevictor.cli import screen, session
    from nodeevictor.cli.advice import with_advice
    from nodeevictor.cli.nodes import check_destination, choose_nodes, parsed_selector
    from nodeevictor.cli.planning.view import draw_plan, exit_code
    from nodeevictor.model.units import parse_duration
    from nodeevictor.upgrade.live.plan import make_plan
    from nodeevictor.upgrade.live.published import read_published
    from nodeevictor.upgrade.plan.scenario import Scenario

    limit = options.parsed("--deadline", deadline, parse_duration)
    speed = options.parsed("--rate", rate, options.parse_speed)
    back_in = options.parsed("--recovery", recovery, parse_duration)
    destination = None if to is None else parsed_selector("--to", to).as_selector()

    async def work(connected: session.Session) -> Exit:
        found = await read_published(connected.kube, daemon_namespace)
        chosen = await choose_nodes(connected, found, nodes, selector)
        if destination:
            check_destination(found, destination, chosen)
        scenario = Scenario(
            nodes=chosen,
            to=destination,
            evacuation=evacuation,
            together=together,
            drainer=drainer,
            reboots=reboot,
            surge=surge,
            deadline=limit,
            speed=speed,
            recovery=back_in,
        )
        result = with_advice(await make_plan(connected.kube, found, scenario))
        if output:
            screen.emit(result, output)
        else:
            page = screen.Page()
            draw_plan(page, result, found.now)
            page.show()
        return exit_code(result.outcome)

    raise typer.Exit(session.run(kubeconfig, context, work))


def evacuate(
    nodes: options.Nodes = None,
    selector: _Selector = None,
    to: options.Destination = None,
    yes: options.Yes = False,
    wait: Annotated[
        bool, typer.Option("--wait", help="Exit 0 only once the nodes hold no guarded data.")
    ] = False,
    timeout: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="Stop waiting after this long. By default never."),
    ] = None,
    cancel: Annotated[
        bool, typer.Option("--cancel", help="Stop an evacuation, as far as it can be undone.")
    ] = False,
    output: options.Output = None,
    daemon_namespace: options.DaemonNamespace = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Move every guarded member off some nodes, with no deadline.

    Shows the plan and what cannot be undone, asks, annotates the nodes, and follows the progress.
    In a pipe it follows to the end only with --wait. The evacuation outlives the command. With
    --to, every other node that could take a member is closed to new pods while members move.

    Exits 0 once it has begun, or with --wait once fresh readings show that the nodes hold no
    guarded data; 1 if it was declined, cancelled or out of time, or the nodes hold local data that
    no policy guards, or --cancel finds that an upgrade owns a node; and 3 if the daemon is not
    acting.
    """
    _check_choice(nodes, selector)
    if cancel and (wait or to is not None):
        fail(f"--cancel cannot go with {'--wait' if wait else '--to'}", Exit.USAGE)
    if timeout is not None and not wait:
        fail("--timeout needs --wait", Exit.USAGE)

    from nodeevictor.cli import session
    from nodeevictor.cli.nodes import choose_nodes, parsed_selector
    from nodeevictor.cli.planning import procedure
    from nodeevictor.model.units import parse_duration
    from nodeevictor.upgrade.live.published import read_published

    # 0 is never, as for kubectl.
    seconds = options.parsed("--timeout", timeout, parse_duration) or None
    if to is not None:
        parsed_selector("--to", to)

    async def work(connected: session.Session) -> None:
        found = await read_published(connected.kube, daemon_namespace)
        chosen = await choose_nodes(connected, found, nodes, selector)
        order = procedure.Order(
            nodes=chosen,
            selector=selector,
            to=to and to.strip(),
            yes=yes,
            wait=wait,
            timeout=seconds,
            output=output,
        )
        await (procedure.cancel if cancel else procedure.evacuate)(connected, found, order)

    session.run(kubeconfig, context, work)


def _check_choice(nodes: list[str] | None, selector: str | None) -> None:
    """An empty selector, as from a variable that is not set, would mean every node."""
    if nodes and selector is not None:
        fail("name nodes or give --selector, not both", Exit.USAGE)
    if not nodes and not (selector or "").strip(", \t\n"):
        fail("name some nodes, or give their labels with --selector", Exit.USAGE)
