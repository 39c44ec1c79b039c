"""What one pass over one FoundationDBCluster works with."""

import datetime
from collections.abc import Callable
from dataclasses import dataclass

from nodeevictor.lab.foundationdb.clock import Clock
from nodeevictor.lab.foundationdb.operator.admin import Admin, Status
from nodeevictor.lab.foundationdb.operator.resource import Cluster, Group
from nodeevictor.lab.objects import Object, View


@dataclass(frozen=True, slots=True)
class Pass:
    cluster: Cluster
    status: Status
    view: View
    admin: Admin
    clock: Clock
    note: Callable[[str], None]

    def pod(self, group: Group) -> Object | None:
        return self.view.pods.get(self.cluster.pod_name(group), self.cluster.namespace)

    def claim(self, group: Group) -> Object | None:
        return self.view.claims.get(self.cluster.claim_name(group), self.cluster.namespace)

    def has_lasted(self, group: Group, condition: str, seconds: float) -> bool:
        since = group.since(condition)
        return since is not None and self.clock.age(since) >= seconds

    def timestamp(self) -> str:
        now = datetime.datetime.fromtimestamp(self.clock.now(), datetime.UTC)
        return now.strftime("%Y-%m-%dT%H:%M:%SZ")
