"""Grafana's rollout-operator as a contender, which lets one whole zone of a workload go."""

import contextlib
import shutil
from collections.abc import AsyncIterator
from pathlib import Path

from benchmarks.stage import NAME, BenchmarkError
from nodeevictor.kube.client import Json
from nodeevictor.lab.cluster import Lab
from nodeevictor.lab.host.addresses import LOOPBACK
from nodeevictor.lab.host.processes import bare_environment, last_line
from nodeevictor.lab.objects import manifest
from tests.support import own_network
from tests.support.definitions import define

PROGRAM = "rollout-operator"
GROUP = {"rollout-group": NAME}  # the label of each zone's StatefulSet, and of its pods
_API, _KIND = "rollout-operator.grafana.com", "ZoneAwarePodDisruptionBudget"


def find() -> str | None:
    """The program, if it can run here. It listens on every address, so it needs its own network."""
    return shutil.which(PROGRAM) if own_network.is_available() else None


@contextlib.asynccontextmanager
async def guarding(lab: Lab, program: str, namespace: str) -> AsyncIterator[None]:
    port, log = lab.addresses.take_port(), lab.logs / f"{PROGRAM}.log"
    home = lab.folder / PROGRAM
    home.mkdir()
    log.unlink(missing_ok=True)  # it tells when the program has started
    budget = {"maxUnavailablePercentage": 100, "selector": {"matchLabels": GROUP}}
    await define(lab, f"{_API}/v1", _KIND)
    await lab.apply(
        manifest(f"{_API}/v1", _KIND, NAME, namespace, spec=budget), _webhook(namespace, port)
    )
    flags = {
        "kubernetes.api-url": f"https://{LOOPBACK}:{lab.control_plane.port}",
        "kubernetes.config-file": lab.kubeconfig_of_user(PROGRAM),
        "kubernetes.namespace": namespace,
        "server-tls.enabled": "true",
        "server-tls.port": port,
        "server-tls.self-signed-cert.dns-name": "localhost",
    }
    argv = [Path(program).absolute(), *(f"-{name}={value}" for name, value in flags.items())]
    env, api = bare_environment(home), lab.control_plane.port
    async with own_network.run(argv, port=api, serves=port, env=env, log=log, folder=home) as it:

        def has_started() -> bool:
            if it.returncode is not None:
                raise BenchmarkError(f"{PROGRAM} exited: {last_line(log)}")
            return "reconcile done" in log.read_text()

        await lab.until(has_started, f"{PROGRAM} has started")
        yield


def _webhook(namespace: str, port: int) -> Json:
    rule = {
        "operations": ["CREATE"],
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "resources": ["pods/eviction"],
    }
    entry = {
        "name": f"evictions.{_API}",
        "clientConfig": {"url": f"https://localhost:{port}/admission/pod-eviction"},
        "rules": [rule],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    }
    api, kind = "admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration"
    body = manifest(api, kind, PROGRAM, webhooks=[entry])
    # By these labels it finds the registration, and puts its certificate in.
    body["metadata"]["labels"] = {
        "grafana.com/inject-rollout-operator-ca": "true",
        "grafana.com/namespace": namespace,
    }
    return body
