"""Puts the advice of a plan into words that name the commands to run."""

from msgspec import UNSET
from msgspec.structs import replace

from nodeevictor.model import names
from nodeevictor.upgrade.plan.result import Advice, Blocker, Result

GUARD_THE_DATA = (
    "Apply the policy that `nodeevictor init` prints, or annotate the pod or its claim with "
    f"{names.DISPOSABLE}=true if its data may be lost"
)
_WORDS = {Advice.CHECK_THE_GUARD: "Run nodeevictor doctor", Advice.GUARD_THE_DATA: GUARD_THE_DATA}


def with_advice(result: Result) -> Result:
    """Return the plan as it is printed, with each blocker's advice at the end of its message."""
    return replace(result, blockers=[_with_advice(blocker) for blocker in result.blockers])


def _with_advice(blocker: Blocker) -> Blocker:
    if blocker.advice is UNSET:
        return blocker
    return replace(blocker, message=f"{blocker.message} {_WORDS[blocker.advice]}.", advice=UNSET)
