"""The webhook's HTTP endpoint, which turns an AdmissionReview into the gate's answer."""

import asyncio
import dataclasses
import time
from collections import deque
from collections.abc import Awaitable, Callable

import msgspec
import structlog
from aiohttp import web
from yarl import URL

from nodeevictor.daemon.admission.annotation_review import ProposedWrite, read_annotation_review
from nodeevictor.daemon.admission.gate import Answer, Gate, Outcome, held
from nodeevictor.daemon.admission.review import read_review
from nodeevictor.daemon.admission.table import Deletion, Eviction
from nodeevictor.daemon.runtime.credential import Credential
from nodeevictor.daemon.webhook import annotation_entry
from nodeevictor.daemon.webhook.key_store import KeyStore
from nodeevictor.kube.client import Json
from nodeevictor.kube.errors import KubeError
from nodeevictor.model.clock import Clock
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.text import one_line
from nodeevictor.telemetry.metrics import Metrics

log = structlog.get_logger()
_BODY_WITHIN = 3.0
_DEADLINE = 6.0  # with the above, less than the API server's timeout
# The scheduler repeats a refused preemption at once, some 40 times a second, so its refusal comes
# late. A Retry-After would stall a scheduler that preempts in its main loop ten times as long.
_SCHEDULER, _SCHEDULERS_PAUSE = "system:kube-scheduler", 0.5
LARGEST_BODY = 1024 * 1024
FLOOD = 50  # calls in a second. A few times as many TLS handshakes would take a whole core


class Webhook:
    """The HTTP application that the API server calls.

    `url` is the setting `webhookUrl`. `review_write` is given each write of an annotation that goes
    on record, and returns why it is refused, if it is.
    """

    def __init__(
        self,
        gate: Gate,
        keys: KeyStore,
        credential: Credential,
        metrics: Metrics,
        clock: Clock,
        *,
        url: str | None,
        review_write: Callable[[ProposedWrite], Awaitable[str]],
    ):
        self.application = web.Application(client_max_size=LARGEST_BODY)
        self.application.router.add_post("/{path:.*}", self._review)
        self.is_stopping = False
        self._credential = credential
        self._metrics = metrics
        self._clock = clock
        self._gate = gate
        self._keys = keys
        self._review_write = review_write
        self._folder = URL(url or "").raw_path.rstrip("/")
        self._open: dict[object, float] = {}
        self._arrivals: deque[float] = deque(maxlen=FLOOD)

    @property
    def oldest_request_at(self) -> float | None:
        """When the oldest unanswered request arrived, which shows whether the webhook is stuck."""
        return next(iter(self._open.values()), None)

    async def _review(self, http: web.Request) -> web.Response:
        # The API server does not authenticate itself, so knowing the path is the proof.
        folder, _, secret = http.raw_path.partition("?")[0].rpartition("/")
        is_write = folder == self._folder + annotation_entry.FOLDER
        if not (is_write or folder == self._folder) or not self._keys.knows_path(secret):
            return _closing(web.Response(status=404, text="404: Not Found"))
        self._open[key := object()] = now = self._clock()
        self._arrivals.append(now)
        is_flooded = len(self._arrivals) == FLOOD and 0 <= now - self._arrivals[0] < 1
        try:
            response = await self._respond(http, is_write=is_write)
        finally:
            del self._open[key]
        # In a flood, new TLS handshakes would fail more calls than a stale connection could.
        keeps_open = is_flooded and response.status == 200 and not self.is_stopping
        return response if keeps_open else _closing(response)

    async def _respond(self, http: web.Request, *, is_write: bool) -> web.Response:
        metrics, began = self._metrics, time.perf_counter()
        if (http.content_length or 0) > LARGEST_BODY:
            return _too_large()
        try:
            async with asyncio.timeout(_BODY_WITHIN):
                body = await http.read()
            uid, request = read_annotation_review(body) if is_write else read_review(body)
        except web.HTTPRequestEntityTooLarge:
            return _too_large()
        except TimeoutError:
            return web.Response(status=408, text=f"the body took more than {_BODY_WITHIN:g} s")
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            return web.Response(status=400, text=f"not an AdmissionReview: {error}")
        if isinstance(request, ProposedWrite):
            why = await self._review_write(request)
            status = {"code": 403, "reason": "Forbidden", "message": why}
            return _reviewed(
                uid, {"allowed": False, "status": status} if why else {"allowed": True}
            )
        if isinstance(request, Eviction) and self._keys.knows_token(request.token):
            # While the keys are renewed, the leader may use another valid token than this replica.
            request = dataclasses.replace(request, token=self._credential.token)
        answer = await answer_in_time(self._gate, request, metrics)
        if isinstance(request, Deletion):
            metrics.deletion_answers.labels(answer.outcome.value).inc()
        else:
            metrics.answers.labels(answer.outcome.value).inc()
            metrics.answer_seconds.observe(time.perf_counter() - began)
        if answer.outcome is Outcome.UNDECIDED:  # the entry's failurePolicy then decides
            return web.Response(status=503, text=answer.message)
        return _reviewed(uid, _response(answer))


def _reviewed(uid: str, response: Json) -> web.Response:
    body = {
        "apiVersion": "admission.k8s.io/v1",
        "kind": "AdmissionReview",
        "response": {"uid": uid, **response},
    }
    return web.Response(body=msgspec.json.encode(body), content_type="application/json")


def _closing(response: web.Response) -> web.Response:
    """Return the response, set to close its connection.

    A pooled connection would tie the API server to a replica that has since stopped or frozen, and
    the API server does not repeat a call that fails.
    """
    response.force_close()
    return response


def _too_large() -> web.Response:
    return web.Response(status=413, text=f"the body is larger than {LARGEST_BODY // 1024} KiB")


async def answer_in_time(gate: Gate, request: Eviction | Deletion, metrics: Metrics) -> Answer:
    """Return the gate's answer, even if something goes wrong.

    An eviction then gets a 429, since drainers retry that. A DELETE is left undecided.
    """
    try:
        async with asyncio.timeout(_DEADLINE):
            answer = await gate.answer(request)
    except (KubeError, TimeoutError) as error:
        cause = f"the daemon could not look the pod up ({str(error) or 'no answer in time'})"
        log.warning("request not judged", name=f"{request.namespace}/{request.name}", error=cause)
        hold = Hold(Reason.NOT_SYNCED, cause)
    except Exception as error:
        log.exception("webhook crashed")
        hold = Hold(Reason.INTERNAL_ERROR, f"judging failed with {type(error).__name__}")
    else:
        if answer.outcome is Outcome.HOLD and request.username == _SCHEDULER:
            await asyncio.sleep(_SCHEDULERS_PAUSE)
        return answer
    metrics.errors.labels("webhook").inc()
    return Answer(Outcome.UNDECIDED, hold.cause) if isinstance(request, Deletion) else held(hold)


def _response(answer: Answer) -> Json:
    message = one_line(answer.message)  # kubectl prints it as it comes
    if answer.outcome is Outcome.ALLOW:
        return {"allowed": True, "warnings": [message] if message else []}
    status: Json = {"code": 429, "reason": "TooManyRequests", "message": message}
    if answer.outcome is Outcome.NOT_FOUND:
        return {"allowed": False, "status": status | {"code": 404, "reason": "NotFound"}}
    # Ansible's k8s_drain does not retry, and the usual loop round it looks for these two words.
    status["message"] = f"{message} (Retry as for a disruption budget.)"
    if answer.imminent:
        # kubectl then retries silently, which would hide the reason of a longer hold.
        status["details"] = {"retryAfterSeconds": 1}
    return {"allowed": False, "status": status}
