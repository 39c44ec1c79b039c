"""The check of a PromQL query.

Prometheus stamps a result with the time of the query, and answers from samples that are up to five
minutes old. So the same request also asks for the time of each selector's oldest sample.
"""

import functools
import math
import ssl
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

import msgspec
from yarl import URL

from nodeevictor.drivers.common.access import Credentials
from nodeevictor.drivers.common.contract import DriverContext, DriverError
from nodeevictor.drivers.common.endpoint import Endpoint
from nodeevictor.drivers.common.quoting import quoted
from nodeevictor.drivers.workload.checks.promql import Query
from nodeevictor.drivers.workload.checks.spec import PromqlCheck
from nodeevictor.kube.objects import Compact
from nodeevictor.model.holds import Hold, Reason
from nodeevictor.model.units import format_names, parse_duration

PART = "nodeevictor_part"  # a label: "value", the number of a selector, or "range" and a number
_TIMEOUT = 5.0


class Series(Compact, frozen=True):
    """One series of an instant vector. Its value is the time of the query, and a number."""

    metric: dict[str, str]
    value: tuple[float, float]


class Data(Compact, frozen=True):
    """The result of an instant query."""

    result: tuple[Series, ...] = ()


class Answer(Compact, frozen=True):
    """The answer to /api/v1/query."""

    status: str
    data: Data = Data()
    error_type: str = ""
    error: str = ""
    warnings: tuple[str, ...] = ()  # as when a remote store has not answered
    is_partial: bool = False  # VictoriaMetrics says it this way


def request_for(query: Query) -> str:
    """Return one expression for the query's values and for its samples' times, by pod.

    A time is NaN if any of those samples is, since `max` and `min` would pass over it.
    """
    parts = {"value": query.expression} | {
        str(number): f"min by (pod) (timestamp({each})) + sum by (pod) (0 * {each})"
        for number, each in enumerate(query.selectors)
    }
    for number, call in enumerate(query.over_ranges):
        parts[f"range{number}"] = f"count by (pod) ({call})"
    return " or ".join(
        f'label_replace({text}, "{PART}", "{part}", "", "")' for part, text in parts.items()
    )


async def ask(query: Query, context: DriverContext) -> Answer | Hold:
    """Return the server's whole answer, or else why there is none.

    Raises `DriverError` if no server is set, or if it calls the query invalid.
    """
    if not context.prometheus_url:
        raise DriverError("the daemon's setting prometheusUrl is not set")
    url = URL(context.prometheus_url)
    assert url.host
    assert url.port
    credentials = Credentials(_system_trust() if url.scheme == "https" else None)
    endpoint = Endpoint(context.transport, url.host, url.port, credentials, "prometheusUrl")
    path = f"{url.path.rstrip('/')}/api/v1/query"
    try:
        code, body = await endpoint.call(path, query={"query": request_for(query)}, limit=_TIMEOUT)
    except DriverError as error:
        return Hold(Reason.UNREADABLE, f"Prometheus {error}")
    return read_answer(code, body)


def read_answer(code: int, body: bytes) -> Answer | Hold:
    """Return the answer if it is whole. Only an error in the query itself is quoted."""
    try:
        answer = msgspec.json.decode(body, type=Answer, strict=False)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return Hold(Reason.UNREADABLE, f"Prometheus answers with HTTP {code} and no instant vector")
    if answer.error_type == "bad_data":
        raise DriverError(f"Prometheus refuses the query{quoted(answer.error)}")
    if code != 200 or answer.status != "success":
        cause = f"Prometheus answers with HTTP {code}{quoted(answer.error_type)}"
        return Hold(Reason.UNREADABLE, cause)
    if answer.warnings or answer.is_partial:
        return Hold(Reason.UNREADABLE, "Prometheus warns that its result may be partial")
    return answer


def judge(
    check: PromqlCheck,
    query: Query,
    answer: Answer,
    *,
    members: Collection[str],
    changed_at: float,
    asked_at: float,
) -> Hold | None:
    """Return why the answer does not pass, or None if it does. `members` are those that are up."""
    parts: dict[str, list[Series]] = defaultdict(list)
    for series in answer.data.result:
        parts[series.metric.get(PART, "")].append(series)
    for number, selector in enumerate(query.selectors):
        metric, found = selector.partition("{")[0], parts[str(number)]
        if not found:
            return Hold(Reason.UNHEALTHY, f"{metric} has no series in this namespace")
        if not all(math.isfinite(each.value[1]) for each in found):
            return Hold(Reason.UNHEALTHY, f"{metric} has a sample that is NaN or infinite")
        times = _sample_times(found, asked_at)
        if check.from_each_member and (silent := set(members) - times.keys()):
            return Hold(Reason.UNHEALTHY, f"{metric} has no series for {format_names(silent)}")
        if asked_at - min(times.values()) > parse_duration(check.max_age):
            return Hold(Reason.UNHEALTHY, f"{metric} has a sample that is older than maxAge")
        if min(times.values()) <= changed_at:
            cause = f"{metric} has a sample from before the members' pods last changed"
            return Hold(Reason.STALE_READING, cause, "The drain goes on after the next scrape")
    if not parts["value"]:
        return Hold(Reason.UNHEALTHY, "the query's result is empty")
    if check.from_each_member and (gap := _gap(query, parts, set(members))):
        return Hold(Reason.UNHEALTHY, gap)
    for series in parts["value"]:
        pod, value = series.metric.get("pod"), series.value[1]
        subject = f"the query's value for {pod}" if pod in members else "the query's value"
        if not math.isfinite(value):
            return Hold(Reason.UNHEALTHY, f"{subject} is NaN or infinite")
        if not query.accepts(value):
            return Hold(Reason.UNHEALTHY, f"{subject} is not {query.comparison} {query.bound:g}")
    return None


def _gap(query: Query, parts: Mapping[str, Sequence[Series]], members: set[str]) -> str:
    """Why the result leaves out a member that has samples. Prometheus does that with no warning."""

    def missing(part: str) -> set[str]:
        return members - {each.metric.get("pod", "") for each in parts.get(part, ())}

    for number, call in enumerate(query.over_ranges):
        if left_out := missing(f"range{number}"):
            return f"{call.partition('{')[0]}) has too few samples for {format_names(left_out)}"
    left_out = missing("value")
    if left_out and left_out != members and not query.filters:  # an aggregate names no member
        return f"the query has no value for {format_names(left_out)}, though it has samples"
    return ""


def _sample_times(found: Sequence[Series], asked_at: float) -> Mapping[str, float]:
    """By pod. If the server's clock is ahead of ours, its samples are older than they look."""
    return {
        each.metric.get("pod", ""): each.value[1] - max(0, each.value[0] - asked_at)
        for each in found
    }


@functools.cache
def _system_trust() -> ssl.SSLContext:
    return ssl.create_default_context()
