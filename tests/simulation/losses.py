"""After a local disk is lost with its node, the next node must not be open to an autoscaler."""

from collections import Counter
from typing import TYPE_CHECKING

from nodeevictor.model import names
from tests.simulation.cluster import Disk
from tests.simulation.databases.base import Database
from tests.simulation.journal import ONE_ZONE

if TYPE_CHECKING:
    from tests.simulation.world import World

_REACTS_WITHIN = 4  # seconds in which nothing troubles the daemon
_RECOVERS_WITHIN = 7.0


class LossCheck:
    """Follows each disk that was destroyed unreleased, for as long as its member does not run."""

    def __init__(self, world: "World"):
        self._world = world
        self._known: dict[Disk, str] = {}  # on the daemon's record: by the UID of which policy
        self._exposed_for: Counter[str] = Counter()  # by database

    def tick(self) -> None:
        for database in self._world.databases.values():
            gap = self._gap(database) if self._awaits_rebuild(database) else ""
            self._exposed_for[database.name] = self._exposed_for[database.name] + 1 if gap else 0
            if self._exposed_for[database.name] > _REACTS_WITHIN:
                self._world.journal.fail(ONE_ZONE, f"{database.name} has lost a disk, and {gap}")

    def _awaits_rebuild(self, database: Database) -> bool:
        world, policy = self._world, database.policy or {"metadata": {}}
        state = policy.get("status", {}).get("state", {})
        is_guarded = not (state.get("observing") or "deletionTimestamp" in policy["metadata"])
        recorded = {each["node"] for each in state.get("disks", {}).values()}
        running = {pod.name for pod in database.pods() if pod.is_running}
        is_lost = False
        for disk in world.cluster.disks.values():
            if disk.namespace != database.name or disk.machine is None:
                continue
            if not is_guarded or disk.released_at is not None:
                self._known.pop(disk, None)
            elif disk.machine.exists:
                if disk.machine.name in recorded and disk.shards:
                    self._known[disk] = policy["metadata"]["uid"]
                else:
                    self._known.pop(disk, None)
            elif disk in self._known and self._known[disk] == policy["metadata"].get("uid"):
                if database.is_whole():
                    del self._known[disk]
                else:
                    is_lost |= disk.member not in running and disk.member in database.absentees()
        is_calm = world.loop.now > world.invariants.troubled_until + _RECOVERS_WITHIN
        return is_lost and is_calm and not world.drains_wait

    def _gap(self, database: Database) -> str:
        """Returns what would let an autoscaler take the next node."""
        world = self._world
        world.journal.reach("seconds of awaiting a rebuild")
        for pod in database.pods():
            machine = pod.machine
            if machine and machine.is_up and machine.marked_since is None and database.serves(pod):
                annotations = world.cluster.node(machine)["metadata"].get("annotations", {})
                if not annotations.keys() >= set(names.DO_NOT_DISRUPT):
                    return f"nothing keeps autoscalers off {machine.name}"
        conditions = (database.policy or {})["status"].get("conditions", ())
        if any(each["reason"] == "AtRest" for each in conditions):
            return "its PDB is not tight"
        return ""
