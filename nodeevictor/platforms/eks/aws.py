"""Calls to AWS through botocore, off the event loop and behind the write fence."""

import asyncio
import contextvars
import math
import threading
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


class Aws:
    """A client for AWS.

    The credentials, the region and the endpoints come only from botocore's own chain, so that
    whoever writes a NodeUpgrade cannot send the daemon's credentials anywhere.
    """

    def __init__(self) -> None:
        self._clients: dict[str, Any] = {}
        self._lock = threading.Lock()  # a cancelled call's thread may still be running

    async def call(self, action: str, request: Json, *, send_by: float = math.inf) -> Json:
        """Make the call that IAM knows as `action`, such as `eks:DescribeCluster`.

        botocore retries throttling and lost answers, but no try is sent after `send_by`, which is
        a time of the monotonic clock. Raises `PlatformError`.
        """
        return await asyncio.to_thread(self._call, action, request, send_by)

    def _call(self, action: str, request: Json, send_by: float) -> Json:
        try:
            from botocore import exceptions, xform_name
        except ImportError:
            raise PlatformError(
                'EKS needs botocore, which the daemon lacks: install "nodeevictor[eks]"'
            ) from None
        service, operation = action.split(":")
        _SEND_BY.set(send_by)  # in this thread's own copy of the context
        try:
            answer: Json = getattr(self._client(service), xform_name(operation))(**request)
        except exceptions.ClientError as error:
            said = error.response.get("Error", {})
            if error.operation_name != operation:  # its code must not pass for this call's
                raise PlatformError(f"the daemon got no AWS credentials: {error}") from None
            raise AwsError(action, said.get("Code", ""), said.get("Message", "")) from None
        except exceptions.NoCredentialsError:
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

    def _client(self, service: str) -> Any:
        from botocore.config import Config
        from botocore.session import Session

        with self._lock:
            if service not in self._clients:
                config = Config(
                    retries={"mode": "standard", "total_max_attempts": _TRIES},
                    connect_timeout=5,
                    read_timeout=15,
                    user_agent_extra=f"nodeevictor/{__version__}",
                )
                client = Session().create_client(service, config=config)
                client.meta.events.register("before-send", _check_try)
                self._clients[service] = client
            return self._clients[service]


def _check_try(event_name: str, **_: object) -> None:
    """Refuse a try that may no longer be sent. botocore calls this before each, retries too."""
    operation = event_name.rpartition(".")[2]
    if not operation.startswith(_READS):
        check_fence()
    if time.monotonic() > _SEND_BY.get():
        raise PlatformError(f"{operation} did not get through while its check was fresh")
