"""The callers whose DELETEs pass the webhook even during a drain."""

import re
from dataclasses import dataclass

from nodeevictor.daemon.settings import Settings
from nodeevictor.drivers.registry import DRIVERS

_CONTROLLER = "system:serviceaccount:kube-system:"
# A StatefulSet's controller. It is the second on a cluster whose controllers share one account.
ROLLOUT_USERS = (f"{_CONTROLLER}statefulset-controller", "system:kube-controller-manager")
_BUILT_IN = (
    # Whatever these delete is going anyway, and a refusal would only leave it stuck.
    f"{_CONTROLLER}pod-garbage-collector",
    f"{_CONTROLLER}generic-garbage-collector",
    f"{_CONTROLLER}namespace-controller",
    "system:node:*",
    # Taint eviction, which does not try again, and the cloud's removal of a Node with no machine.
    f"{_CONTROLLER}node-controller",
    "system:cloud-controller-manager",
    f"{_CONTROLLER}machine-controller-manager",
    # A Deployment with the strategy Recreate makes no pod until all the old ones have gone.
    f"{_CONTROLLER}replicaset-controller",
)


@dataclass(frozen=True, slots=True)
class Deleters:
    """The user names that may always delete.

    They are one regular expression, which the API server applies too while the daemon is down.
    """

    pattern: str

    @classmethod
    def of(cls, settings: Settings) -> "Deleters":
        """Return Kubernetes' own callers, the databases' operators, and those of the settings."""
        operators = (user for info in DRIVERS.values() for user in info.operator_users)
        wildcards = (*_BUILT_IN, *operators, *settings.allowed_deleters)
        daemon = f"system:serviceaccount:{settings.namespace}:nodeevictor"
        choices = (
            *(re.escape(each).replace(r"\*", ".*").replace(r"\?", ".") for each in wildcards),
            *map(re.escape, (daemon, *settings.allowed_evictors)),
        )
        return cls(f"^({'|'.join(choices)})$")

    def pass_as(self, username: str) -> bool:
        """Whether a DELETE by this user passes."""
        return re.fullmatch(self.pattern, username) is not None
