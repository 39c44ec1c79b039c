"""Chooses coordinators: at the start, after an exclusion (step 4), and when one is missing."""

from collections import Counter
from collections.abc import Iterable, Set

from nodeevictor.lab.foundationdb.operator.context import Pass
from nodeevictor.lab.foundationdb.operator.removal import CALM_TO_EXCLUDE
from nodeevictor.lab.foundationdb.redundancy import Redundancy
from nodeevictor.lab.foundationdb.servers import Server

_MOST_IN_A_HALL = 3
_CALM_TO_DROP_A_LIVE_ONE = 300


def choose(
    servers: Iterable[Server], mode: Redundancy, *, is_first: bool = True
) -> list[str] | None:
    """One in a zone, or None if there are too few zones.

    The first are logs, so that tests know them. Later ones are storage servers as often as not.
    """

    def rank(server: Server) -> tuple[bool, str, str]:
        number = server.group.rpartition("-")[2]
        return is_first and server.process_class != "log", number, server.address

    chosen: dict[str, str] = {}
    in_hall: Counter[str] = Counter()
    for server in sorted(servers, key=rank):
        hall = server.locality[mode.apart_by]
        has_room = server.zone not in chosen and in_hall[hall] < _MOST_IN_A_HALL
        if has_room and server.process_class != "stateless":
            chosen[server.zone] = server.address
            in_hall[hall] += 1
    addresses = list(chosen.values())[: mode.coordinators]
    return addresses if len(addresses) == mode.coordinators else None


async def change_if_unfit(this: Pass, just_excluded: Set[str]) -> bool:
    status = this.status
    if not status.is_stable(generations=10, age=CALM_TO_EXCLUDE):
        return False
    fit = {
        process["address"]: Server(process["address"], process["class_type"], process["locality"])
        for group, processes in status.reporting.items()
        for process in processes
        if not process["excluded"] and group not in just_excluded
    }
    current = [c["address"] for c in status.coordinators if c["reachable"]]
    if len({fit[a].zone for a in current if a in fit}) == this.cluster.mode.coordinators:
        return False
    are_all_live = len(current) == len(status.coordinators)
    if are_all_live and not just_excluded and status.recovery_age < _CALM_TO_DROP_A_LIVE_ONE:
        return False
    marked = {group.id for group in this.cluster.groups if group.is_marked}
    candidates = [
        server
        for server in fit.values()
        if server.group not in marked and server.zone != status.maintenance_zone
    ]
    chosen = choose(candidates, this.cluster.mode, is_first=False)
    if not chosen or not await this.admin.run(f"coordinators {' '.join(chosen)}"):
        return False
    this.note("changes the coordinators")
    return True
