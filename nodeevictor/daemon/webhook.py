"""The admission endpoint: AdmissionReview in, the gate's answer out."""

import asyncio
import secrets
import time

import msgspec
import structlog
from aiohttp import web

from nodeevictor.daemon.gate import Answer, Eviction, Gate, Outcome, held
from nodeevictor.kube.client import Json
from nodeevictor.kube.errors import KubeError
from nodeevictor.kube.objects import Compact
from nodeevictor.model import names
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.telemetry.metrics import Metrics

log = structlog.get_logger()
TIMEOUT_SECONDS = 10  # the API server's; past it a drain gets a 500 and dies
_DEADLINE = 6.0
_LARGEST_BODY = 1024 * 1024


class _Preconditions(Compact, frozen=True):
    uid: str | None = None


class _DeleteOptions(Compact, frozen=True):
    dry_run: tuple[str, ...] | None = None
    preconditions: _Preconditions | None = None


class _Meta(Compact, frozen=True):
    annotations: dict[str, str] | None = None


class _Object(Compact, frozen=True):
    metadata: _Meta | None = None
    delete_options: _DeleteOptions | None = None


class _User(Compact, frozen=True):
    username: str = ""


class _Request(Compact, frozen=True):
    uid: str
    name: str
    namespace: str
    user_info: _User = _User()
    dry_run: bool | None = None
    object: _Object | None = None


class _Review(Compact, frozen=True):
    request: _Request


def build_webhook(path: str, gate: Gate, metrics: Metrics) -> web.Application:
    async def review(http: web.Request) -> web.Response:
        # The API server does not authenticate itself, so knowing the path is the proof.
        if not secrets.compare_digest(
            http.raw_path.partition("?")[0].encode(errors="replace"), path.encode()
        ):
            raise web.HTTPNotFound
        began = time.perf_counter()
        try:
            request = msgspec.json.decode(await http.read(), type=_Review).request
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise web.HTTPBadRequest(text=f"not an AdmissionReview: {error}") from None
        answer = await _answer(gate, _eviction(request), metrics)
        metrics.answers.labels(answer.outcome.value).inc()
        metrics.answer_seconds.observe(time.perf_counter() - began)
        body = {
            "apiVersion": "admission.k8s.io/v1",
            "kind": "AdmissionReview",
            "response": {"uid": request.uid, **_response(answer)},
        }
        return web.Response(body=msgspec.json.encode(body), content_type="application/json")

    application = web.Application(client_max_size=_LARGEST_BODY)
    application.router.add_post("/{path:.*}", review)
    return application


async def _answer(gate: Gate, eviction: Eviction, metrics: Metrics) -> Answer:
    """Whatever goes wrong is a 429, which drainers retry."""
    try:
        async with asyncio.timeout(_DEADLINE):
            return await gate.answer(eviction)
    except (KubeError, TimeoutError) as error:
        cause = f"the daemon could not look the pod up ({error or 'no answer in time'})"
        log.warning("eviction not judged", pod=f"{eviction.namespace}/{eviction.pod}", error=cause)
        hold = Hold(Reason.NOT_SYNCED, cause)
    except Exception as error:
        log.exception("webhook crashed")
        hold = Hold(Reason.INTERNAL_ERROR, f"judging failed with {type(error).__name__}")
    metrics.errors.labels("webhook").inc()
    return held(hold)


def _eviction(request: _Request) -> Eviction:
    body = request.object or _Object()
    options = body.delete_options or _DeleteOptions()
    annotations = (body.metadata.annotations if body.metadata else None) or {}
    return Eviction(
        namespace=request.namespace,
        pod=request.name,
        username=request.user_info.username,
        token=annotations.get(names.EVICTOR, ""),
        pod_uid=(options.preconditions.uid if options.preconditions else None) or "",
        # `kubectl drain --dry-run=server` sets only the second.
        dry_run=bool(request.dry_run or options.dry_run),
    )


def _response(answer: Answer) -> Json:
    if answer.outcome is Outcome.ALLOW:
        return {"allowed": True, "warnings": [answer.message] if answer.message else []}
    status: Json = {"code": 429, "reason": "TooManyRequests", "message": answer.message}
    if answer.outcome is Outcome.NOT_FOUND:
        status |= {"code": 404, "reason": "NotFound"}
    elif answer.imminent:
        # kubectl then retries silently, which would hide the reason of a longer hold.
        status["details"] = {"retryAfterSeconds": 1}
    return {"allowed": False, "status": status}
