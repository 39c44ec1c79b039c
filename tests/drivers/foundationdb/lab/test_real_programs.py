"""What `rehearse --backend real` says when a part of the real stack is missing."""

import json
import shutil
import tempfile
from pathlib import Path

import pytest

from nodeevictor.lab.foundationdb.layout import definition
from nodeevictor.lab.foundationdb.real.programs import (
    FILES_VARIABLE,
    PROGRAMS_VARIABLE,
    OperatorPrograms,
)
from tests.support.user import invoke

NAMES = ("fdbserver", "fdbcli", "fdb-kubernetes-operator", "fdb-kubernetes-monitor", "bwrap")


@pytest.fixture
def folder(monkeypatch):
    """Scripts in place of the programs, where the user that pods run as can reach them."""
    folder = Path(tempfile.mkdtemp(dir="/tmp"))
    folder.chmod(0o755)
    for name in NAMES:
        script(folder / name, "echo 'FoundationDB 7.3 (v7.3.79)'")
    (folder / "crd.yaml").write_text(json.dumps(definition()))
    monkeypatch.setenv("PATH", str(folder / "nothing"))
    monkeypatch.setenv(PROGRAMS_VARIABLE, str(folder))
    monkeypatch.setenv(FILES_VARIABLE, str(folder))
    yield folder
    shutil.rmtree(folder)


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def refusal(*options):
    done = invoke("rehearse", "--database", "foundationdb", "--backend", "real", *options)
    assert (done.exit_code, done.stdout) == (2, "")
    [line] = done.stderr.splitlines()
    return line


def test_the_setting_finds_the_programs_and_the_server_gives_the_version(folder):
    programs = OperatorPrograms.find()
    assert (programs.operator, programs.version) == (folder / "fdb-kubernetes-operator", "7.3.79")


@pytest.mark.parametrize("name", NAMES)
def test_a_missing_program_is_named_with_a_back_end_that_needs_none(folder, name):
    (folder / name).unlink()
    line = refusal()
    assert f"{name} is not on PATH or in ${PROGRAMS_VARIABLE}" in line
    assert f"--backend {'model' if name in NAMES[:2] else 'server'}" in line


@pytest.mark.parametrize("name", ["fdb-kubernetes-operator", "bwrap", "fdbserver"])
def test_a_program_that_cannot_start_gives_its_own_reason(folder, name):
    script(folder / name, "echo 'libfdb_c.so: cannot open' >&2; exit 127")
    assert refusal().endswith(f"cannot run {folder / name}: libfdb_c.so: cannot open")


@pytest.mark.parametrize("text", ["", "{", "- a", "spec: {names: {kind: FoundationDBBackup}}"])
def test_another_file_is_not_taken_for_the_crd(folder, text):
    (folder / "crd.yaml").write_text(text)
    assert "crd.yaml is not the CRD of FoundationDBCluster" in refusal()


def test_a_missing_crd_is_named(folder, monkeypatch):
    (folder / "crd.yaml").unlink()
    assert "crd.yaml: No such file or directory" in refusal()
    monkeypatch.delenv(FILES_VARIABLE)
    assert f"set {FILES_VARIABLE}" in refusal()


def test_triple_needs_five_nodes(folder):
    assert "needs --nodes 5 or more" in refusal("--redundancy", "triple", "--nodes", "4")
