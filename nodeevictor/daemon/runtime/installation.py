"""The three objects that the replicas share, and the rights that they need on them."""

from nodeevictor.cluster.installation import LEASES, NAME
from nodeevictor.cluster.permissions import Permission, missing_permissions
from nodeevictor.daemon.settings import Settings
from nodeevictor.kube.client import Kube
from nodeevictor.kube.object_watch import ObjectWatch
from nodeevictor.kube.resources import SECRETS, WEBHOOKS

_READ = ("get", "list", "watch")


class Installation:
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
        return [
            each for each in (self.lease, self.secret, self.registration, self.supplied) if each
        ]

    async def missing_permissions(self, *also: str) -> str:
        """A sentence that lists them all, or nothing. `also` are verbs beyond the daemon's own."""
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
