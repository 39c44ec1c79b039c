"""Posts notifications to the URL in a Secret.

The URL is a credential, and aiohttp's errors quote it, as a receiver's answer may. So no error
here has the text of either.
"""

import contextlib
import email.utils
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import aiohttp
import msgspec
import structlog
import tenacity
from yarl import URL

from nodeevictor import __version__
from nodeevictor.drivers.common.access import Secret
from nodeevictor.kube.client import Json, Kube
from nodeevictor.kube.errors import KubeError
from nodeevictor.kube.fence import check_fence
from nodeevictor.kube.resources import SECRETS
from nodeevictor.model.clock import Clock
from nodeevictor.telemetry.metrics import Metrics

log = structlog.get_logger()
URL_KEY = "url"
_TIMEOUT = 10.0
_ATTEMPTS = 4
_LONGEST_WAIT = 60.0  # between attempts. After a longer one, the message may be out of date
_LONGEST_RETRY_AFTER = 3600.0
_backoff = tenacity.wait_exponential(multiplier=2)


class DeliveryError(Exception):
    """A notification did not arrive. The text says why, and never has the URL."""

    def __init__(self, cause: str, *, may_pass: bool = False, retry_after: float = 0):
        super().__init__(cause)
        self.may_pass = may_pass
        self.retry_after = retry_after


@dataclass(frozen=True, slots=True)
class Answer:
    """A receiver's HTTP status, and its `Retry-After` header."""

    status: int
    retry_after: str = ""


# Sends JSON to a URL within some seconds, or raises `DeliveryError`. The simulation has its own.
Post = Callable[[URL, Json, float], Awaitable[Answer]]


async def post_json(url: URL, body: Json, seconds: float) -> Answer:
    """Post over the network, through the environment's proxy if it has one, with no redirect."""
    try:
        async with (
            aiohttp.ClientSession(
                timeout=aiohttp.ClientTimeout(total=seconds), trust_env=True
            ) as session,
            session.post(
                url,
                json=body,
                headers={"User-Agent": f"nodeevictor/{__version__}"},
                allow_redirects=False,
            ) as response,
        ):
            return Answer(response.status, response.headers.get("Retry-After", ""))
    except TimeoutError:
        cause = f"the receiver did not answer within {seconds:g} s"
    except aiohttp.ClientConnectorCertificateError:
        cause = "the receiver's certificate is not trusted"
    except aiohttp.ClientConnectorError as error:
        cause = f"cannot connect to the receiver ({type(error.os_error).__name__})"
    except (aiohttp.ClientError, OSError, ValueError) as error:
        cause = f"the request to the receiver failed ({type(error).__name__})"
    raise DeliveryError(cause, may_pass=True)  # out here, so that no traceback has the first error


class Receiver:
    """The webhook that a Secret names. The Secret is read for each attempt, so it may change."""

    def __init__(
        self, *, kube: Kube, namespace: str, secret: str, post: Post, clock: Clock, metrics: Metrics
    ):
        self._kube = kube
        self._path = SECRETS.path(namespace, secret)
        self._secret = f"the Secret {namespace}/{secret}"
        self._post = post
        self._clock = clock
        self._metrics = metrics

    async def check(self) -> None:
        """Report a Secret that cannot be used now, and not only when a message depends on it."""
        try:
            await self._url()
        except DeliveryError as error:
            log.warning("notifications cannot be sent", error=str(error))
            self._metrics.errors.labels("notification").inc()

    async def send(self, body: Json) -> None:
        """Deliver a message in a few attempts, or raise the last one's `DeliveryError`."""
        await tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(_is_worth_retrying),
            wait=_wait,
            stop=tenacity.stop_after_attempt(_ATTEMPTS),
            reraise=True,
        )(self._attempt, body)
        self._metrics.notifications.inc()

    async def _attempt(self, body: Json) -> None:
        try:
            url = await self._url()
            check_fence()
            self._check_answer(await self._post(url, body, _TIMEOUT))
        except DeliveryError:
            self._metrics.errors.labels("notification").inc()
            raise

    def _check_answer(self, answer: Answer) -> None:
        status = answer.status
        if 300 <= status < 400:
            raise DeliveryError(f"the receiver answered {status}, and redirects are not followed")
        if not 200 <= status < 300:
            raise DeliveryError(
                f"the receiver answered {status}",
                may_pass=status in (408, 429) or status >= 500,
                retry_after=seconds_to_wait(answer.retry_after, self._clock()),
            )

    async def _url(self) -> URL:
        try:
            secret = await self._kube.find(self._path, Secret)
        except (KubeError, msgspec.DecodeError) as error:
            raise DeliveryError(f"cannot read {self._secret}: {error}", may_pass=True) from None
        if secret is None:
            raise DeliveryError(f"{self._secret} does not exist")
        if URL_KEY not in secret.data:
            raise DeliveryError(f"{self._secret} has no key named {URL_KEY}")
        with contextlib.suppress(ValueError):
            (text,) = secret.data[URL_KEY].decode().split()
            if (url := URL(text)).scheme in ("http", "https") and url.host and url.port:
                return url
        raise DeliveryError(f"the key {URL_KEY} of {self._secret} is not one http or https URL")


def seconds_to_wait(retry_after: str, now: float) -> float:
    """Return the wait that a `Retry-After` header asks for, as seconds or a date, up to an hour."""
    seconds = 0.0
    with contextlib.suppress(ValueError, OverflowError):
        if retry_after.strip().isdecimal():
            seconds = float(retry_after)
        else:
            seconds = email.utils.parsedate_to_datetime(retry_after).timestamp() - now
    return min(max(seconds, 0), _LONGEST_RETRY_AFTER)


def _is_worth_retrying(error: BaseException) -> bool:
    return (
        isinstance(error, DeliveryError) and error.may_pass and error.retry_after <= _LONGEST_WAIT
    )


def _wait(state: tenacity.RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    return max(_backoff(state), error.retry_after if isinstance(error, DeliveryError) else 0)
