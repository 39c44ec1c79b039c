"""The operator's maintenance checker, which ends maintenance whoever began it."""

import enum

from nodeevictor.lab.foundationdb.operator.context import Pass

_STALE = 4 * 3600
_OTHER_ZONE_PATIENCE = 300


class _Entry(enum.Enum):
    DONE = enum.auto()
    BLOCKS = enum.auto()
    IGNORED = enum.auto()


async def check(this: Pass) -> None:
    options = this.cluster.setting("automationOptions.maintenanceModeOptions", {})
    is_wanted = options.get("resetMaintenanceMode") or options.get("UseMaintenanceModeChecker")
    if not is_wanted or not this.status.is_available:
        return
    prefix = this.cluster.maintenance_prefix
    if (entries := await this.admin.maintenance_list(prefix)) is None:
        return
    member_decisions = {group: _judge(this, group, began) for group, began in entries.items()}
    for group, verdict in member_decisions.items():
        if verdict is _Entry.DONE:
            await this.admin.clear(prefix + group.encode())
    zone = this.status.maintenance_zone
    is_over = zone and _Entry.BLOCKS not in member_decisions.values() and this.status.keeps_up
    if is_over and await this.admin.run("maintenance off"):
        this.note(f"ends the maintenance of {zone}")


def _judge(this: Pass, group: str, began: int) -> _Entry:
    age = this.clock.age(began)
    if age >= _STALE:
        return _Entry.DONE
    process = next((p for p in this.status.reporting[group] if p["class_type"] == "storage"), None)
    if not process:
        is_known = any(known.id == group for known in this.cluster.of_class("storage"))
        is_stray = group.startswith(this.cluster.prefix) and not is_known
        return _Entry.DONE if is_stray else _Entry.BLOCKS
    if this.status.taken_at - process["uptime_seconds"] > began:
        return _Entry.DONE
    is_in_zone = process["locality"]["zoneid"] == this.status.maintenance_zone
    return _Entry.BLOCKS if is_in_zone or age < _OTHER_ZONE_PATIENCE else _Entry.IGNORED
