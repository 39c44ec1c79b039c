"""Writes annotations for a command, and says which role a refused user lacks."""

from collections.abc import Mapping

from nodeevictor.cli.exits import Exit, fail
from nodeevictor.cli.session import Session
from nodeevictor.kube.client import FIELD_MANAGER
from nodeevictor.kube.errors import ApiError

TO_PAUSE = "nodeevictor-pauser or nodeevictor-operator"
TO_FORCE = "nodeevictor-operator"


async def annotate(
    session: Session,
    path: str,
    annotations: Mapping[str, str | None],
    *,
    role: str,
    uid: str | None = None,
    dry_run: bool = False,
) -> None:
    """Set or remove annotations. With a `uid`, it fails on a new object of the same name."""
    metadata = {"annotations": annotations, **({"uid": uid} if uid else {})}
    try:
        await session.kube.call(
            "PATCH",
            path,
            body={"metadata": metadata},
            params={"fieldManager": FIELD_MANAGER, **({"dryRun": "All"} if dry_run else {})},
            content_type="application/merge-patch+json",
        )
    except ApiError as error:
        if error.code != 403:
            raise
        _, is_ours, why = error.message.partition("'nodeevictor-pausers' denied request: ")
        if is_ours:
            fail(why, Exit.CLUSTER)
        if "cannot patch" in error.message:
            fail(f"{error.message}. This needs the role {role}", Exit.CLUSTER)
        raise
