"""The flags of `nodeevictor upgrade`. Its work is imported when it runs."""

from typing import Annotated, Literal

import typer

from nodeevictor.cli import options
from nodeevictor.cli.completion import node_labels, upgrade_names


def upgrade(
    selector: Annotated[
        str | None,
        typer.Option(
            "--selector",
            "-l",
            metavar="SELECTOR",
            autocompletion=node_labels,
            help="The nodes to upgrade. With --eks-nodegroup, by default that group's.",
        ),
    ] = None,
    name: Annotated[
        str | None,
        typer.Option(
            "--name",
            metavar="NAME",
            autocompletion=upgrade_names,
            help="The NodeUpgrade's name. By default it is made from the labels.",
        ),
    ] = None,
    to: options.Destination = None,
    canary: Annotated[
        int | None,
        typer.Option(metavar="N", help="Upgrade this many nodes with members first."),
    ] = None,
    soak: Annotated[
        str | None,
        typer.Option(
            metavar="DURATION", help="Wait this long after the canary, by default 1 node."
        ),
    ] = None,
    approval: Annotated[
        bool, typer.Option("--approval", help="After the canary, wait for `nodeevictor approve`.")
    ] = False,
    max_nodes: Annotated[
        int | None,
        typer.Option(metavar="N", help="Empty at most this many nodes at once. By default 32."),
    ] = None,
    window: Annotated[
        list[str] | None,
        typer.Option(
            metavar="WHEN",
            help='Start moves only then, as in "Sat,Sun 01:00 5h Europe/Berlin". By default every '
            "day, and UTC. It may be repeated.",
        ),
    ] = None,
    eks_cluster: Annotated[
        str | None, typer.Option(metavar="NAME", help="The EKS cluster.")
    ] = None,
    eks_nodegroup: Annotated[
        str | None, typer.Option(metavar="NAME", help="The EKS managed node group to upgrade.")
    ] = None,
    eks_version: Annotated[
        str | None,
        typer.Option(
            metavar="VERSION", help="Its new version, as in 1.34. By default the cluster's."
        ),
    ] = None,
    eks_method: Annotated[
        Literal["Replace", "Update"] | None,
        typer.Option(
            metavar="Replace|Update",
            case_sensitive=False,
            help="Replace, the default, moves to a copy of the group and deletes the old one. "
            "Update runs the group's own update.",
        ),
    ] = None,
    karpenter: Annotated[
        bool, typer.Option("--karpenter", help="Delete each emptied node's NodeClaim.")
    ] = False,
    yes: options.Yes = False,
    output: Annotated[
        options.Format | None,
        typer.Option(
            "--output",
            "-o",
            metavar="json|yaml",
            case_sensitive=False,
            help="Only print the NodeUpgrade. This needs no cluster.",
        ),
    ] = None,
    daemon_namespace: options.DaemonNamespace = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Upgrade some nodes from start to end.

    Shows the plan, asks, makes a NodeUpgrade, and follows it. With neither EKS nor Karpenter, the
    nodes are only emptied and kept closed. The upgrade outlives the command. Run the command again,
    or with only --name, to follow the same upgrade. To cancel it, delete the NodeUpgrade.

    Exits 0 once it has succeeded; 1 if it is declined, halted or deleted, or is not of the nodes
    and platform that you asked for; and 3 if the daemon is not acting.
    """
    from nodeevictor.cli import screen, session
    from nodeevictor.cli.upgrading import procedure, request

    asked = request.Flags(
        selector=selector,
        name=name,
        to=to,
        canary=canary,
        soak=soak,
        approval=approval,
        max_nodes=max_nodes,
        windows=window or (),
        eks_cluster=eks_cluster,
        eks_nodegroup=eks_nodegroup,
        eks_version=eks_version,
        eks_method=eks_method,
        karpenter=karpenter,
    )
    if output:
        screen.emit(request.request_of(asked).manifest, output)
        return
    wanted = (
        request.checked_name(name) if name and asked.is_only_a_name else request.request_of(asked)
    )
    session.run(
        kubeconfig, context, lambda s: procedure.upgrade(s, daemon_namespace, wanted, yes=yes)
    )
