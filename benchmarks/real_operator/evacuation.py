"""An evacuation of six nodes with local disks, each of which is a zone."""

from benchmarks.figures import Figure, Findings
from benchmarks.real_operator.last_release import COMMIT
from benchmarks.real_operator.setting import NAMESPACE, PATIENCE, Site, at_rest
from benchmarks.stage import ZONES
from nodeevictor.kube.resources import NODES
from nodeevictor.lab.foundationdb import FaultDomain, Layout
from nodeevictor.lab.node_group import NodeGroup
from nodeevictor.model import names

_PHASES = {
    "the operator marks": "the last group is marked",
    "the operator excludes": "the last group is excluded",
    "the operator finds": "the operator finds the last group empty",
}


async def measure(smoke: bool = False) -> Findings:
    nodes = 3 if smoke else 6
    before, _ = await evacuate(nodes, is_last_release=True)
    now, site = await evacuate(nodes, is_last_release=False)
    figures = [
        Figure(f"Faster than {COMMIT}", "x", [before / now], at_least=3),
        Figure(f"With {COMMIT}", "s", [before]),
        Figure("With this code", "s", [now]),
    ]
    for words, phase in _PHASES.items():
        if times := site.times_of(words):
            figures.append(Figure(f"With this code, until {phase}", "s", [times[-1]]))
    return Findings(figures)


async def evacuate(nodes: int, *, is_last_release: bool) -> tuple[float, Site]:
    """The seconds from the annotations until no pod of the database is on an old node."""
    layout = Layout(storage=nodes, logs=3, stateless=1, fault_domain=FaultDomain.NODE)
    zones = [ZONES[number % len(ZONES)] for number in range(nodes)]
    async with at_rest("evacuation", layout, zones, is_last_release=is_last_release) as site:
        lab, old = site.lab, set(site.nodes.nodes)
        await NodeGroup(lab, "new", zones).create()
        began = site.elapsed
        for node in sorted(old):
            mark = {"metadata": {"annotations": {names.EVACUATE: "true"}}}
            await lab.kube.patch(NODES.path(name=node), mark)

        def is_over() -> bool:
            pods = lab.view.addressed_pods(NAMESPACE, site.database.labels).values()
            for node in sorted(old - {pod.node_name for pod in pods}):
                site.note(f"{node} is empty")
                old.remove(node)
            return not old

        await lab.until(is_over, "the old nodes are empty", PATIENCE)
        return site.elapsed - began, site
