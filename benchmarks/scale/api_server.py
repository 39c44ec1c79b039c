"""A stand-in for the API server, which could not hold this many objects on a small machine.

Like the real one it speaks TLS, pages and compresses lists, ends watches when asked, checks
versions, and calls the registered webhook. It validates nothing and allows everything.

    python -m benchmarks.scale.api_server POLICIES KUBECONFIG
"""

import asyncio
import base64
import contextlib
import gzip
import itertools
import socket
import ssl
import sys
import uuid
from collections import Counter
from collections.abc import AsyncIterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import aiohttp
import msgspec
from aiohttp import web

from benchmarks.scale import objects
from benchmarks.scale.objects import Json
from benchmarks.scale.store import Entry, Query, Store
from nodeevictor.kube import certificates

NODE_STATUS_PERIOD = 300.0  # the kubelet's nodeStatusReportFrequency
_COMPRESSED_FROM = 128 * 1024
_USER = "system:serviceaccount:nodeevictor-system:nodeevictor"
_REVIEWS = {
    "selfsubjectreviews": {"userInfo": {"username": _USER}},
    "selfsubjectaccessreviews": {"allowed": True},
}


class ApiServer:
    def __init__(self, store: Store, session: aiohttp.ClientSession):
        self.application = web.Application(client_max_size=3 * 1024 * 1024)
        self.application.router.add_get("/bench/tally", self._tally)
        self.application.router.add_post("/bench/{change:status|label|taint}", self._change_a_node)
        self.application.router.add_get("/version", self._version)
        self.application.router.add_route("*", "/{path:.*}", self._serve)
        self._store = store
        self._session = session
        self.calls: Counter[str] = Counter()
        self._settled: set[str] = set()  # policies whose status says guarded and healthy
        self.unguarded_served = 0
        self._is_timing_events = False
        self._turns = itertools.cycle(range(store.nodes))

    async def report_node_statuses(self) -> None:
        clock = asyncio.get_running_loop().time
        began = clock()
        for count in itertools.count():
            await asyncio.sleep(began + count * NODE_STATUS_PERIOD / self._store.nodes - clock())
            if not self._is_timing_events:
                self._touch_next_node("status")

    def _touch_next_node(self, change: str) -> None:
        node = self._store.get("nodes", "", objects.node_name(next(self._turns)))
        assert node is not None
        if change == "label":
            node["metadata"]["labels"]["example.com/audited"] = str(self._store.version)
        elif change == "taint":
            node["spec"]["taints"] = [{"key": "example.com/busy", "effect": "PreferNoSchedule"}]
        self._store.put("nodes", node)

    async def _change_a_node(self, request: web.Request) -> web.Response:
        self._is_timing_events = True  # other nodes' reports would be counted with this one
        self._touch_next_node(request.match_info["change"])
        return _json({})

    async def _version(self, _: web.Request) -> web.Response:
        return _json({"major": "1", "minor": "33"})

    async def _tally(self, _: web.Request) -> web.Response:
        counts = {"settled": len(self._settled), "unguarded_served": self.unguarded_served}
        anchors = self._store.collections["pods"].by_namespace["nodeevictor-system"]
        counts["unanchored"] = self._store.nodes - len(anchors)
        return _json({"calls": self.calls, **counts})

    async def _serve(self, request: web.Request) -> web.StreamResponse:
        parts = request.path.split("/")[3 if request.path.startswith("/api/") else 4 :]
        is_namespaced = parts[0] == "namespaces" and len(parts) > 2
        namespace, parts = (parts[1], parts[2:]) if is_namespaced else ("", parts)
        plural, name, subresource = (*parts, "", "")[:3]
        verb = "WATCH" if "watch" in request.query else request.method
        self.calls[f"{verb} {plural}/{subresource}".rstrip("/")] += 1
        if request.method == "GET" and not name:
            selectors = (request.query.get(f"{kind}Selector", "") for kind in ("label", "field"))
            query = Query(namespace, *selectors)
            if verb == "WATCH":
                return await self._watch(request, plural, query)
            return self._list(request, plural, query)
        if request.method == "GET":
            entry = self._store.collections[plural].by_namespace[namespace].get(name)
            return _json(self._served(entry)) if entry else _failure(404, f"no {name}")
        body = msgspec.json.Decoder(float_hook=_as_go_would).decode(await request.read())
        if plural in _REVIEWS:
            return _json(body | {"status": _REVIEWS[plural]})
        if subresource == "eviction":
            return await self._ask_the_webhook(namespace, name, body)
        meta = body.setdefault("metadata", {})
        meta |= {"namespace": namespace, "name": name or meta.get("name") or str(uuid.uuid4())}
        return self._write(request.method, plural, subresource, body)

    def _served(self, entry: Entry) -> msgspec.Raw:
        self.unguarded_served += entry.is_unguarded
        return msgspec.Raw(entry.encode())

    def _list(self, request: web.Request, plural: str, query: Query) -> web.Response:
        found = self._store.collections[plural].find(query)
        start, version = map(
            int, request.query.get("continue", f"0/{self._store.version}").split("/")
        )
        end = start + int(request.query.get("limit", len(found)))
        metadata = {"resourceVersion": str(version)}
        metadata |= {"continue": f"{end}/{version}"} if end < len(found) else {}
        items = [self._served(each) for each in found[start:end]]
        body = msgspec.json.encode({"metadata": metadata, "items": items})
        if len(body) < _COMPRESSED_FROM or "gzip" not in request.headers.get("Accept-Encoding", ""):
            return _json(msgspec.Raw(body))
        return web.Response(body=gzip.compress(body, 1), headers={"Content-Encoding": "gzip"})

    async def _watch(self, request: web.Request, plural: str, query: Query) -> web.StreamResponse:
        collection, since = self._store.collections[plural], int(request.query["resourceVersion"])
        queue: asyncio.Queue[Entry] = asyncio.Queue()
        for version, entry in collection.history:
            if version > since and query.matches(entry):
                queue.put_nowait(entry)
        collection.watchers[queue] = query
        response = web.StreamResponse()

        async def send(kind: str, content: object) -> None:
            await response.write(msgspec.json.encode({"type": kind, "object": content}) + b"\n")

        try:
            with contextlib.suppress(ConnectionError):
                await response.prepare(request)
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(int(request.query["timeoutSeconds"])):
                        while True:
                            await send("MODIFIED", self._served(await queue.get()))
                if queue.empty():
                    version_now = str(self._store.version)
                    await send("BOOKMARK", {"metadata": {"resourceVersion": version_now}})
        finally:
            del collection.watchers[queue]
        return response

    def _write(self, method: str, plural: str, subresource: str, body: Json) -> web.Response:
        meta = body["metadata"]
        stored = self._store.get(plural, meta["namespace"], meta["name"])
        if stored is None:
            meta["uid"] = str(uuid.uuid4())
            if plural == "pods":
                body = objects.started(body)
        elif method == "POST" or meta.get("resourceVersion") not in (
            None,
            stored["metadata"]["resourceVersion"],
        ):
            return _failure(409, "the object has been modified")
        elif subresource == "status":
            body = stored | {"status": body["status"]}
        elif method == "PATCH":
            body = _merged(stored, body)
        if plural == "drainpolicies" and "status" in body:  # the finalizer comes before it
            conditions = body["status"]["conditions"]
            is_settled = all(each["status"] == "True" for each in conditions)
            (self._settled.add if is_settled else self._settled.discard)(meta["name"])
        return _json(self._served(self._store.put(plural, body)))

    async def _ask_the_webhook(self, namespace: str, name: str, eviction: Json) -> web.Response:
        registration = self._store.get("validatingwebhookconfigurations", "", "nodeevictor")
        if not registration or not registration.get("webhooks"):
            return _failure(404, f"no {name}")
        target = registration["webhooks"][0]["clientConfig"]
        question = {"uid": str(uuid.uuid4()), "name": name, "namespace": namespace, "dryRun": True}
        question |= {"userInfo": {"username": _USER}, "object": eviction}
        async with self._session.post(
            target["url"], json={"request": question}, ssl=_trusting(target["caBundle"])
        ) as response:
            answer = (await response.json())["response"]
        if answer["allowed"]:
            return _failure(404, f"no {name}")
        return _failure(answer["status"]["code"], answer["status"]["message"])


