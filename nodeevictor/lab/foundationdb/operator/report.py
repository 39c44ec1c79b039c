"""The FoundationDBCluster's status. As in the real one, false and zero values are left out."""

import msgspec

from nodeevictor.kube.client import Json
from nodeevictor.lab.foundationdb.operator.context import Pass
from nodeevictor.lab.foundationdb.operator.resource import CLASSES


def status_of(this: Pass, connection_string: str, *, is_configured: bool) -> Json:
    cluster, database = this.cluster, this.status.cluster
    moving = database.get("data", {}).get("moving_data", {})
    health = {
        "available": this.status.is_available,
        "healthy": this.status.is_healthy,
        "fullReplication": database.get("full_replication"),
        "dataMovementPriority": moving.get("highest_priority"),
    }
    uses_tls = cluster.setting("mainContainer.enableTls", False)
    return _present(
        {
            "configured": is_configured,
            "connectionString": connection_string,
            "databaseConfiguration": {
                "redundancy_mode": cluster.mode.name,
                "storage_engine": "ssd-2",
                "usable_regions": 1,
            },
            "desiredProcessGroups": sum(map(cluster.desired, CLASSES)),
            "reconciledProcessGroups": sum(
                not group.is_marked and not group.conditions for group in cluster.groups
            ),
            "generations": _generations(this),
            "health": _present(health),
            "imageTypes": [cluster.setting("imageType", "unified")],
            "processGroups": msgspec.json.decode(msgspec.json.encode(cluster.groups)),
            "requiredAddresses": {"tls" if uses_tls else "nonTLS": True},
            "runningVersion": cluster.spec["version"],
            "storageServersPerDisk": [cluster.servers_per_pod("storage")],
            "logServersPerDisk": [cluster.servers_per_pod("log")],
        }
    )


def _generations(this: Pass) -> Json:
    cluster = this.cluster
    work = {
        "needsShrink": any(group.is_marked and not group.is_excluded for group in cluster.groups),
        "hasUnhealthyProcess": any(g.conditions and not g.is_marked for g in cluster.groups),
        "missingDatabaseStatus": not this.status.is_available,
    }
    generations = {name: cluster.generation for name, is_open in work.items() if is_open}
    last = cluster.status.get("generations", {}).get("reconciled")
    generations["reconciled"] = last if generations else cluster.generation
    if any(group.is_marked and group.is_excluded for group in cluster.groups):
        generations["hasPendingRemoval"] = cluster.generation
    return _present(generations)


def _present(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value}
