"""The conditions of the registration's entries for a DELETE."""

import pytest

from nodeevictor.daemon.policy.deleters import Deleters
from nodeevictor.daemon.settings import Settings
from nodeevictor.daemon.webhook.deletion_entries import Draining, deletion_entries
from nodeevictor.daemon.webhook.pod_names import PodNames

PODS = PodNames({"db": "^(db-[0-9]+)$"}, {})


def expressions(*, pods=PODS, claims=("data-db-0",), nodes=("n1",)):
    draining = Draining(pods, {"db": claims}, nodes, is_partial=False)
    entries = deletion_entries({}, PODS, draining, Deleters.of(Settings()))
    return {c["name"]: c["expression"] for entry in entries for c in entry["matchConditions"]}


def names_of(length, count=1000):
    return [f"{number}-".ljust(length, "x") for number in range(count)]


@pytest.mark.parametrize(
    ("names", "broader"),
    [
        ({"claims": names_of(120)}, '(request.namespace in ["db"])'),
        ({"nodes": names_of(120)}, "'nodes' ? (true)"),
        ({"claims": names_of(60), "nodes": names_of(50)}, '(request.namespace in ["db"])'),
        (
            {"pods": PodNames(dict.fromkeys(names_of(8), "x" * 120), {})},
            '|| request.namespace in ["0-',
        ),
    ],
    ids=["claims", "nodes", "both", "pods"],
)
def test_names_that_do_not_fit_in_an_expression_give_way_to_a_broader_test(names, broader):
    found = expressions(**names)
    assert max(map(len, found.values())) <= 100_000
    assert broader in found["in-a-drain"]
    assert found["at-rest"] == f"!({found['in-a-drain']})"


def test_names_that_fit_are_listed():
    claims, nodes = names_of(40), names_of(45)
    closed = expressions(claims=claims, nodes=nodes)["in-a-drain"]
    assert f'"db/{claims[-1]}"' in closed
    assert f'"{nodes[-1]}"' in closed