@lru_cache
def _trusting(bundle: str) -> ssl.SSLContext:
    return ssl.create_default_context(cadata=base64.b64decode(bundle).decode())


def _as_go_would(text: str) -> float:
    """It gives 5.0 back as 5."""
    number = float(text)
    return int(number) if number.is_integer() else number


def _merged(stored: Any, patch: Any) -> Any:
    if not (isinstance(stored, dict) and isinstance(patch, dict)):
        return patch
    merged = stored | {key: _merged(stored.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in merged.items() if value is not None}


def _json(content: object, status: int = 200) -> web.Response:
    body = msgspec.json.encode(content)
    return web.Response(body=body, status=status, content_type="application/json")


def _failure(code: int, message: str) -> web.Response:
    return _json({"kind": "Status", "status": "Failure", "code": code, "message": message}, code)


def _kubeconfig(port: int, authority: bytes) -> Json:
    cluster = {
        "server": f"https://127.0.0.1:{port}",
        "certificate-authority-data": base64.b64encode(authority).decode(),
    }
    return {
        "current-context": "stand-in",
        "clusters": [{"name": "stand-in", "cluster": cluster}],
        "users": [{"name": "daemon", "user": {"token": "unchecked"}}],
        "contexts": [{"name": "stand-in", "context": {"cluster": "stand-in", "user": "daemon"}}],
    }


@contextlib.asynccontextmanager
async def serving(store: Store, kubeconfig: Path) -> AsyncIterator[ApiServer]:
    authority, tls = certificates.new_authority("stand-in"), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    certificates.load_into(tls, certificates.issue(authority, "stand-in", hosts=["127.0.0.1"]))
    async with aiohttp.ClientSession() as session:
        server, listener = ApiServer(store, session), socket.create_server(("127.0.0.1", 0))
        runner = web.AppRunner(server.application, access_log=None, handler_cancellation=True)
        await runner.setup()
        try:
            await web.SockSite(runner, listener, ssl_context=tls, backlog=1024).start()
            content = _kubeconfig(listener.getsockname()[1], authority.certificate)
            kubeconfig.write_bytes(msgspec.json.encode(content))
            yield server
        finally:
            await runner.cleanup()


async def main(policies: int, kubeconfig: Path) -> None:
    async with serving(Store(policies), kubeconfig) as server:
        print("listening", flush=True)
        await server.report_node_statuses()


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]), Path(sys.argv[2])))
