"""Builds `status.state`: all that another replica needs to go on with a policy's drain."""

from collections.abc import Mapping

from msgspec.structs import replace

from nodeevictor.daemon.policy.requests import EvictionRequests
from nodeevictor.daemon.policy.view import PolicyView
from nodeevictor.daemon.runtime.leadership import Leadership
from nodeevictor.model.state import State


def state_to_store(
    view: PolicyView,
    requests: EvictionRequests,
    leadership: Leadership,
    *,
    driver_state: Mapping[str, str] | None,
    budgets: tuple[str, ...],
    drain_active: bool,
    not_synced: bool,
) -> State:
    """Return the `State` to store for the policy, with its current moves, disks and requests.

    `driver_state` is None if the policy has no driver, and what the last driver stored is then
    kept. `drain_active` and `not_synced` are as they were for the plan.
    """
    before, has_driver = view.state, driver_state is not None
    # A plan that was made on incomplete caches cannot tell that a drain has ended.
    drain_active = drain_active or (not_synced and before.drain_active)
    nodes = {member.node or "" for member in view.members.values()}
    nodes |= {move.node for move in view.drain_state.moves}
    may_have_a_drain = drain_active or not_synced or view.not_synced
    return replace(
        before,
        drain_state=view.drain_state,
        drain_active=drain_active,
        target=dict(view.config.target) or before.target,
        pod_selector=view.pod_selector if has_driver else before.pod_selector,
        driver_state=before.driver_state if driver_state is None else dict(driver_state),
        disks=dict(view.disks),
        hosts={member: host for member, host in view.hosts.items() if member not in view.disks},
        losses=dict(view.losses),
        departed_pods=dict(view.departed_pods),
        budgets=budgets,
        last_request_at=requests.last_drainer_request,
        requesters=requests.requesters(nodes),
        forced_nodes=(),
        epoch=leadership.epoch,
        observing=view.is_observing or (leadership.stops_holding and not may_have_a_drain),
    )
