"""Which pods are a workload's."""

import pytest

from nodeevictor.model.selectors import PodSelector, Selector
from tests.support.objects import pod

OURS = {"app": "web", "pod-template-hash": "abc"}
SET = "ReplicaSet/web-abc"


@pytest.mark.parametrize(
    ("candidate", "expected"),
    [
        (pod("web-abc-1", owner=SET, labels=OURS), True),
        (pod("web-stray", labels=OURS), True),
        (pod("web-api-abc-1", owner="ReplicaSet/web-api-abc", labels=OURS), False),
        (pod("web-migrate-1", owner="Job/web-migrate", labels=OURS), False),
        (pod("web-other", labels={}), False),
    ],
)
def test_a_pod_is_ours_by_its_owner_or_else_by_its_labels(candidate, expected):
    scope = PodSelector(
        selector=Selector({"app": "web"}), owner_kind="Deployment", owner_name="web"
    )
    assert scope.includes(candidate) is expected
