"""Judges a workload from its pods. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from nodeevictor.drivers.protocol import Roster, why_not_running
from nodeevictor.kube.objects import Pod
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.progress import Move
from nodeevictor.model.reading import Health, Reading, Standing


def judge_stateful_set(roster: Roster, taken_at: float) -> Reading:
    members = {name: _standing(seat.pod) for name, seat in roster.seats.items()}
    return Reading(taken_at=taken_at, members=members, size=roster.size)


@dataclass(frozen=True, kw_only=True)
class DeploymentReading(Reading):
    """A Deployment's pods have no lasting names, so a replacement is told by its age.

    A move's `identity` is the creation time of the newest pod when it began.
    """

    short_by: int = 0
    unready: dict[str, str] = field(default_factory=dict)  # pod: creation time

    def unrecovered(self, move: Move) -> Hold | None:
        if move.member in self.members and self.members[move.member].pod_uid == move.pod_uid:
            return Hold(Reason.RECOVERING, f"{move.member} has not stopped yet")
        if move.zone is None:
            return None
        if self.short_by:
            return Hold(Reason.RECOVERING, f"{move.member} has no replacement yet")
        for name, created in self.unready.items():
            if created >= move.identity:
                return Hold(Reason.RECOVERING, f"{name} {self.members[name].detail}")
        return None


def judge_deployment(roster: Roster, moves: Sequence[Move], taken_at: float) -> Reading:
    pods = [seat.pod for seat in roster.seats.values() if seat.pod]
    newest = max((pod.metadata.creation_timestamp for pod in pods), default="")
    members = {}
    for pod in pods:
        # A finished pod is never started again; it lingers until someone removes it.
        health = {"health": Health.RETIRED} if pod.is_finished else {}
        members[pod.metadata.name] = replace(_standing(pod), identity=newest, **health)

    live = [pod for pod in pods if not pod.is_finished and not pod.is_terminating]
    live_uids = {pod.metadata.uid for pod in live}
    unready = {
        pod.metadata.name: pod.metadata.creation_timestamp
        for pod in live
        if members[pod.metadata.name].health is Health.DOWN
    }
    short_by = max(0, roster.size - sum(pod.metadata.controller is not None for pod in live))

    # Each pod that we took down explains one absence, which is already counted as that move.
    unexplained = short_by
    for move in moves:
        if move.zone is None or move.pod_uid in live_uids:
            continue
        stand_in = next(
            (
                name
                for name, created in unready.items()
                if created > move.identity and members[name].health is Health.DOWN
            ),
            None,
        )
        if stand_in:
            members[stand_in] = replace(members[stand_in], health=Health.REPLACING)
        elif unexplained:
            unexplained -= 1

    return DeploymentReading(
        taken_at=taken_at,
        members=members,
        size=roster.size,
        unnamed_missing=unexplained,
        short_by=short_by,
        unready=unready,
    )


def _standing(pod: Pod | None) -> Standing:
    detail = why_not_running(pod) or ("" if pod and pod.is_ready else "is not Ready")
    return Standing(
        health=Health.DOWN if detail else Health.UP,
        pod_uid=pod.metadata.uid if pod else "",
        detail=detail,
    )
