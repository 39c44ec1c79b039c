"""Calls to AWS through botocore, off the event loop and behind the write fence."""

import asyncio
import contextvars
import functools
import math
import os
import time
from typing import Any

from nodeevictor import __version__
from nodeevictor.kube.client import Json
from nodeevictor.kube.fence import check_fence
from nodeevictor.platforms.contract import PlatformError

NOT_FOUND = "ResourceNotFoundException"
IN_USE = "ResourceInUseException"
_TRIES = 5
_READS = ("Describe", "List")
_DENIALS = ("AccessDenied", "AccessDeniedException")
_SEND_BY = contextvars.ContextVar("send_by", default=math.inf)


class AwsError(PlatformError):
    """AWS refused a call. `code` is its name for the cause."""

    def __init__(self, action: str, code: str, message: str):
        advice = "; grant what deploy/eks-iam-policy.json lists" if code in _DENIALS else ""
        super().__init__(f"{action} failed with {code}: {message.rstrip('.')}{advice}")
        self.code = code


async def call_aws(action: str, request: Json, *, send_by: float = math.inf) -> Json:
    """Make the call that IAM knows as `action`, such as `eks:DescribeCluster`.

    botocore retries throttling and lost answers, but no try is sent after `send_by`, which is
    a time of the monotonic clock. Raises `PlatformError`.

    The credentials, the region and the endpoints come only from botocore's own chain, so that
    whoever writes a NodeUpgrade cannot send the daemon's credentials anywhere.
    """
    return await asyncio.to_thread(_call, action, request, send_by)


def _call(action: str, request: Json, send_by: float) -> Json:
    try:
        from botocore import exceptions, xform_name
    except ImportError:
        raise PlatformError(
            'EKS needs botocore, which the daemon lacks: install "nodeevictor[eks]"'
        ) from None
    service, operation = action.split(":")
    _SEND_BY.set(send_by)  # in this thread's own copy of the context
    try:
        settings = frozenset(each for each in os.environ.items() if each[0].startswith("AWS_"))
        answer: Json = getattr(_client(service, settings), xform_name(operation))(**request)
    except exceptions.ClientError as error:
        said = error.response.get("Error", {})
        if error.operation_name != operation:  # its code must not pass for this call's
            raise PlatformError(f"the daemon got no AWS credentials: {error}") from None
        raise AwsError(action, said.get("Code", ""), said.get("Message", "")) from None
    except exceptions.NoCredentialsError:
        _client.cache_clear()  # a client looks for credentials only as it is made
        raise PlatformError(
            "the daemon has no AWS credentials: give its service account a role, by EKS Pod "
            "Identity or IRSA, and restart it"
        ) from None
    except exceptions.NoRegionError:
        raise PlatformError(
            "the daemon has no AWS region: set AWS_DEFAULT_REGION in the chart's extraEnv"
        ) from None
    except (exceptions.BotoCoreError, OSError, ValueError) as error:  # or a bad token or URL
        raise PlatformError(f"{action} failed: {error}") from None
    return answer


@functools.lru_cache(maxsize=4)
def _client(service: str, _settings: object) -> Any:
    """Return the client for these settings. It is kept, since a new one fetches credentials."""
    from botocore.config import Config
    from botocore.session import Session

    config = Config(
        retries={"mode": "standard", "total_max_attempts": _TRIES},
        connect_timeout=5,
        read_timeout=15,
        user_agent_extra=f"nodeevictor/{__version__}",
    )
    client = Session().create_client(service, config=config)
    client.meta.events.register("before-send", _check_try)
    return client


def _check_try(event_name: str, **_: object) -> None:
    """Refuse a try that may no longer be sent. botocore calls this before each, retries too."""
    operation = event_name.rpartition(".")[2]
    if not operation.startswith(_READS):
        check_fence()
    if time.monotonic() > _SEND_BY.get():
        raise PlatformError(f"{operation} did not get through while its check was fresh")
