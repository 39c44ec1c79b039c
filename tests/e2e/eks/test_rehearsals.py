"""`nodeevictor rehearse --upgrade`: a copy takes three times EKS's deadline, and nobody helps."""

import pytest

from tests.e2e.lab.test_rehearsals import rehearse

pytestmark = [pytest.mark.lab, pytest.mark.timeout(2400)]
UPGRADE = (
    "--database foundationdb --drainer eks --upgrade --nodes 6 --deadline 10s --copy-time 30s "
    "--guarded-only"
)


def test_replace_moves_each_member_and_each_byte_once():
    run, _ = rehearse(UPGRADE)
    assert run["acknowledged"] > run["lost"] == 0
    assert (run["nodesReplaced"], run["attempts"], run["movesPerMember"]) == (6, 1, 1)
    assert run["timesCopied"] == 1


def test_update_is_started_again_until_it_passes():
    run, _ = rehearse(UPGRADE, "--method", "Update")
    assert run["acknowledged"] > run["lost"] == 0
    assert run["nodesReplaced"] == 6
    assert run["attempts"] > 1


def test_replace_makes_one_copy_under_faults():
    run, story = rehearse(UPGRADE, "--chaos")
    assert run["acknowledged"] > run["lost"] == 0
    assert run["nodesReplaced"] == 6
    assert "loseAwsAnswer on CreateNodegroup" in story
    assert story.count("EKS creates the node group") == 1
