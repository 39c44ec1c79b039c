"""When to wake the operator during an exclusion. Does no I/O.

The operator takes no step of an exclusion for 120 s after a recovery. It reports that wait as an
error, and so backs off for up to 1,000 s. Any change of an annotation on its FoundationDBCluster
makes it look again at once.
"""

from nodeevictor.drivers.foundationdb.copying import Step
from nodeevictor.drivers.foundationdb.history import ProcessGroupHistory

_OPERATORS_WAIT = 120
_AGAIN_AFTER = 60  # our write makes a status update that is under way fail, so it must be rare


def due(history: ProcessGroupHistory) -> str:
    """Return the value that the annotation should have now, or "" if waking would not help.

    The value changes when the operator's wait ends, when the last group is empty, and once a
    minute while the next step is the operator's.
    """
    if (history.recovery.seconds_since_last_recovered or 0) < _OPERATORS_WAIT:
        return ""
    removals = [
        record.removal
        for record in history.records.values()
        if record.removal and record.was_marked and not record.is_drained
    ]
    if not removals:
        return ""
    idle = [
        history.usable_at - each.copying.advanced_at
        for each in removals
        if each.step is not Step.EXCLUDED
    ]
    state = "empty" if all(each.step is Step.EMPTY for each in removals) else "excluding"
    minutes = int(max(idle, default=0) // _AGAIN_AFTER)
    return f"generation {history.generation}, {state}, minute {minutes}"
