"""Builds Go programs with `go install`, for the installer."""

import json
import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from nodeevictor.lab.errors import LabError

MANIFESTS_FOLDER = "config"  # where an operator's module keeps its CRDs and its role


def build(prefix: Path, specs: Sequence[str]) -> None:
    """Puts each MODULE@VERSION:FOLDER in the prefix's `bin`, and its manifests beside that."""
    for spec in specs:
        release, _, folder = spec.partition(":")
        module, _, version = release.partition("@")
        _go(prefix, "install", f"{module}/{folder}@{version}")
        source = Path(json.loads(_go(prefix, "mod", "download", "-json", release))["Dir"])
        # File by file, since a copy of the tree would be as read-only as Go's cache.
        for file in (source / MANIFESTS_FOLDER).rglob("*.yaml"):
            copy = prefix / file.relative_to(source)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)


def _go(prefix: Path, *args: str) -> str:
    if not (go := shutil.which("go")):
        raise LabError("go is not on PATH: install Go, which builds the operator")
    env = {**os.environ, "GOBIN": str(prefix / "bin"), "CGO_ENABLED": "0"}
    done = subprocess.run([go, *args], env=env, cwd=prefix, capture_output=True, text=True)
    if done.returncode:
        raise LabError("go: " + (done.stderr or done.stdout).strip().rpartition("\n")[2])
    return done.stdout
