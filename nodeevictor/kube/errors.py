"""What a call to the API server can raise."""

import re

import msgspec


class KubeError(Exception):
    """Any failure to talk to Kubernetes."""


class CredentialsError(KubeError):
    """No usable kubeconfig or service account."""


class UnreachableError(KubeError):
    """The API server gave no answer. A write may have been carried out all the same."""


class _Status(msgspec.Struct):
    reason: str = ""
    message: str = ""


class ApiError(KubeError):
    """The API server answered with an error status."""

    def __init__(self, code: int, reason: str, message: str, retry_after: float | None = None):
        super().__init__(f"{code} {reason}: {message}" if reason else f"{code}: {message}")
        self.code = code
        self.reason = reason
        self.message = message
        self.retry_after = retry_after


class NotFoundError(ApiError):
    """404: the object does not exist."""


class ConflictError(ApiError):
    """409: the object changed, or exists already."""


class ExpiredError(ApiError):
    """410: the resource version is too old to resume from."""


_BY_CODE = {404: NotFoundError, 409: ConflictError, 410: ExpiredError}


def refusal(code: int, body: bytes, retry_after: str | None = None) -> ApiError:
    """Return the exception for an error response of the API server."""
    try:
        status = msgspec.json.decode(body, type=_Status)
    except (msgspec.DecodeError, UnicodeDecodeError):
        status = _Status(message=body[:200].decode(errors="replace").strip())
    delay = float(retry_after) if retry_after and retry_after.isdecimal() else None
    # "Failed calling webhook" quotes the webhook's URL, whose path is a secret.
    message = re.sub(r'(https://[^/\s"]+)/[^\s"]*', r"\1/...", status.message)
    return _BY_CODE.get(code, ApiError)(code, status.reason, message, delay)
