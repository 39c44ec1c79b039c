"""Connects a command to the cluster, and turns each failure into one line."""

import asyncio
import logging
import os
import shlex
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec

from nodeevictor.cli.exits import Exit, fail
from nodeevictor.kube.client import Kube, connect
from nodeevictor.kube.credentials import DEFAULT_KUBECONFIG, resolve_context
from nodeevictor.kube.errors import ApiError, KubeError, UnreachableError
from nodeevictor.kube.resources import Resource
from nodeevictor.upgrade.errors import MissingCrdError, UnknownNameError
from nodeevictor.upgrade.live.listing import list_objects

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Target:
    """The cluster, as the user named it."""

    kubeconfig: str | None = None
    context: str | None = None

    def command(self, program: str, *arguments: str) -> str:
        """Return a `kubectl` or `nodeevictor` command to paste, which goes to this same cluster."""
        flags = [f"--kubeconfig={self.kubeconfig}"] if self.kubeconfig else []
        flags += [f"--context={self.context}"] if self.context else []
        return shlex.join([program, *arguments, *flags])


@dataclass(frozen=True, slots=True)
class Session:
    """A command's connection to the cluster, with the flags that chose that cluster."""

    kube: Kube
    target: Target

    async def list(
        self,
        resource: Resource,
        shape: type[T],
        namespace: str | None = None,
        *,
        selector: str = "",
        fields: str = "",
    ) -> list[T]:
        """Return the objects of a resource, in one namespace or in all."""
        return await list_objects(
            self.kube, resource, shape, namespace, selector=selector, fields=fields
        )


def run(kubeconfig: str | None, context: str | None, work: Callable[[Session], Awaitable[T]]) -> T:
    """Run `work` against the cluster and return its result. A failure ends the command."""
    # The client logs a credential plugin's failure with its traceback.
    logging.getLogger("kubernetes").setLevel(logging.CRITICAL)

    async def connected() -> T:
        file = _file(kubeconfig)
        # Pinned, so that `kubectl config use-context` cannot redirect a command that is waiting.
        async with connect(file, resolve_context(file, context)) as kube:
            return await work(Session(kube, Target(kubeconfig, context)))

    try:
        return asyncio.run(connected())
    except UnknownNameError as error:
        fail(str(error), Exit.USAGE)
    except MissingCrdError as error:
        install = Target(kubeconfig, context).command("kubectl", "apply", "-f", "-")
        fail(f"{error}: run nodeevictor crds | {install}", Exit.CLUSTER)
    except KubeError as error:
        fail(describe(error), Exit.CLUSTER)
    except msgspec.DecodeError as error:
        fail(f"the API server's answer cannot be read: {error}", Exit.CLUSTER)
    except KeyboardInterrupt:
        fail("interrupted", Exit.INTERRUPTED)


def describe(error: KubeError) -> str:
    """Return a failure of the Kubernetes client as one line for the user."""
    if isinstance(error, UnreachableError):
        return f"cannot reach the API server: {error}"
    if isinstance(error, ApiError) and error.code == 401:
        return "the API server does not accept your credentials: log in again"
    if isinstance(error, ApiError) and error.code == 403:
        return error.message
    return str(error)


def _file(kubeconfig: str | None) -> Path | None:
    """Return the kubeconfig to use. Like kubectl, it prefers ~/.kube/config to a pod's account."""
    if kubeconfig or os.environ.get("KUBECONFIG"):
        return Path(kubeconfig) if kubeconfig else None
    default = Path(DEFAULT_KUBECONFIG).expanduser()
    return default if default.is_file() else None
