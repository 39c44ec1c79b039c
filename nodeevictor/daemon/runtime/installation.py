"""The three objects that the replicas share, and the rights that they need on them."""

from nodeevictor.cluster.installation import LEASES, NAME
from nodeevictor.cluster.permissions import Permission, missing_permissions
from nodeevictor.daemon.settings import Settings
from nodeevictor.kube.client import Kube
from nodeevictor.kube.object_watch import ObjectWatch
from nodeevictor.kube.resources import SECRETS, WEBHOOKS
from nodeevictor.model import names

# Annotations of the webhook's registration: its last writer's epoch, and the daemon's namespace.
EPOCH = f"{names.GROUP}/epoch"
HOME = f"{names.GROUP}/namespace"
_READ = ("get", "list", "watch")


class Installation:
    """Watches on the Lease, the webhook's Secret and its registration.

    `supplied` watches the user's own certificate Secret, if the settings name one.
    """

    def __init__(self, kube: Kube, settings: Settings):
        namespace, period = settings.namespace, settings.watch_period
        self.lease = ObjectWatch(kube, LEASES, namespace, NAME, period)
        self.secret = ObjectWatch(kube, SECRETS, namespace, NAME, period)
        self.registration = ObjectWatch(kube, WEBHOOKS, "", NAME, period)
        supplied = settings.certificate_secret
        self.supplied = (
            ObjectWatch(kube, SECRETS, namespace, supplied, period) if supplied else None
        )
        self._kube = kube

    @property
    def objects(self) -> list[ObjectWatch]:
        """All of the watches."""
        return [
            each for each in (self.lease, self.secret, self.registration, self.supplied) if each
        ]

    async def missing_permissions(self, *also: str) -> str:
        """Return a sentence that lists the missing permissions, or an empty string.

        `also` are verbs to check beyond those that the daemon itself needs.
        """
        wanted = {
            self.lease: (*_READ, "create", "update", *also),
            self.secret: (*_READ, "create", "update", *also),
            self.registration: (*_READ, "create", "patch", *also),
            **({self.supplied: _READ} if self.supplied else {}),
        }
        missing = []
        for watch, verbs in wanted.items():
            permissions = [self._permission(verb, watch) for verb in verbs]
            if denied := [
                r.verb for r in await missing_permissions(self._kube, watch.namespace, permissions)
            ]:
                where = f" in namespace {watch.namespace}" if watch.namespace else ""
                what = f"{watch.resource.plural}/{watch.name}{where}"
                missing.append(f"{', '.join(denied)} on {what}")
        if not missing:
            return ""
        return f"these rights are missing: {'; '.join(missing)}. Apply this release's roles"

    def _permission(self, verb: str, watch: ObjectWatch) -> Permission:
        # A POST names no object. The registration is created by an apply, which does.
        by_name = verb != "create" or watch is self.registration
        group = watch.resource.api_version.rpartition("/")[0]
        return Permission(verb, watch.resource.plural, group, watch.name if by_name else "")


def stamped_epoch(registration: ObjectWatch) -> int:
    """Return the epoch of the leader that last wrote the registration, or 0."""
    text = registration.annotations.get(EPOCH, "")
    return int(text) if text.isdecimal() and len(text) < 11 else 0
