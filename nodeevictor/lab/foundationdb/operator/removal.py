"""Steps 3, 5, 6 and 7 of a removal: exclude, confirm, delete and include."""

from nodeevictor.lab.foundationdb.operator.context import Pass
from nodeevictor.lab.foundationdb.operator.resource import CLASSES, Group

CALM_TO_EXCLUDE = 120
_CALM_TO_INCLUDE = 600
_MISSING_PATIENCE = 300
_BETWEEN_REMOVALS = 60
# Real seconds at any speed, like the daemon's readings. No event wakes the real operator when a
# copy ends, and in the recordings it took at least 13 s.
_NOTICES_AFTER = 4


async def exclude(this: Pass) -> list[Group]:
    """Returns the groups that it has excluded."""
    if not this.status.is_stable(generations=10, age=CALM_TO_EXCLUDE):
        return []
    batch: list[Group] = []
    for process_class in CLASSES:
        leaving = [
            g for g in this.cluster.of_class(process_class) if g.is_marked and not g.is_excluded
        ]
        waiting = [group for group in leaving if group.locality not in this.status.exclusions]
        allowed = _allowance(this, process_class) - (len(leaving) - len(waiting))
        if waiting and allowed <= 0 and process_class != "storage":
            return []
        batch += waiting[: max(0, allowed)]
    if not batch or not await this.admin.run(f"exclude no_wait {_localities(batch)}"):
        return []
    this.note(f"excludes {_names(batch)}")
    return batch


def is_too_soon(this: Pass) -> bool:
    """Whether an exclusion is to be checked, and the last recovery is too recent for that."""
    is_due = any(group.is_marked and not group.is_excluded for group in this.cluster.groups)
    return is_due and not this.status.is_stable(generations=10, age=CALM_TO_EXCLUDE)


async def confirm(this: Pass, empty_since: dict[str, float]) -> None:
    """`empty_since` has, by group, when a pass first found it with nothing left to copy."""
    status, now = this.status, this.clock.now()
    if not (status.is_stable(generations=1, age=CALM_TO_EXCLUDE) and status.has_usable_roles):
        return
    for group in this.cluster.groups:
        if (
            group.is_marked
            and not group.is_excluded
            and group.locality in status.exclusions
            and not any(
                c["address"].partition(":")[0] in group.addresses for c in status.coordinators
            )
            and all(p["excluded"] and not p["roles"] for p in status.reporting[group.id])
            and now - empty_since.setdefault(group.id, now) >= _NOTICES_AFTER
            # A process that is absent from status may still hold a last copy.
            and await this.admin.run(f"exclude {_with_addresses([group])}")
        ):
            group.exclusion_timestamp = this.timestamp()


def due_for_deletion(this: Pass, last_deletion: float) -> list[Group]:
    """The excluded groups of one zone."""
    cluster = this.cluster
    pause = cluster.setting("automationOptions.waitBetweenRemovalsSeconds", _BETWEEN_REMOVALS)
    if (
        cluster.setting("automationOptions.removalMode", "Zone") == "None"
        or this.clock.age(last_deletion) < pause
        or not this.status.has_fault_tolerance(cluster.mode)
    ):
        return []
    due = [
        group
        for group in cluster.groups
        if group.is_marked
        and group.is_excluded
        and group.id not in cluster.setting("buggify.blockRemoval", ())
        and any(item and not item.is_terminating for item in (this.pod(group), this.claim(group)))
    ]
    return [group for group in due if group.fault_domain == due[0].fault_domain]


async def include(this: Pass) -> None:
    gone = [
        group
        for group in this.cluster.groups
        if group.is_marked and group.is_excluded and not this.pod(group) and not this.claim(group)
    ]
    if (
        gone
        and this.status.is_stable(generations=10, age=_CALM_TO_INCLUDE)
        and this.status.recovery["name"] in ("fully_recovered", "all_logs_recruited")
        and await this.admin.run(f"include {_with_addresses(gone)}")
    ):
        this.cluster.groups = [group for group in this.cluster.groups if group not in gone]
        this.note(f"forgets {_names(gone)}")


def _allowance(this: Pass, process_class: str) -> int:
    groups = [group for group in this.cluster.of_class(process_class) if not group.is_excluded]
    missing = [group for group in groups if group.since("MissingProcesses")]
    if not all(this.has_lasted(g, "MissingProcesses", _MISSING_PATIENCE) for g in missing):
        return 0
    reporting = len(groups) - len(missing)
    return reporting + this.cluster.mode.tolerance - this.cluster.desired(process_class)


def _localities(groups: list[Group]) -> str:
    return " ".join(group.locality for group in groups)


def _with_addresses(groups: list[Group]) -> str:
    """A log is checked by its address too, which then stays excluded as long as its locality."""
    addresses = (a for group in groups if group.process_class == "log" for a in group.addresses)
    return " ".join([_localities(groups), *addresses])


def _names(groups: list[Group]) -> str:
    return ", ".join(group.id for group in groups)
