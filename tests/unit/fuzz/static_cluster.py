"""The daemon's controllers and webhook, for a few virtual seconds, on fixed objects.

The API server is a stand-in that only answers, since the real one is too slow for thousands of
inputs. A StatefulSet has db-0 to db-2 on n0 to n2. n1 is cordoned, so db-1 goes if that is safe.
"""

import asyncio
import contextlib
import json
import selectors
import sys
from types import SimpleNamespace

import msgspec
import structlog
from prometheus_client import generate_latest

from nodeevictor.daemon.admission.endpoint import Webhook
from nodeevictor.daemon.app import build_daemon
from nodeevictor.daemon.runtime.credential import Credential
from nodeevictor.daemon.settings import Settings
from nodeevictor.drivers.common.transport import NetworkTransport
from nodeevictor.kube import resources
from nodeevictor.kube.client import Kube
from nodeevictor.kube.errors import NotFoundError
from nodeevictor.lab import workloads
from nodeevictor.lab.tasks import cancel
from nodeevictor.model import names

NOW = 1_798_190_010.0
USER, TOKEN = "the-daemon", "its-token"
SETTINGS = Settings()
_SECONDS = 1.2


def review(pod="db-1", **fields):
    options = {"preconditions": {"uid": f"uid-{pod}"}, "dryRun": []}
    metadata = {"name": pod, "annotations": {names.EVICTOR: "a guess", "requested-by": "someone"}}
    request = {"uid": "r", "name": pod, "namespace": "ns", "userInfo": {"username": "drainer"}}
    request |= {"dryRun": False, "object": {"metadata": metadata, "deleteOptions": options}}
    return {"kind": "AdmissionReview", "request": request | fields}


class StaticCluster(Kube):
    """Edit its objects, then `run`. Unless it `is_healthy`, db-0 is down."""

    def __init__(self, *, is_healthy):
        self.evicted, self.answers = [], []
        self._objects = {}
        self.namespace = self._add(resources.NAMESPACES, SETTINGS.namespace, None)
        self.nodes, self.pods = [], []
        for n, zone in enumerate("abc"):
            self.nodes.append(self._add(resources.NODES, f"n{n}", None, spec={}))
            self.nodes[n]["metadata"]["labels"] = {names.ZONE_LABEL: zone}
            ready = [{"type": "Ready", "status": str(is_healthy or n > 0)}]
            status = {"phase": "Running", "conditions": ready}
            pod = self._add(resources.PODS, f"db-{n}", spec={"nodeName": f"n{n}"}, status=status)
            owner = {"kind": "StatefulSet", "name": "db", "uid": "uid-db", "controller": True}
            pod["metadata"] |= {"labels": {"app": "db"}, "ownerReferences": [owner]}
            self.pods.append(pod)
        self.nodes[1]["spec"]["unschedulable"] = True
        spec = workloads.stateful_set("db", "ns", 3)["spec"]
        self._add(resources.STATEFUL_SETS, "db", spec=spec, status={"observedGeneration": 1})
        spec = workloads.budget("db", "ns", {"app": "db"}, minAvailable=2)["spec"]
        self.budget = self._add(resources.BUDGETS, "db", spec=spec)
        spec = {"workload": {"kind": "StatefulSet", "name": "db"}, "settle": "0", "markDelay": "0"}
        self.policy = self._add(resources.POLICIES, "db", spec=spec, status={})

    def run(self, *reviews):
        """Fails on any exception, even one that the daemon only logs. Then `answers` has a
        (status, body) for each of the reviews, which are bytes."""
        crashes = []

        def note_crash(_, __, event):
            crashes.append(sys.exception() if event.get("exc_info") else None)
            return event

        runner = asyncio.Runner(loop_factory=_Virtual)
        with structlog.testing.capture_logs([note_crash]), runner:
            runner.run(self._run(reviews))
        for crash in filter(None, crashes):
            raise crash

    async def _run(self, reviews):
        def clock():
            return NOW + asyncio.get_running_loop().time()

        credential = Credential(USER, TOKEN, (TOKEN,))
        # `cleanup` would restore a PDB that names another policy. With watches that report no
        # change, the daemon could not then see it and tighten it again.
        without = ("certificates", "cleanup", "permissions", "webhook_config", "webhook_probe")
        daemon = build_daemon(
            self,
            SETTINGS,
            clock,
            transport=NetworkTransport(),
            credential=credential,
            without=without,
        )
        daemon.leadership.lead(3, until=NOW + 60)
        self.requests = daemon.requests
        keys = SimpleNamespace(knows_path=lambda _: True, knows_token=TOKEN.__eq__)
        webhook = Webhook(
            daemon.gate, keys, credential, daemon.metrics, clock, url=None, review_write=None
        )
        [route] = webhook.application.router.routes()
        tasks = [
            asyncio.create_task(run()) for run in (daemon.manager.run, *daemon.essential_tasks)
        ]
        await asyncio.sleep(_SECONDS)
        for body in reviews:
            answer = await route.handler(_Call(body))
            self.answers.append((answer.status, answer.body))
        await asyncio.sleep(0.1)
        generate_latest(daemon.metrics.registry)
        for task in filter(asyncio.Task.done, tasks):
            task.result()
        await cancel(*tasks)

    async def call(self, method, path, *, body=None, params=None, **_):
        if method != "GET":
            return self._write_through(method, path, json.loads(msgspec.json.encode(body)))
        if path in self._objects:
            return json.dumps(self._objects[path][1]).encode()
        if params is None:
            raise NotFoundError(404, "NotFound", path)
        plural, found = path.rpartition("/")[2], self._objects.values()
        if params["labelSelector"] == names.ANCHOR:
            found = ()
        node = params["fieldSelector"].partition("spec.nodeName=")[2].partition(",")[0]
        items = [each for kind, each in found if kind.plural == plural]
        items = [each for each in items if not node or each["spec"]["nodeName"] == node]
        return json.dumps({"metadata": {"resourceVersion": "1"}, "items": items}).encode()

    def _write_through(self, method, path, body):
        if path.endswith("/eviction"):
            self.evicted.append(body["metadata"]["name"])
        _, stored = self._objects.get(path.removesuffix("/status"), (None, {}))
        if path.endswith("/status"):
            stored["status"] = body["status"]
        elif method == "PUT":
            stored.update(body)
        elif "finalizers" in (body or {}).get("metadata", {}):
            stored["metadata"]["finalizers"] = body["metadata"]["finalizers"]
        return json.dumps(stored).encode()

    @contextlib.asynccontextmanager
    async def stream(self, *_, **__):
        yield await asyncio.Future()  # a watch on which nothing happens

    def _add(self, kind, name, namespace="ns", **fields):
        metadata = {"name": name, "namespace": namespace or "", "uid": f"uid-{name}"}
        metadata |= {"resourceVersion": "1", "generation": 1, "annotations": {}}
        self._objects[kind.path(namespace, name)] = kind, (made := {"metadata": metadata} | fields)
        return made


class _Call:
    raw_path = "/secret"

    def __init__(self, body):
        self.content_length, self._body = len(body), body

    async def read(self):
        return self._body


class _Virtual(asyncio.SelectorEventLoop):
    """Its clock jumps to the next timer."""

    def __init__(self):
        self._now, selector = 0.0, selectors.SelectSelector()
        selector.select = self._skip
        super().__init__(selector)

    def time(self):
        return self._now

    def _skip(self, timeout):
        self._now += timeout
        return []
