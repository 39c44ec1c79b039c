"""The flags of the commands for a drain in progress. Their work is imported when they run."""

from typing import Annotated

import typer

from nodeevictor.cli import options
from nodeevictor.cli.completion import node_names, nodes_and_policies, policy_names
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
    nodes: options.Nodes = None,
    policy: Policy = None,
    everything: Everything = False,
    reason: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Why. `status` shows it.")
    ] = None,
    namespace: PolicyNamespace = None,
    daemon_namespace: options.DaemonNamespace = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Keep holding, and start nothing new.

    Annotates the nodes, the policy, or with --all the daemon's namespace. Exclusions that were
    already requested go on, and so does the platform's deadline.

    Exits 0 once it is paused, also if it was already.
    """
    _check_choice(nodes, policy, everything, namespace)
    reason = None if reason is None else _checked_reason(reason)
    from nodeevictor.cli import session
    from nodeevictor.cli.on_call import pausing

    choice = pausing.Choice(nodes or (), policy, namespace, daemon_namespace)
    session.run(kubeconfig, context, lambda s: pausing.pause(s, choice, reason))


def resume(
    nodes: options.Nodes = None,
    policy: Policy = None,
    everything: Annotated[bool, typer.Option("--all", help="End a `pause --all`.")] = False,
    namespace: PolicyNamespace = None,
    daemon_namespace: options.DaemonNamespace = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """End a pause.

    It ends only the pause that you name, since another may be someone else's, and lists those
    that remain.

    Exits 0 once that pause is gone, also if there was none.
    """
    _check_choice(nodes, policy, everything, namespace)
    from nodeevictor.cli import session
    from nodeevictor.cli.on_call import pausing

    choice = pausing.Choice(nodes or (), policy, namespace, daemon_namespace)
    session.run(kubeconfig, context, lambda s: pausing.resume(s, choice))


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
    nodes: list[str] | None, policy: str | None, everything: bool, namespace: str | None
) -> None:
    if [bool(nodes), policy is not None, everything].count(True) != 1:
        fail("give exactly one of NODE..., --policy NAME and --all", Exit.USAGE)
    if namespace and policy is None:
        fail("-n goes only with --policy: nodes and --all are in no namespace", Exit.USAGE)


def _checked_reason(text: str) -> str:
    # A byte that is not UTF-8 reaches argv as a surrogate, which JSON cannot carry.
    text = " ".join(text.encode(errors="replace").decode().split())
    if len(text) > _LONGEST_REASON:
        fail(f"--reason has {len(text)} characters, and may have {_LONGEST_REASON}", Exit.USAGE)
    return text
