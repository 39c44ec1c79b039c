"""Finds the programs of FoundationDB and its operator, which no package registry ships."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import yaml

from nodeevictor.kube.client import Json
from nodeevictor.lab.errors import LabError
from nodeevictor.lab.foundationdb.layout import KIND
from nodeevictor.lab.host.processes import User, bare_environment, pod_user

PROGRAMS_VARIABLE = "NODEEVICTOR_LAB_FDB_PROGRAMS"
FILES_VARIABLE = "NODEEVICTOR_LAB_FDB_OPERATOR_FILES"
_WITHOUT_OPERATOR = "or use --backend server, whose operator is a stand-in"


@dataclass(frozen=True, slots=True)
class Programs:
    server: Path
    cli: Path

    @classmethod
    def find(cls) -> Self:
        advice = (
            "install foundationdb-server and foundationdb-clients from FoundationDB's own "
            "releases, or use --backend model"
        )
        return cls(_find("fdbserver", advice), _find("fdbcli", advice))


@dataclass(frozen=True, slots=True)
class OperatorPrograms:
    """All that the real operator and its pods need."""

    database: Programs
    operator: Path
    monitor: Path
    bwrap: Path
    version: str
    """The server's."""
    definition: Json
    """The operator's CRD of FoundationDBCluster."""

    @classmethod
    def find(cls) -> Self:
        database = Programs.find()
        operator = _find(
            "fdb-kubernetes-operator",
            f"give the operator's program `manager` that name, {_WITHOUT_OPERATOR}",
        )
        monitor = _find(
            "fdb-kubernetes-monitor",
            f"build it from FoundationDB's folder fdbkubernetesmonitor, {_WITHOUT_OPERATOR}",
        )
        bwrap = _find("bwrap", f"install the package bubblewrap, {_WITHOUT_OPERATOR}")
        definition = _read_definition()
        _run(bwrap, "--ro-bind", "/", "/", "true")  # some systems forbid user namespaces
        _run(operator, "--version")  # it needs libfdb_c.so
        if not (version := re.search(r"\(v(\d+\.\d+\.\d+)", _run(database.server, "--version"))):
            raise LabError(f"{database.server} --version names no version")
        return cls(database, operator, monitor, bwrap, version[1], definition)

    @property
    def folders(self) -> list[Path]:
        paths = (self.database.server, self.database.cli, self.operator, self.monitor)
        return sorted({each.parent for path in paths for each in (path, path.resolve())})


def _find(name: str, advice: str) -> Path:
    folders = os.environ.get(PROGRAMS_VARIABLE)
    if not (found := (folders and shutil.which(name, path=folders)) or shutil.which(name)):
        raise LabError(f"{name} is not on PATH or in ${PROGRAMS_VARIABLE}: {advice}")
    path, user = Path(found).absolute(), pod_user()
    if user and not (user.can_enter(path.parent) and user.can_enter(path.resolve().parent)):
        raise LabError(f"pods run as {user.name}, who cannot reach {path}: install it elsewhere")
    return path


def _read_definition() -> Json:
    if not (folder := os.environ.get(FILES_VARIABLE)):
        raise LabError(
            f"the operator's CRD is missing: set {FILES_VARIABLE} to a folder that has it as "
            f"crd.yaml, {_WITHOUT_OPERATOR}"
        )
    path = Path(folder, "crd.yaml")
    try:
        loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
        definition: Json = yaml.load(path.read_bytes(), loader)
        is_right = definition["spec"]["names"]["kind"] == KIND
    except OSError as error:
        raise LabError(f"cannot read the operator's CRD {path}: {error.strerror}") from None
    except (yaml.YAMLError, KeyError, TypeError):
        is_right = False
    if not is_right:
        raise LabError(f"{path} is not the CRD of {KIND}")
    return definition


def _run(program: Path, *args: str) -> str:
    """Runs a program as a pod would, and returns its output."""
    user: User | None = pod_user()
    try:
        done = subprocess.run(
            [program, *args],
            env=bare_environment(Path("/")),
            cwd="/",
            user=user.uid if user else None,
            group=user.gid if user else None,
            extra_groups=[] if user else None,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=60,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise LabError(f"cannot run {program}: {error}") from None
    if done.returncode:
        cause = " ".join(done.stderr.split())[:300] or f"exit code {done.returncode}"
        raise LabError(f"cannot run {program}: {cause}")
    return done.stdout
