"""`nodeevictor rehearse` with each drainer, and against the 15-minute wall."""

import json
import re
import subprocess
import sys

import pytest

pytestmark = [pytest.mark.lab, pytest.mark.timeout(1500)]
SMALL = "--database foundationdb --nodes 3 --guarded-only"
WALL = f"{SMALL} --deadline 10s --copy-time 30s"


def rehearse(options, *more, code=0):
    """The guarded run's figures, and its story."""
    command = [sys.executable, "-m", "nodeevictor", "rehearse", "--json", *options.split(), *more]
    done = subprocess.run(command, capture_output=True, text=True)
    print(done.stderr, done.stdout)
    assert done.returncode == code
    return json.loads(done.stdout)["guarded"], done.stderr


def test_retried_upgrades_converge():
    run, story = rehearse(f"{WALL} --drainer eks --attempts 12")
    late = re.findall(r"(\S+) was not drained within", story.partition("reading the rows")[0])
    assert run["acknowledged"] > run["lost"] == 0
    assert (run["nodesReplaced"], run["mostZonesDown"]) == (3, 0)
    assert run["attempts"] == len(late) + 1
    assert len(set(late)) == 3  # no node's data met the deadline
    assert "admission webhook" not in story


def test_an_upgrade_after_an_evacuation_passes_first_time(tmp_path):
    page, wall = tmp_path / "report.html", f"{SMALL} --deadline 1s --copy-time 3s"
    run, story = rehearse(f"{wall} --drainer eks --evacuate", "--html", page)
    assert run["acknowledged"] > run["lost"] == 0
    assert (run["nodesReplaced"], run["attempts"], run["mostZonesDown"]) == (3, 1, 0)
    evacuation, _, upgrade = story.partition("the old nodes are evacuated")
    assert "the operator excludes" in evacuation
    assert "held:" not in upgrade
    for part in ("Rehearsal: foundationdb", "Rows lost", "node-a-1", "node-b-2", "node-c-3"):
        assert part in page.read_text()


@pytest.mark.parametrize(
    ("options", "replaced", "copies"),
    [
        ("--drainer eks-taint --copy-time 5s", 3, True),
        ("--drainer eks-minimal --volumes network", 3, False),
        ("--drainer karpenter --copy-time 5s", 3, True),
        ("--drainer cluster-autoscaler --copy-time 5s", 3, True),
        ("--drainer kured", 0, False),
        ("--drainer descheduler", 0, False),
    ],
)
def test_each_drainer_finishes_under_the_guard(options, replaced, copies):
    run, _ = rehearse(f"{SMALL} {options}")
    assert run["acknowledged"] > run["lost"] == 0
    assert run["targetsDone"] == run["targets"] >= 3
    assert (run["nodesReplaced"], run["bytesCopied"] > 0) == (replaced, copies)
    assert run["mostZonesDown"] <= 1


def test_a_forced_upgrade_loses_data_whatever_the_guard_does():
    run, story = rehearse(f"{SMALL} --drainer eks --deadline 3s --copy-time 2m --force", code=1)
    assert run["lost"] > 0
    assert "by force" in story


def test_patroni_is_evacuated_and_then_upgraded_first_time():
    run, _ = rehearse("--drainer eks --deadline 5s --copy-time 15s --evacuate --guarded-only")
    assert run["acknowledged"] > run["lost"] == 0
    assert (run["nodesReplaced"], run["attempts"], run["mostZonesDown"]) == (3, 1, 1)
