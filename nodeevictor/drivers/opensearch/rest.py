"""Every call that is made to one node. An error is a clause that begins with the pod's name."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import msgspec

from nodeevictor.drivers.common.access import Credentials
from nodeevictor.drivers.common.contract import DriverError
from nodeevictor.drivers.common.endpoint import Endpoint
from nodeevictor.drivers.common.quoting import quoted
from nodeevictor.drivers.common.transport import (
    Transport,
)
from nodeevictor.drivers.opensearch import responses
from nodeevictor.drivers.opensearch.settings import Changes, Scopes, Settings

T = TypeVar("T")
_SETTING = "opensearch.secret"
_LARGEST_ANSWER = 32 * 1024 * 1024  # the routing table of about 250,000 shard copies
_OWN_LIMIT = 3.0
_CLUSTER_LIMIT = 8.0
_WRITE_LIMIT = 70.0  # outlasts the server's own limits, so that no write lands after we gave up
_MANAGER = "cluster_manager_node,master_node"  # each product ignores the name that it lacks
_COPY = ("state", "primary", "node", "relocating_node", "searchOnly", "unassigned_info.details")
_STATE = (
    f"cluster_uuid,{_MANAGER},blocks.global,nodes.*.name,nodes.*.attributes",
    *(f"routing_table.indices.*.shards.*.{name}" for name in _COPY),
)


def endpoint(transport: Transport, address: str, port: int, credentials: Credentials) -> Endpoint:
    """Return the endpoint of one node. Its reads need the password too."""
    return Endpoint(
        transport, address, port, credentials, _SETTING, signs_reads=True, largest=_LARGEST_ANSWER
    )


@dataclass(frozen=True, slots=True)
class Api:
    """The REST client for one node."""

    pod: str
    endpoint: Endpoint

    async def local_node_info(self) -> responses.LocalNodeInfo:
        """Return the node's own ID and version. This is the first call to a pod in each reading."""
        path, query = "/_nodes/_local/os", {"filter_path": "nodes.*.name,nodes.*.version"}
        if self.endpoint.credentials.authorization and not self.endpoint.credentials.tls:
            # A port that expects TLS logs what it is sent in clear, so it must get no password.
            unsigned = replace(self.endpoint, signs_reads=False)
            await unsigned.call(path, limit=_OWN_LIMIT, query=query)
        return await self._call(path, responses.LocalNodeInfo, query, limit=_OWN_LIMIT)

    async def cluster_identity(self, itself: responses.LocalNodeInfo) -> responses.ClusterIdentity:
        """Return the cluster and the manager, as this node itself sees them."""
        path = f"/_cluster/state/{_MANAGER}"
        query = None if itself.always_answers_locally else {"local": "true"}
        return await self._call(path, responses.ClusterIdentity, query, limit=_OWN_LIMIT)

    async def state(self) -> responses.State:
        """Return the cluster's nodes, routing table and blocks."""
        path = f"/_cluster/state/{_MANAGER},nodes,routing_table,blocks"
        return await self._call(path, responses.State, {"filter_path": ",".join(_STATE)})

    async def votes(self) -> responses.Coordination:
        """Return the voting configurations.

        The index pattern matches nothing, which spares the manager from writing out mappings.
        """
        path = "/_cluster/state/metadata/nodeevictor-none*"
        query = {"filter_path": "metadata.cluster_coordination"}
        return (await self._call(path, responses.Votes, query)).metadata.cluster_coordination

    async def expansion(self) -> responses.Expansion:
        """Return each index's settings for replicas and allocation."""
        options = ("auto_expand_replicas", "routing.allocation")
        fields = ",".join(f"metadata.indices.*.settings.index.{name}" for name in options)
        path = "/_cluster/state/metadata"
        return await self._call(path, responses.Expansion, {"filter_path": fields})

    async def configuration(self) -> responses.Configuration:
        """Return the allocation awareness that the node's own file sets."""
        query = {"filter_path": "nodes.*.settings.cluster.routing.allocation.awareness"}
        return await self._call("/_nodes/_local/settings", responses.Configuration, query)

    async def stats(self) -> responses.Stats:
        """Return the roles and disk usage of every node that answers."""
        fields = "nodes.*.roles,nodes.*.indices.store,nodes.*.fs.total.available_in_bytes"
        query = {"timeout": f"{_OWN_LIMIT:g}s", "filter_path": fields}
        return await self._call("/_nodes/stats/indices,fs/store", responses.Stats, query)

    async def settings(self) -> Settings:
        """Return the cluster's persistent and transient settings."""
        scopes = await self._call("/_cluster/settings", Scopes, {"flat_settings": "true"})
        return Settings.of(scopes)

    async def explain(self, question: Mapping[str, Any]) -> responses.Allocation:
        """Return the allocation API's explanation for one shard copy."""
        path = "/_cluster/allocation/explain"
        query = {"filter_path": "can_*,node_allocation_decisions.deciders"}
        return await self._call(path, responses.Allocation, query, question, limit=_OWN_LIMIT)

    async def change_settings(self, changes: Changes) -> None:
        """Change the cluster's settings, or raise `DriverError` if that is not acknowledged."""
        path, shape = "/_cluster/settings", responses.Acknowledgement
        answer = await self._call(path, shape, None, changes, method="PUT", limit=_WRITE_LIMIT)
        if not answer.acknowledged:
            raise DriverError(f"{self.pod} says that not every node has confirmed the settings")

    async def _call(
        self,
        path: str,
        shape: type[T],
        query: Mapping[str, str] | None,
        order: object = None,
        *,
        method: str = "POST",
        limit: float = _CLUSTER_LIMIT,
    ) -> T:
        try:
            code, body = await self.endpoint.call(
                path, limit=limit, query=query, order=order, method=method
            )
        except DriverError as error:
            raise DriverError(f"{self.pod} {error}") from None
        if code in (401, 403) and b"cluster_block_exception" not in body:
            advice = f"check the credentials in {_SETTING}, and their rights"
            raise DriverError(f"{self.pod} refuses {path} with HTTP {code}: {advice}")
        if code != 200:
            raise DriverError(f"{self.pod} answers {path} with HTTP {code}{_complaint(body)}")
        try:
            return msgspec.json.decode(body, type=shape)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            cause = f"{self.pod} gives an unreadable answer to {path}{quoted(str(error))}"
            raise DriverError(cause) from None


def _complaint(body: bytes) -> str:
    try:
        return quoted(str(msgspec.json.decode(body)["error"]["reason"]))
    except (ValueError, LookupError, TypeError, RecursionError):
        return ""
