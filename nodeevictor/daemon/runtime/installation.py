"""The three objects that the replicas share, and the rights that they need on them."""

from nodeevictor.cluster.installation import LEASES, NAME
from nodeevictor.cluster.permissions import Right, lacking
from nodeevictor.daemon.settings import Settings
from nodeevictor.kube.client import Kube
from nodeevictor.kube.object_watch import Single
from nodeevictor.kube.resources import SECRETS, WEBHOOKS

_READ = ("get", "list", "watch")


class Installation:
    def __init__(self, kube: Kube, settings: Settings):
        namespace, period = settings.namespace, settings.watch_period
        self.lease = Single(kube, LEASES, namespace, NAME, period)
        self.secret = Single(kube, SECRETS, namespace, NAME, period)
        self.registration = Single(kube, WEBHOOKS, "", NAME, period)
        supplied = settings.certificate_secret
        self.supplied = Single(kube, SECRETS, namespace, supplied, period) if supplied else None
        self._kube = kube

    @property
    def objects(self) -> list[Single]:
        return [
            each for each in (self.lease, self.secret, self.registration, self.supplied) if each
        ]

    async def missing_rights(self, *also: str) -> str:
        """A sentence that lists them all, or nothing. `also` are verbs beyond the daemon's own."""
        wanted = {
            self.lease: (*_READ, "create", "update", *also),
            self.secret: (*_READ, "create", "update", *also),
            self.registration: (*_READ, "create", "patch", *also),
            **({self.supplied: _READ} if self.supplied else {}),
        }
        missing = []
        for single, verbs in wanted.items():
            rights = [self._right(verb, single) for verb in verbs]
            if denied := [r.verb for r in await lacking(self._kube, single.namespace, rights)]:
                where = f" in namespace {single.namespace}" if single.namespace else ""
                what = f"{single.resource.plural}/{single.name}{where}"
                missing.append(f"{', '.join(denied)} on {what}")
        if not missing:
            return ""
        return f"these rights are missing: {'; '.join(missing)}. Apply this release's roles"

    def _right(self, verb: str, single: Single) -> Right:
        # A POST names no object. The registration is created by an apply, which does.
        by_name = verb != "create" or single is self.registration
        group = single.resource.api_version.rpartition("/")[0]
        return Right(verb, single.resource.plural, group, single.name if by_name else "")
