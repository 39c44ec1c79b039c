"""Builds the observation from the sidecars' merged answers. Does no I/O."""

from collections.abc import Mapping, Sequence

from nodeevictor.drivers.common.contract import Members
from nodeevictor.drivers.common.copying import Copying
from nodeevictor.drivers.hook.constraint import HookConstraint, reported_problem, strategy_mismatch
from nodeevictor.drivers.hook.merged_state import MergedState
from nodeevictor.drivers.hook.moves import set_by_others
from nodeevictor.drivers.hook.procedure import HookProcedure
from nodeevictor.model.drain_state import Move, Strategy
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.observation import Health, MemberStatus, Observation, for_every_strategy

DATABASE = "/database"  # the key in `driver_state` for its ID, which is no pod's name


def evaluate(
    merged: MergedState,
    membership: Members,
    moves: Sequence[Move],
    *,
    allowed: frozenset[Strategy],
    prepared_at: Mapping[str, float],
    copying: Mapping[str, Copying],
    taken_at: float,
    bystanders: Mapping[str, MemberStatus] | None = None,
) -> Observation:
    """Return the observation for the merged answers. `bystanders` are pods that are no members."""
    pods = {name: expected.pod for name, expected in membership.by_id.items() if expected.pod}
    members = {
        name: MemberStatus(
            health=finding.health,
            pod_uid=pods[name].metadata.uid if name in pods else "",
            detail=finding.detail,
            leader=name == merged.leader,
            driver_data=merged.database,
            data_bytes=finding.data_bytes,
        )
        for name, finding in merged.members.items()
    }
    missing = max(0, membership.size - len(membership.by_id))
    down = missing + sum(each.health is Health.DOWN for each in members.values())
    needed = sum(each.health is not Health.DRAINED for each in members.values())
    members |= bystanders or {}
    taken_at -= merged.age
    constraint = HookConstraint(merged=merged, members=members, known=tuple(moves), allowed=allowed)
    procedure = HookProcedure(
        merged=merged, members=members, prepared_at=prepared_at, copying=copying, taken_at=taken_at
    )
    return Observation(
        taken_at=taken_at,
        constraints=(constraint,),
        procedures=for_every_strategy(procedure),
        members=members,
        # A Retired member still counts: a database of three must keep two copies.
        size=max(membership.size, needed + missing),
        blocker=_another_database(merged, membership, moves),
        unnamed_missing=missing,
        spare_faults=max(int(bool(merged.zones) and not down), merged.max_down - down),
        # Shown at rest too, so that nobody learns of it in the middle of an upgrade.
        degraded=strategy_mismatch(allowed, merged)
        or set_by_others(merged, moves)
        or reported_problem(merged),
    )


def _another_database(merged: MergedState, members: Members, moves: Sequence[Move]) -> Hold | None:
    """A member that comes back empty may found a database, while the others cannot speak up."""
    stray = next((move for move in moves if move.driver_data not in ("", merged.database)), None)
    before = stray.driver_data if stray else members.driver_state.get(DATABASE, merged.database)
    if before == merged.database or set(merged.responders).issuperset(members.by_id):
        return None
    was = f"{stray.member} left the database" if stray else "the database was"
    return Hold(
        Reason.UNHEALTHY,
        f"{was} {before}, and the members that are up belong to {merged.database}",
        "The drain goes on once the old database is back, or every member is Up in the new one",
    )
