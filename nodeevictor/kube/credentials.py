"""Finds the API server and the credentials for it, through the official client's loaders."""

import os
from pathlib import Path

import yaml
from kubernetes.aio import config
from kubernetes.aio.client import Configuration

from nodeevictor.kube.errors import CredentialsError


def in_pod() -> bool:
    return "KUBERNETES_SERVICE_HOST" in os.environ


async def load_credentials(kubeconfig: Path | None) -> Configuration:
    """Reads them afresh: the given file, else $KUBECONFIG, the pod's account, or ~/.kube/config."""
    configuration = Configuration()
    files = str(kubeconfig) if kubeconfig else os.environ.get("KUBECONFIG", "")
    if not files and in_pod():
        try:
            config.load_incluster_config(configuration, try_refresh_token=False)
        except (config.ConfigException, OSError) as error:
            raise CredentialsError(f"cannot use the pod's service account: {error}") from None
        return configuration
    files = files or "~/.kube/config"
    if not any(Path(file).expanduser().is_file() for file in files.split(os.pathsep)):
        raise CredentialsError(f"kubeconfig {files} does not exist")
    try:
        await config.load_kube_config(
            files, client_configuration=configuration, persist_config=False
        )
    except yaml.YAMLError:
        # The parser's message quotes the file, which holds secrets.
        raise CredentialsError(f"kubeconfig {files} is not valid YAML") from None
    except (config.ConfigException, OSError) as error:
        raise CredentialsError(f"kubeconfig {files}: {error}") from None
    except (AttributeError, KeyError, TypeError, ValueError):
        raise CredentialsError(f"{files} is not a kubeconfig") from None
    return configuration
