"""The parts of `make bench`, and the result of running one."""

from typing import NamedTuple

from benchmarks.figures import Findings


class Part(NamedTuple):
    module: str  # has `async def measure(smoke) -> Findings`
    title: str
    needs_quiet: bool = False
    needs_operator: bool = False  # the real FoundationDB and its operator


PARTS = {
    "upgrade": Part("benchmarks.upgrade", "A whole upgrade of the FoundationDB model"),
    "copying": Part("benchmarks.copying", "An evacuation of the FoundationDB model"),
    "workload": Part("benchmarks.workload", "A workload beside a plain PDB"),
    "patroni": Part("benchmarks.patroni", "A whole upgrade of real Patroni"),
    "reaction": Part("benchmarks.reaction", "From safe to evicted"),
    "webhook": Part("benchmarks.webhook", "The webhook at 500 requests a second", True),
    "refusal": Part("benchmarks.refusal", "A held eviction through the API server", True),
    "scale": Part("benchmarks.scale.run", "A large cluster", True),
    "calls": Part("benchmarks.calls", "API calls for a repeated hold"),
    "evacuation": Part(
        "benchmarks.real_operator.evacuation",
        "An evacuation under FoundationDB's real operator",
        needs_operator=True,
    ),
    "maintenance": Part(
        "benchmarks.real_operator.maintenance",
        "Maintenance of three zones under FoundationDB's real operator",
        needs_operator=True,
    ),
}


class Result(NamedTuple):
    findings: Findings
    hardware: str
    seconds: float
