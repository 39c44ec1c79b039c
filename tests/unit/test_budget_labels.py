"""What a PDB's selector says about roles, and how our own leaves other pods out."""

import msgspec
import pytest

from nodeevictor.cluster.pdb_labels import members_only, role_selected
from nodeevictor.kube.objects import Pod
from nodeevictor.model.selectors import Requirement, Selector
from nodeevictor.model.snapshot import LEADER, REPLICAS

EVERYONE = ("db-0", "db-1", "db-2")


@pytest.mark.parametrize(
    ("selector", "selected", "everyone", "role"),
    [
        (Selector({"spilo-role": "master"}), ["db-0"], EVERYONE, LEADER),
        (Selector({}, (Requirement("role", "In", ("Primary",)),)), ["db-0"], EVERYONE, LEADER),
        (Selector({"role": "replica"}), ["db-1", "db-2"], EVERYONE, REPLICAS),
        (
            Selector({}, (Requirement("role", "NotIn", ("master",)),)),
            ["db-1"],
            EVERYONE[:2],
            REPLICAS,
        ),
        (Selector({"pod-name": "db-0"}), ["db-0"], EVERYONE, ""),  # it only happens to lead
        (Selector({"role": "master"}), ["db-1"], EVERYONE, ""),  # a label that nobody moves
        (Selector({"spilo-role": "master"}), ["db-0"], EVERYONE[:1], ""),  # nobody can take over
    ],
)
def test_a_pdb_follows_a_role_only_if_it_names_it_and_the_database_agrees(
    selector, selected, everyone, role
):
    assert role_selected(selector, selected, ["db-0"], everyone) == role


def pod(**labels):
    return msgspec.convert({"metadata": {"name": "p", "labels": {"app": "db", **labels}}}, Pod)


@pytest.mark.parametrize("other", [pod(), pod(set="proxy"), pod(hash="1")])
def test_our_own_pdb_is_narrowed_by_any_label_that_tells_another_pod_from_the_members(other):
    members = [pod(set="a"), pod(set="b")]
    narrowed = members_only(Selector({"app": "db"}), members, [other])
    assert [narrowed.matches(p.metadata.labels) for p in (*members, other)] == [True, True, False]


def test_a_pod_with_a_members_very_labels_cannot_be_left_out():
    assert members_only(Selector({"app": "db"}), [pod()], [pod()]) is None
