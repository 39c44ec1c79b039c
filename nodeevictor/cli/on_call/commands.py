"""The flags of the commands for a drain in progress. Their work is imported when they run."""

from typing import Annotated

import typer

from nodeevictor.cli import options
from nodeevictor.cli.completion import node_labels, node_names, nodes_and_policies, policy_names
from nodeevictor.cli.exits import Exit, fail

_LONGEST_REASON = 200  # the daemon reads no more

Node = Annotated[
    str, typer.Argument(metavar="NODE", help="A node's name.", autocompletion=node_names)
]
Policy = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        autocompletion=policy_names,
        help="A DrainPolicy, as NAME or NAMESPACE/NAME.",
    ),
]
Paused = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="NODE", help="Nodes, or a NodeUpgrade as upgrade/NAME.", autocompletion=node_names
    ),
]
Selector = Annotated[
    str | None,
    typer.Option(
        "--selector",
        "-l",
        metavar="SELECTOR",
        autocompletion=node_labels,
        help="The nodes that have these labels now.",
    ),
]
Everything = Annotated[bool, typer.Option("--all", help="Every drain, present and future.")]
PolicyNamespace = Annotated[
    str | None,
    typer.Option(
        "--namespace",
        "-n",
        metavar="NAME",
        callback=options.checked_namespace,
        help="The policy's namespace, if its name is in several.",
    ),
]


def status(
    watch: Annotated[
        bool, typer.Option("--watch", "-w", help="Keep it up to date until Ctrl-C.")
    ] = False,
    selector: options.OnlyNodes = None,
    namespace: options.Namespace = None,
    output: options.Output = None,
    daemon_namespace: options.DaemonNamespace = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Show which nodes are held, why, and for how long.

    Lists each NodeUpgrade and each draining node with its progress and estimate, and then each
    database with its open zone. It says when the daemon is down or a figure is stale.

    Exits 0 whether or not a node is held, and 3 if the daemon is down.
    """
    from nodeevictor.cli import session
    from nodeevictor.cli.on_call import status_screen

    show = status_screen.watch if watch else status_screen.show
    scope = status_screen.Scope(daemon_namespace, namespace, selector)
    raise typer.Exit(session.run(kubeconfig, context, lambda s: show(s, scope, output)))


def explain(
    subject: Annotated[
        str | None,
        typer.Argument(
            metavar="[NODE|NAMESPACE/POLICY]",
            help="A node, or a database's DrainPolicy.",
            autocompletion=nodes_and_policies,
        ),
    ] = None,
    policy: Policy = None,
    namespace: PolicyNamespace = None,
    output: options.Output = None,
    daemon_namespace: options.DaemonNamespace = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Show every check behind a node's hold, or how a database stands.

    For a node, gives each database's reading, the checks that passed and failed, and the next step.
    For a database, gives its members by zone, its conditions, moves and holds, and what a drain
    would meet now.

    Exits 0 whether or not anything is held, and 3 if the daemon is down.
    """
    if (subject is None) == (policy is None):
        fail("give a NODE, a NAMESPACE/POLICY, or --policy NAME", Exit.USAGE)
    from nodeevictor.cli import session
    from nodeevictor.cli.on_call import explanation

    asked = explanation.Subject(subject or policy or "", policy is not None, namespace)
    raise typer.Exit(
        session.run(
            kubeconfig, context, lambda s: explanation.show(s, daemon_namespace, asked, output)
        )
    )


def pause(
    named: Paused = None,
    selector: Selector = None,
    policy: Policy = None,
    everything: Everything = False,
    reason: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Why. `status` shows it.")
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="End at this time, as in 2030-01-04T08:00Z.")
    ] = None,
    duration: Annotated[
        str | None, typer.Option("--for", metavar="DURATION", help="End after this long, as in 2h.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Shorten a longer pause that is already there.")
    ] = False,
    namespace: PolicyNamespace = None,
    daemon_namespace: options.DaemonNamespace = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Keep holding, and start nothing new.

    Annotates the nodes, the upgrade, the policy, or with --all the daemon's namespace. Exclusions
    that were already requested go on, and so does the platform's deadline. The daemon ends a pause
    that has --until or --for.

    Exits 0 once it is paused, also if it was already.
    """
    _check_choice(named, selector, policy, everything, namespace)
    if until is not None and duration is not None:
        fail("give either --until or --for", Exit.USAGE)
    reason = None if reason is None else _checked_reason(reason)
    from nodeevictor.cli import session
    from nodeevictor.cli.on_call import pausing
    from nodeevictor.model.units import parse_duration

    end = options.parsed("--until", until, _parse_end)
    terms = pausing.Terms(reason, end, options.parsed("--for", duration, parse_duration), overwrite)
    choice = pausing.Choice(named or (), selector, policy, namespace, daemon_namespace)
    session.run(kubeconfig, context, lambda s: pausing.pause(s, choice, terms))


def resume(
    named: Paused = None,
    selector: Selector = None,
    policy: Policy = None,
    everything: Annotated[bool, typer.Option("--all", help="End a `pause --all`.")] = False,
    yes: options.Yes = False,
    namespace: PolicyNamespace = None,
    daemon_namespace: options.DaemonNamespace = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """End a pause, or lift an upgrade's halt.

    It ends only the pause that you name, since another may be someone else's, and lists those
    that remain. For a halted upgrade, it shows why that halted, and asks.

    Exits 0 once that pause is gone, also if there was none. Exits 1 if you decline.
    """
    _check_choice(named, selector, policy, everything, namespace)
    from nodeevictor.cli import session
    from nodeevictor.cli.on_call import pausing

    choice = pausing.Choice(named or (), selector, policy, namespace, daemon_namespace)
    session.run(kubeconfig, context, lambda s: pausing.resume(s, choice, yes=yes))


def approve(
    name: Annotated[str, typer.Argument(metavar="NAME", help="A NodeUpgrade's name.")],
    early: Annotated[
        bool, typer.Option("--early", help="Approve before the canary's nodes are done.")
    ] = False,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Let an upgrade go on after its canary.

    Exits 0 once it is approved, also if it was already. Exits 1 if it asks for no approval, or if
    its canary is not done.
    """
    from nodeevictor.cli import session
    from nodeevictor.cli.on_call import approving

    session.run(kubeconfig, context, lambda s: approving.approve(s, name, early=early))


