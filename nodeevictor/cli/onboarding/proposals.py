"""The policies that `init` prints."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import typer
import yaml

from nodeevictor.cli import screen
from nodeevictor.cli.fleet import PolicyView, daemon_namespace, read_policies
from nodeevictor.cli.onboarding.discovery import Found, discover
from nodeevictor.cli.onboarding.inventory import take_inventory
from nodeevictor.cli.options import Format
from nodeevictor.cli.session import Session
from nodeevictor.cli.text import counted, one_line
from nodeevictor.model import names

_WIDTH = 78
_REBUILD = (
    "nodeevictor cannot see this workload's data, so it holds every drain until you either "
    "assert that Ready means caught up, with the line below, or use a hook instead."
)
_SECRET = (
    "If the cluster has TLS or passwords, as both operators' do by default, put ca.crt, username "
    f"and password in a Secret labelled {names.CREDENTIALS}=true, and name it here."
)


@dataclass(frozen=True, slots=True)
class Proposal:
    found: Found
    manifest: dict[str, Any]

    def as_yaml(self) -> str:
        found = self.found
        disks = "disks that die with the node" if found.dies_with_node else "network volumes"
        heading = f"{found.title}: {counted(len(found.pods), 'pod')}"
        text = _comment(f"{heading}, on {disks}." if found.pods else f"{heading}.")
        text += yaml.safe_dump(self.manifest, sort_keys=False)
        if "opensearch" in found.spec:
            text += (
                _comment(_SECRET, "    ")
                + f"    # secret: {self.manifest['metadata']['name']}-nodeevictor\n"
            )
        if found.dies_with_node and not found.sees_data:
            text += _comment(_REBUILD, "  ") + "  # strategy: Rebuild\n"
        return text


async def show(session: Session, namespace: str | None, own: str | None, output: Format) -> None:
    """Only the policies go to stdout."""
    policies = await read_policies(session, namespace)
    found = discover(await take_inventory(session, namespace))
    proposals, skipped = propose(found, policies, await daemon_namespace(session, own, policies))
    if output == "json":
        items = [proposal.manifest for proposal in proposals]
        screen.emit({"apiVersion": "v1", "kind": "List", "items": items}, output)
    else:
        typer.echo("---\n".join(proposal.as_yaml() for proposal in proposals), nl=False)
    page = screen.Page(stderr=True)
    for line in skipped:
        page.line(f"{line}.")
    if not found:
        page.line(f"No database was found{f' in {namespace}' if namespace else ''}.")
    page.show()


def propose(
    databases: Sequence[Found], policies: Sequence[PolicyView], own_namespace: str
) -> tuple[list[Proposal], list[str]]:
    """Also why each of the others gets none. No name is reused: applying would replace a policy."""
    taken = {(policy.namespace, policy.name) for policy in policies}
    proposals, skipped = [], []
    for found in databases:
        who = f"{found.title} in {found.namespace}"
        if guard := found.guard(policies):
            skipped.append(f"{who} already has the DrainPolicy {guard.name}")
            continue
        if found.namespace == own_namespace:
            skipped.append(f"{who} cannot be guarded: that is the daemon's own namespace")
            continue
        # A Patroni cluster is named by a label, which allows more than an object's name does.
        name = stem = re.sub(r"[^a-z0-9]+", "-", found.name.lower())[:240].strip("-")
        serial = 1
        while (found.namespace, name) in taken:
            serial += 1
            name = f"{stem}-{serial}"
        taken.add((found.namespace, name))
        manifest = {
            "apiVersion": names.API_VERSION,
            "kind": "DrainPolicy",
            "metadata": {"name": name, "namespace": found.namespace},
            "spec": found.spec,
        }
        proposals.append(Proposal(found, manifest))
    return proposals, skipped


def _comment(text: str, indent: str = "") -> str:
    lines = textwrap.wrap(one_line(text), _WIDTH - len(indent))
    return "".join(f"{indent}# {line}\n" for line in lines)
