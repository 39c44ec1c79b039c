"""Writes that go through authorisation and admission, and are then dropped."""

from nodeevictor.kube.errors import ApiError


async def refusal(kube, method, path, body=None):
    """What the API server said against the write; empty if it would have made it."""
    kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
    params = None if method == "GET" else {"dryRun": "All"}
    try:
        await kube.call(method, path, body=body, params=params, content_type=kind)
    except ApiError as error:
        return error.message
    return ""


async def assert_refused(lab, policy, kube, method, path, body=None):
    """Waits, since an admission policy takes a moment to come into force."""

    async def is_refused():
        return f"'nodeevictor-{policy}'" in await refusal(kube, method, path, body)

    await lab.until(is_refused, f"nodeevictor-{policy} refuses {method} {path} {body}", 30)
