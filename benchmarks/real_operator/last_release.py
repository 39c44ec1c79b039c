"""The last release's own code, roles and CRDs, taken from git."""

import contextlib
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import yaml

from benchmarks.stage import BenchmarkError
from nodeevictor.lab.cluster import Lab
from nodeevictor.lab.daemon import Daemon
from nodeevictor.lab.daemon.rights import install_rights

COMMIT = "37bed6a"
_ROOT = Path(__file__).parents[2]
_PROOF = "was-imported"


@contextlib.contextmanager
def checked_out() -> Iterator[Path]:
    command = ["git", "archive", COMMIT, "nodeevictor", "config", "deploy"]
    archive = subprocess.run(command, cwd=_ROOT, capture_output=True, check=False)
    if archive.returncode:
        raise BenchmarkError(f"this part needs commit {COMMIT}: {archive.stderr.decode().strip()}")
    with tempfile.TemporaryDirectory(prefix="nodeevictor-release-") as folder:
        tree = Path(folder)
        subprocess.run(["tar", "-x"], input=archive.stdout, cwd=tree, check=True)
        with (tree / "nodeevictor/__init__.py").open("a") as package:
            package.write(f"open({str(tree / _PROOF)!r}, 'w').close()\n")
        yield tree


async def start_daemon(lab: Lab, namespace: str, tree: Path) -> Daemon:
    account = await install_rights(lab, namespace, "foundationdb", tree / "deploy/rbac.yaml")
    definitions = (yaml.safe_load(path.read_text()) for path in (tree / "config/crd").iterdir())
    await lab.install_definitions(*definitions)
    daemon = lab.daemon(kubeconfig=account, env={"PYTHONPATH": str(tree)})
    await daemon.start()
    if not (tree / _PROOF).exists():
        raise BenchmarkError(f"the daemon did not run the code of {COMMIT}")
    return daemon
