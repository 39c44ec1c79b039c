"""Finds the API server and the credentials for it, through the official client's loaders."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import yaml
from kubernetes.aio import config
from kubernetes.aio.client import Configuration

from nodeevictor.kube.errors import CredentialsError

DEFAULT_KUBECONFIG = "~/.kube/config"


def in_pod() -> bool:
    """Whether this process runs in a Kubernetes pod."""
    return "KUBERNETES_SERVICE_HOST" in os.environ


async def load_credentials(kubeconfig: Path | None, context: str | None = None) -> Configuration:
    """Read the API server's address and credentials afresh.

    The first of these is used: the given file, $KUBECONFIG, the pod's account, ~/.kube/config.
    """
    configuration = Configuration()
    files = _files(kubeconfig, context)
    if not files:
        try:
            config.load_incluster_config(configuration, try_refresh_token=False)
        except (config.ConfigException, OSError) as error:
            raise CredentialsError(f"cannot use the pod's service account: {error}") from None
        return configuration
    context = resolve_context(kubeconfig, context)
    with _explaining(files):
        await config.load_kube_config(
            files, context=context, client_configuration=configuration, persist_config=False
        )
    return configuration


def resolve_context(kubeconfig: Path | None, context: str | None) -> str | None:
    """Return the context that kubectl would use, or None for the pod's account.

    Of several files, kubectl obeys the first current-context, and the Python client the last.
    """
    files = _files(kubeconfig, context)
    if not files:
        return None
    paths = [Path(file).expanduser() for file in files.split(os.pathsep)]
    if not any(path.is_file() for path in paths):
        raise CredentialsError(f"kubeconfig {files} does not exist")
    with _explaining(files):
        documents = [yaml.safe_load(path.read_bytes()) for path in paths if path.is_file()]
        current = next(filter(None, (each.get("current-context") for each in documents)), None)
        known = {entry["name"] for each in documents for entry in each.get("contexts") or ()}
        chosen = context or current
        if not chosen:
            raise CredentialsError(f"kubeconfig {files} has no current context")
        if chosen not in known:
            raise CredentialsError(f"kubeconfig {files} has no context {chosen}")
    return str(chosen)


def _files(kubeconfig: Path | None, context: str | None) -> str:
    """Return the paths of the kubeconfig files, or an empty string for the pod's account."""
    files = str(kubeconfig) if kubeconfig else os.environ.get("KUBECONFIG", "")
    return files or ("" if in_pod() and not context else DEFAULT_KUBECONFIG)


@contextlib.contextmanager
def _explaining(files: str) -> Iterator[None]:
    try:
        yield
    except yaml.YAMLError:
        # The parser's message quotes the file, which holds secrets.
        raise CredentialsError(f"kubeconfig {files} is not valid YAML") from None
    except (config.ConfigException, OSError) as error:
        raise CredentialsError(f"kubeconfig {files}: {error}") from None
    except (AttributeError, KeyError, TypeError, ValueError):
        raise CredentialsError(f"{files} is not a kubeconfig") from None
