"""`rehearse --database ceph`."""

import json
import subprocess
import sys

import pytest

from tests.drivers.ceph.installed import needs_ceph
from tests.support.user import invoke


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--backend", "model"], "only with --backend real"),
        (["--nodes", "5"], "only on 3 nodes"),
        (["--copy-time", "1m"], "takes no --copy-time"),
        (["--chaos"], "only with --database patroni"),
        ([], "ceph is not installed: on Debian or Ubuntu, run sudo apt-get install"),
    ],
)
def test_what_cannot_be_rehearsed_is_refused_in_one_line(options, cause, monkeypatch):
    monkeypatch.setattr("nodeevictor.lab.ceph.programs.shutil.which", lambda *_, **__: None)
    result = invoke("rehearse", "--database", "ceph", *options)
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1)
    assert cause in result.stderr


@pytest.mark.slow
@needs_ceph
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("volumes", ["local", "network"])
def test_a_guarded_upgrade_of_real_ceph_loses_nothing(volumes):
    command = [sys.executable, "-m", "nodeevictor", "rehearse", "--database", "ceph", "--json"]
    done = subprocess.run([*command, "--volumes", volumes], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    guarded = json.loads(done.stdout)["guarded"]
    assert (guarded["lost"], guarded["nodesReplaced"], guarded["mostZonesDown"]) == (0, 3, 1)
    assert guarded["acknowledged"] > 400
