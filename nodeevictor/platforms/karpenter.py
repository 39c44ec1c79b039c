"""Karpenter as a NodeUpgrade's platform: placeholder pods add nodes, and it removes the old."""

import contextlib
from collections.abc import Iterator, Sequence

from nodeevictor.kube.errors import ConflictError, KubeError, NotFoundError
from nodeevictor.kube.objects import Compact, Named, Node
from nodeevictor.kube.resources import NODE_CLAIMS, NODE_POOLS, NODES, OWN_ACCESS_REVIEWS
from nodeevictor.model import names
from nodeevictor.model.units import format_names
from nodeevictor.platforms.contract import Platform, PlatformError

_NO_RIGHT = "nodeevictor may not delete NodeClaims: set the chart's karpenter.deleteNodeClaims"


class _ClaimStatus(Compact, frozen=True):
    node_name: str = ""


class _Claim(Named, frozen=True):
    status: _ClaimStatus = _ClaimStatus()


class _PoolSpec(Compact, frozen=True):
    replicas: int | None = None  # only a static pool has it


class _Pool(Named, frozen=True):
    spec: _PoolSpec = _PoolSpec()


class KarpenterPlatform(Platform):
    """Deletes each emptied node's NodeClaim, after which Karpenter drains and ends the node."""

    async def blockers(self, nodes: Sequence[Node], others: Sequence[Node]) -> list[str]:
        """Return why Karpenter could not replace these nodes."""
        kube = self.context.kube
        with _as_platform_error():
            try:
                claims = await kube.list_all(NODE_CLAIMS.path(), _Claim)
                pools = await kube.list_all(NODE_POOLS.path(), _Pool)
            except NotFoundError:
                return ["Karpenter is not installed: the cluster has no karpenter.sh/v1"]
            found = [] if await self._may_delete_claims() else [_NO_RIGHT]
        claimed = {claim.status.node_name for claim in claims}
        if unclaimed := {node.metadata.name for node in nodes} - claimed:
            found.append(f"Karpenter has no NodeClaim for {format_names(unclaimed)}")
        in_use = {node.metadata.labels.get(names.NODE_POOL_LABEL) for node in nodes}
        return found + [
            f"NodePool {pool.metadata.name} is static, so no placeholder pod can add a node to "
            "it: raise its replicas, and leave out spec.platform"
            for pool in pools
            if pool.metadata.name in in_use and pool.spec.replicas is not None
        ]

    async def remove(self, node: Node) -> str:
        """Delete the node's NodeClaim, and return "" once the Node has gone."""
        kube, name = self.context.kube, node.metadata.name
        ending = f"Karpenter is draining and ending {name}"
        with _as_platform_error():
            live = await kube.find(NODES.path(name=name), Named)
            if live is None or live.metadata.uid != node.metadata.uid:
                return ""
            if live.metadata.deletion_timestamp:
                return ending
            if (claim := await self._claim_of(live)) is None:
                raise PlatformError(f"Karpenter has no NodeClaim for {name}")
            if claim.metadata.deletion_timestamp:
                return ending
            if why := await self.context.why_not_clear([name]):
                return why
            options = {"preconditions": {"uid": claim.metadata.uid}}
            with contextlib.suppress(ConflictError):  # the name is another claim's by now
                await kube.delete(NODE_CLAIMS.path(name=claim.metadata.name), options)
        return ending

    async def _claim_of(self, node: Named) -> _Claim | None:
        """Return the node's NodeClaim. Karpenter makes it the Node's owner, which saves a list."""
        kube, meta = self.context.kube, node.metadata
        if owner := next((o for o in meta.owner_references if o.kind == "NodeClaim"), None):
            claims = [await kube.find(NODE_CLAIMS.path(name=owner.name), _Claim)]
        else:
            claims = [*await kube.list_all(NODE_CLAIMS.path(), _Claim)]
        return next((each for each in claims if each and each.status.node_name == meta.name), None)

    async def _may_delete_claims(self) -> bool:
        right = {"verb": "delete", "group": "karpenter.sh", "resource": NODE_CLAIMS.plural}
        review = {"spec": {"resourceAttributes": right}}
        answer = await self.context.kube.create(OWN_ACCESS_REVIEWS.path(), review)
        return bool(answer["status"]["allowed"])


@contextlib.contextmanager
def _as_platform_error() -> Iterator[None]:
    try:
        yield
    except KubeError as error:
        raise PlatformError(f"a call about Karpenter's nodes failed: {error}") from None
