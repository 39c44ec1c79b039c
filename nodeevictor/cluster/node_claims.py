"""Watches Karpenter's NodeClaims. They give only notices and deadlines, so they may be missing."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import TypedDict

import msgspec
import structlog

from nodeevictor.cluster.signals import NodeClaim
from nodeevictor.kube.client import Kube
from nodeevictor.kube.errors import KubeError
from nodeevictor.kube.objects import Compact, Identity, PodCondition
from nodeevictor.kube.resources import NODE_CLAIMS
from nodeevictor.kube.watch import Watch
from nodeevictor.model import names
from nodeevictor.model.units import parse_instant

log = structlog.get_logger()
NODE_POOL_LABEL = names.NODE_POOL_LABEL
_LONGEST_RETRY = 60.0

_Annotations = TypedDict(
    "_Annotations", {"karpenter.sh/nodeclaim-termination-timestamp": str}, total=False
)


class _Meta(Identity, frozen=True):
    annotations: _Annotations = msgspec.field(default_factory=_Annotations)


class _Status(Compact, frozen=True):
    node_name: str = ""
    conditions: tuple[PodCondition, ...] = ()


class ClaimObject(Compact, frozen=True):
    """The fields of a Karpenter NodeClaim that the daemon reads."""

    metadata: _Meta
    status: _Status = _Status()

    def read(self) -> NodeClaim:
        """Return the NodeClaim's conditions, and the time at which Karpenter ends its node."""
        at = None
        if stamp := self.metadata.annotations.get("karpenter.sh/nodeclaim-termination-timestamp"):
            with contextlib.suppress(ValueError):
                at = parse_instant(stamp)
        return NodeClaim({each.type: each.status for each in self.status.conditions}, at)


class NodeClaims:
    """A cache of NodeClaims by node name. `on_change` is called with the name of the node."""

    def __init__(self, kube: Kube, period: float, on_change: Callable[[str], None]):
        self.by_node: dict[str, NodeClaim] = {}
        self.expected = asyncio.Event()  # set once a node of Karpenter's has been seen
        self._kube = kube
        self._on_change = on_change
        self._watch = Watch(
            kube, NODE_CLAIMS.path(), ClaimObject, period=period, on_change=self._changed
        )

    async def run(self) -> None:
        """Watch the NodeClaims until cancelled, once a node of Karpenter's has been seen."""
        await self.expected.wait()
        pause = 1.0
        while True:
            try:
                await self._kube.call("GET", NODE_CLAIMS.path(), params={"limit": "1"}, attempts=1)
            except KubeError as error:
                if pause == 1:
                    log.warning("Karpenter's deadlines and notices are unknown", error=str(error))
                await asyncio.sleep(pause)
                pause = min(_LONGEST_RETRY, pause * 2)
            else:
                await self._watch.run()

    def _changed(self, old: ClaimObject | None, new: ClaimObject | None) -> None:
        if old:
            self.by_node.pop(old.status.node_name, None)
        if new and new.status.node_name:
            self.by_node[new.status.node_name] = new.read()
        for node in {each.status.node_name for each in (old, new) if each}:
            self._on_change(node)