def release(
    node: Node,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why. It goes on the record.")],
    yes: options.Yes = False,
    daemon_namespace: options.DaemonNamespace = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Break glass: let a node go with no evidence. It can lose data.

    Says what would be lost, and asks. The daemon then evicts the node's members, and removes the
    annotation when this drain ends.

    Exits 0 once the node is annotated. Exits 1 if you decline, or if the node is not being
    drained, or if the risk changed while it was asking.
    """
    reason = _checked_reason(reason)
    from nodeevictor.cli import session
    from nodeevictor.cli.on_call import forcing

    session.run(
        kubeconfig, context, lambda s: forcing.release(s, daemon_namespace, node, reason, yes=yes)
    )


def _check_choice(
    named: list[str] | None,
    selector: str | None,
    policy: str | None,
    everything: bool,
    namespace: str | None,
) -> None:
    if [bool(named), selector is not None, policy is not None, everything].count(True) != 1:
        fail("give exactly one of NODE..., upgrade/NAME, -l, --policy NAME and --all", Exit.USAGE)
    if selector is not None and not selector.strip():
        fail("--selector is empty: for every drain, pass --all", Exit.USAGE)
    if namespace and policy is None:
        fail("-n goes only with --policy: nodes and --all are in no namespace", Exit.USAGE)


def _parse_end(text: str) -> float:
    from nodeevictor.model.units import parse_instant

    try:
        return parse_instant(text)
    except ValueError:
        raise ValueError(
            f"{text[:40]!r} is not a time with its zone, such as 2030-01-04T08:00+01:00"
        ) from None


def _checked_reason(text: str) -> str:
    # A byte that is not UTF-8 reaches argv as a surrogate, which JSON cannot carry.
    text = " ".join(text.encode(errors="replace").decode().split())
    if len(text) > _LONGEST_REASON:
        fail(f"--reason has {len(text)} characters, and may have {_LONGEST_REASON}", Exit.USAGE)
    return text
