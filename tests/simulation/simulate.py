"""The entry point of `make simulate` and `make mutations`.

The simulation checks the answers of `nodeevictor plan`, which this module hands to it.
"""

from nodeevictor.cli.planning.assessment import make_plan
from nodeevictor.cli.planning.scenario import Scenario
from nodeevictor.cli.published import read_published
from nodeevictor.cli.session import Session, Target
from nodeevictor.kube.client import Kube
from tests.simulation.commands import app
from tests.simulation.prediction import PlanAnswer, PlanQuestion

# With no rate, `plan` cannot tell whether a node fits its deadline. These are the model's slowest.
_BYTES_PER_SECOND = 2**26
_RECOVERY_SECONDS = 10


async def ask_plan(kube: Kube, question: PlanQuestion) -> PlanAnswer:
    """Runs `nodeevictor plan` against the simulated API server."""
    session = Session(kube, Target())
    scenario = Scenario(
        nodes=question.nodes,
        evacuation=question.evacuation,
        together=question.together,
        drainer=question.drainer,
        reboots=question.reboots,
        surge=question.surge,
        speed=_BYTES_PER_SECOND,
        recovery=_RECOVERY_SECONDS,
    )
    result = await make_plan(session, await read_published(session, None), scenario)
    details = [*(blocker.message for blocker in result.blockers), *result.unknowns]
    return PlanAnswer(result.outcome.value, " ".join([f"{result.summary}.", *details]))


if __name__ == "__main__":
    app(prog_name="python -m tests.simulation.simulate", obj=ask_plan)
