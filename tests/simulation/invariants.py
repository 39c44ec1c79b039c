"""Holds each write and each lost disk against the model's truth. Promises 1 to 3."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from nodeevictor.kube.client import Json
from nodeevictor.model import names
from tests.simulation.api import Caller, Target
from tests.simulation.cluster import CLAIMS, Disk, Machine, Pod
from tests.simulation.databases.base import Database, Setting
from tests.simulation.journal import CLOSED, EVIDENCE, NOTHING_LEFT, ONE_ZONE
from tests.simulation.replica import NAMESPACE, REQUEST_LIFETIME, Replica

ROLLOUT = "system:serviceaccount:kube-system:statefulset-controller"
DELETING_DRAINER = "someone who drains with --disable-eviction"

FAULT_UNSEEN = "a fault struck within a reading's age of the release"
FAULT_AFTER = "a fault struck after the release"
FORCED = "the release was forced"
NO_ANCHOR = "the daemon had not run since the disk came into use, so it had no anchor yet"
OPEN_AT_REST = "a DELETE passed while the daemon was down and had seen no drain begin"
LABEL_LEFT = "under gate: Budget, the daemon stopped between its label and its eviction"
NOT_RUNNING = "under gate: Budget, the pod was gone or Pending when asked for"
_RECOVERS_WITHIN = 7.0  # the daemon, from its start or from a fault
_LAST_LOOK = 1.0
_GATE_KNOWS_WITHIN = 130.0  # it goes by readings from the time at rest


@dataclass(slots=True)
class _Ledger:
    """What the checks remember of one database. The times are those of sending."""

    evicted_at: float = -math.inf
    disrupted_at: float = -math.inf  # by the last eviction before the latest decision
    freed: set[tuple[str, str]] = field(default_factory=set)
    is_guard_off: bool = False  # its policy was deleted, or the daemon made observe-only
    away: dict[str, float] = field(default_factory=dict)  # when the daemon evicted each member


class Invariants:
    def __init__(
        self, setting: Setting, databases: Mapping[str, Database], timer_resolution: float
    ):
        self.troubled_until = 0.0  # the daemon's process, or its view of the API server
        self.paused_since: dict[str, float] = {}  # by node, policy's namespace, or "" for all
        self.ledgers = {name: _Ledger() for name in databases}
        self._cluster, self._journal = setting.cluster, setting.journal
        self._loop = setting.journal.loop
        self._databases = databases
        self._anchor_within = 0.1 + 2 * timer_resolution  # two of the daemon's short timers
        self._labelled_by: dict[str, Caller] = {}  # by the value of the label
        self._anchor_lost_at: dict[Machine | None, float] = {}
        self._anchor_ended_at: dict[Machine | None, float] = {}
        self.unjudged: set[str] = set()  # UIDs of pods whose DELETE the webhook did not answer
        self._forced_until: dict[Machine | None, float] = {}  # the end of its forced drain
        self._meant: set[Disk] = set()  # about to end by the daemon's own doing
        setting.api.on_write.append(self._written)
        setting.cluster.on_disk_end = self._disk_ends

    def trouble(self, seconds: float) -> None:
        self.troubled_until = max(self.troubled_until, self._loop.now + seconds)

    def told_gone(self, namespace: str, member: str) -> None:
        """The webhook's 404 renews its word on a disk that it had released."""
        for disk in self._cluster.disks.values():
            is_its = (disk.namespace, disk.member) == (namespace, member)
            if is_its and disk.released_at is not None and disk.bare_since is not None:
                disk.released_at = self._loop.now

    def forced(self, machine: Machine) -> None:
        self._forced_until[machine] = math.inf

    def unmarked(self, machine: Machine) -> None:
        """A force-release serves one drain, however long the annotation stays."""
        if machine in self._forced_until:
            self._forced_until[machine] = min(self._forced_until[machine], self._loop.now)

    def _was_forced(self, machine: Machine | None, database: Database, at: float) -> bool:
        """Whether a release at that time can rest on a look at the node in its forced drain."""
        return at - database.reading_age - _LAST_LOOK <= self._forced_until.get(machine, -math.inf)

    def follows_advice(self, database: Database, claim: str) -> None:
        """A claim that a hold says to delete is checked as if the daemon had deleted it."""
        disk = self._cluster.disks.get((database.name, claim))
        if disk and disk.released_at is not None:
            self._meant.add(disk)
        elif disk and disk.shards:
            self._journal.fail(CLOSED, f"a hold said to delete {claim}, which was never released")

    def drained(self, machine: Machine, *, listed_at: float, destroys: bool) -> None:
        """A drainer that kept to the rules has found the machine empty."""
        for disk in machine.disks:
            database = self._databases[disk.namespace]
            if not disk.exists or database.copies_without(disk) is None:
                continue
            what = f"{machine.name} was given up with the disk of {disk.member}"
            if disk.released_at is not None:
                if destroys:
                    disk.is_given_up = disk.released_at >= (machine.doomed_since or math.inf)
                    self._check_copies(database, disk, what)
                continue
            database.hurt(disk.member)
            if excuse := self._why_unheld(database, disk, listed_at):
                self._journal.excuse(excuse, what)
            else:
                self._journal.fail(CLOSED, f"{what}, which was never released")

    def _why_unheld(self, database: Database, disk: Disk, listed_at: float) -> str:
        if self._was_forced(disk.machine, database, listed_at):
            return FORCED
        if not database.uses_webhook:
            was_asked_for = disk.bare_since is None or disk.bare_since > listed_at
            if was_asked_for or self._anchor_lost_at.get(disk.machine, -math.inf) >= listed_at:
                return NOT_RUNNING
        if disk.bare_since is None:
            return ""
        had_anchor = self._anchor_ended_at.get(disk.machine, -math.inf) > disk.needed_since
        had_time = listed_at > max(
            disk.needed_since + self._anchor_within, self.troubled_until + _RECOVERS_WITHIN
        )
        return "" if had_anchor or had_time else NO_ANCHOR

    def _written(self, caller: Caller, target: Target, old: Json | None, new: Json | None) -> None:
        database = self._databases.get(target.namespace)
        replica = caller.daemon if isinstance(caller.daemon, Replica) else None
        if replica and target.kind == "nodes" and old and new:
            self._check_node(old, new)
        if (target.kind, target.namespace) == ("pods", NAMESPACE) and old and new is None:
            self._anchor_goes(self._cluster.pods[NAMESPACE, target.name], is_ours=bool(replica))
        if database is None:
            return
        if target.kind == "pods" and old and new is None:
            pod = self._cluster.pods[database.name, target.name]
            if caller.user in (ROLLOUT, DELETING_DRAINER):
                self._check_deletion(caller, database, pod)
            if target.subresource == "eviction" and replica is None:
                caller = self._stands_in_for(caller, database, pod, old)
            self._pod_goes(caller, database, pod)
        elif replica and target.kind == "pods" and old and new:
            if label := new["metadata"].get("labels", {}).get(names.RELEASED):
                self._labelled_by.setdefault(label, caller)
        elif replica and target.kind == CLAIMS and new is None:
            self._claim_goes(caller, replica, database, target.name)
        elif replica and (target.kind, target.subresource) == ("drainpolicies", "status") and new:
            self._decided(database, new["status"]["state"])

    def _stands_in_for(self, drainer: Caller, database: Database, pod: Pod, body: Json) -> Caller:
        """Under gate: Budget the daemon's label opens the only lock, so its eviction is begun."""
        label = body["metadata"].get("labels", {}).get(names.RELEASED)
        if database.uses_webhook or not label:
            self._check_held(drainer, database, pod)
            return drainer
        daemon = self._labelled_by[label]
        if self._loop.now - daemon.sent_at > database.reading_age:
            self._journal.excuse(LABEL_LEFT, f"{drainer.user} evicts {pod.name}")
        return daemon

    def _pod_goes(self, caller: Caller, database: Database, pod: Pod) -> None:
        replica = caller.daemon if isinstance(caller.daemon, Replica) else None
        if pod.machine is None:
            return
        if replica is None:
            self._journal.note(f"{caller.user} removes {pod.name} from {pod.machine.name}")
            database.hurt(pod.name)
            return
        where = f"{pod.name} from {pod.machine.name} in zone {database.zone_of(pod)}"
        self._journal.note(f"{replica.name} evicts {where}")
        self._journal.reach("an eviction by the daemon")
        self._check_wanted(caller, database, pod.machine)
        if self._was_forced(pod.machine, database, caller.sent_at):
            database.hurt(pod.name)
            self._journal.excuse(FORCED, pod.name)
        else:
            self._check_evidence(caller, replica, database, f"{pod.name} was evicted")
            self._check_maintenance(caller, database, pod, pod.machine)
            if database.serves(pod):
                self._check_zones(caller, database, pod)
                self.ledgers[database.name].away[pod.name] = self._loop.now
        ledger = self.ledgers[database.name]
        ledger.evicted_at = max(ledger.evicted_at, caller.sent_at)
        if pod.disk:
            pod.disk.released_at = caller.sent_at
            if pod.disk.dies_with_pod:
                self._meant.add(pod.disk)

    def _anchor_goes(self, pod: Pod, *, is_ours: bool) -> None:
        """What becomes of the disks is judged with the node."""
        self._anchor_ended_at[pod.machine] = self._loop.now
        if not (is_ours or pod.is_running):
            self._anchor_lost_at[pod.machine] = self._loop.now

    def _is_unguarded(self, database: Database, machine: Machine) -> bool:
        """Whether its user has taken the guard off, which must not end a drain under way."""
        return self.ledgers[database.name].is_guard_off and machine.marked_since is None

    def _check_held(self, caller: Caller, database: Database, pod: Pod) -> None:
        if pod.machine is None or self._is_unguarded(database, pod.machine):
            return
        if database.uses_webhook or pod.is_running:  # no PDB holds a pod that has not started
            self._journal.fail(CLOSED, f"{caller.user} was allowed to evict {pod.name}")

    def _check_deletion(self, caller: Caller, database: Database, pod: Pod) -> None:
        """A sound member's DELETE passes neither on a drained node, nor with a zone down."""
        machine, now, ledger = pod.machine, self._loop.now, self.ledgers[database.name]
        if machine is None or not database.uses_webhook or self._is_unguarded(database, machine):
            return
        what = f"{caller.user} was allowed to delete {pod.name}"
        is_drained = machine.marked_since is not None and machine.evacuated_until < now
        if self._was_forced(machine, database, now):
            self._journal.excuse(FORCED, what)
            return
        if is_drained and pod.uid in self.unjudged:
            self._journal.excuse(OPEN_AT_REST, what)
            return
        absentees = database.absentees()
        is_calm = (
            database.last_hurt(pod.name) < now - _GATE_KNOWS_WITHIN
            and database.last_hurt() < now - database.reading_age - _LAST_LOOK
        )
        if pod.name in (*absentees, *ledger.away) or not (is_calm and database.serves(pod)):
            return  # it may rightly count as down
        if is_drained and (machine.marked_since or 0) <= caller.sent_at:
            self._journal.fail(CLOSED, f"{what} from {machine.name}, which is being drained")
        for member, zones in absentees.items():
            is_ours = ledger.away.get(member, math.inf) < caller.sent_at
            if is_ours and database.zone_of(pod) not in zones:
                self._journal.fail(ONE_ZONE, f"{what} while {member} was away for a drain")

    def _check_wanted(self, caller: Caller, database: Database, machine: Machine) -> None:
        """The daemon looks at the signals after its reading, and so within that reading's age."""
        long_ago = caller.sent_at - database.reading_age - _LAST_LOOK
        for key in ("", database.name, machine.name):
            if self.paused_since.get(key, math.inf) < long_ago:
                self._journal.fail(CLOSED, f"a pod left {machine.name} during a pause")
        if machine.is_noticed and database.plan.policy.get("startOnNotice"):
            return
        if machine.wanted_at < long_ago - REQUEST_LIFETIME and machine.marked_since is None:
            policy = database.policy or {}
            if not policy.get("status", {}).get("state", {}).get("progress", {}).get("closed"):
                self._journal.fail(CLOSED, f"a pod left {machine.name}, which nobody wanted")

    def _check_evidence(
        self, caller: Caller, replica: Replica, database: Database, what: str
    ) -> None:
        read_at = replica.read_at.get(database.name, -math.inf)
        if caller.sent_at - read_at > database.reading_age + 0.01:
            self._journal.fail(EVIDENCE, f"{what} {caller.sent_at - read_at:.0f} s after a reading")
        elif read_at < self.ledgers[database.name].disrupted_at:
            self._journal.fail(EVIDENCE, f"{what} with no reading since the last eviction")

    def _check_maintenance(
        self, caller: Caller, database: Database, pod: Pod, machine: Machine
    ) -> None:
        doomed_for = caller.sent_at - (machine.doomed_since or math.inf)
        is_local = pod.disk and pod.disk.machine
        if is_local and doomed_for > database.reading_age and database.is_in_maintenance(pod):
            self._journal.fail(EVIDENCE, f"{pod.name} left by Maintenance, and will not return")

    def _check_zones(self, caller: Caller, database: Database, pod: Pod) -> None:
        zone, unseen_after = database.zone_of(pod), caller.sent_at - database.reading_age
        for member, zones in database.absentees().items():
            if zone not in zones:
                what = (
                    f"{pod.name} left zone {zone} while {member} of {sorted(zones)} was not sound"
                )
                self._judge(ONE_ZONE, what, database.last_hurt(member) >= unseen_after)
        if database.plan.size == 1:
            return  # it can only be restarted, and what becomes of its disk is judged by itself
        shortage = database.shortage_without(pod) or ("it leads" if database.leads(pod) else "")
        if shortage:
            what = f"{pod.name} was evicted, though {shortage}"
            self._judge(EVIDENCE, what, database.last_hurt() >= unseen_after)

    def _judge(self, promise: str, what: str, is_excused: bool) -> None:
        if is_excused:
            self._journal.excuse(FAULT_UNSEEN, what)
        else:
            self._journal.fail(promise, what)

    def _claim_goes(self, caller: Caller, replica: Replica, database: Database, name: str) -> None:
        self._journal.note(f"{replica.name} deletes the claim {name}")
        disk = self._cluster.disks.get((database.name, name))
        rebuilds = database.plan.policy.get("strategy") == "Rebuild"  # even where a node reboots
        is_released = disk and (disk.released_at is not None or (rebuilds and disk.was_released))
        is_stranded = disk is not None and not disk.exists and is_released
        may_delete = database.plan.delete_claims
        is_empty = disk is not None and not disk.shards and database.plan.excludes
        if not (is_stranded or is_empty if may_delete is None else may_delete):
            self._journal.fail(NOTHING_LEFT, f"the claim {name} was deleted with no leave")
        self._check_evidence(caller, replica, database, f"the claim {name} was deleted")
        if disk is None or not disk.exists:
            return
        self._journal.reach("a claim deleted on an evacuated node")
        if disk.machine is None or (disk.released_at is None and disk.shards):
            self._journal.fail(CLOSED, f"the claim {name} was deleted, and never released")
        elif disk.machine.evacuated_until < caller.sent_at - database.reading_age:
            self._journal.fail(CLOSED, f"the claim {name} was deleted on a node that stays")
        disk.released_at = caller.sent_at
        self._meant.add(disk)

    def _disk_ends(self, disk: Disk) -> None:
        database = self._databases[disk.namespace]
        if disk in self._meant:
            self._check_copies(database, disk, f"the disk of {disk.member} was wiped")
        else:
            database.hurt(disk.member)

    def _check_copies(self, database: Database, disk: Disk, what: str) -> None:
        left = database.copies_without(disk)
        if left is None or left >= database.floor:
            return
        assert disk.released_at is not None
        what = f"{what}, which left {left} copies where {database.floor} must remain"
        if self._was_forced(disk.machine, database, disk.released_at):
            self._journal.excuse(FORCED, what)
        elif database.last_hurt() >= disk.released_at:
            self._journal.excuse(FAULT_AFTER, what)
        else:
            is_unseen = database.last_hurt() >= disk.released_at - database.reading_age
            self._judge(EVIDENCE, what, is_unseen)

    def _decided(self, database: Database, state: Json) -> None:
        """A disk with no pod is released by a note in the status, and in no other way."""
        ledger, entries = self.ledgers[database.name], state.get("progress", {}).get("freed", ())
        ledger.disrupted_at = ledger.evicted_at
        moves = state.get("progress", {}).get("moves", ())
        copying = (m for m in moves if m.get("keepsServing") and m.get("setup") == "Done")
        if len({move["zone"] for move in copying}) > 1:
            self._journal.reach("exclusions in several zones at once")
        freed = {(database.member_name(each["member"]), each["nodeUid"]) for each in entries}
        for member, _ in sorted(freed - ledger.freed):
            self._journal.note(f"the disk of {member} is freed")
            for disk in self._cluster.disks.values():
                if (disk.namespace, disk.member) == (database.name, member):
                    if disk.released_at is None:
                        self._journal.reach("a disk freed with no eviction")
                    disk.released_at = self._loop.now
        ledger.freed = freed

    def _check_node(self, old: Json, new: Json) -> None:
        def theirs(node: Json) -> list[Json]:
            return [t for t in node["spec"].get("taints", ()) if t["key"] != names.EMPTYING_TAINT]

        name = old["metadata"]["name"]
        if theirs(old) != theirs(new):
            self._journal.fail(NOTHING_LEFT, f"someone else's taint on {name} was changed")
        if old["spec"] != new["spec"]:
            is_set = len(new["spec"]["taints"]) > len(theirs(new))
            self._journal.note(f"the daemon {'taints' if is_set else 'reopens'} {name}")
