"""A policy in a namespace that lacks a grant."""

import pytest

from nodeevictor.cluster.permissions import Permission, describe_missing, needed_permissions
from tests.support.drain_env import ACCOUNT

WORKLOAD = {"workload": {"kind": "StatefulSet", "name": "db"}}


def stopping(spec, **options):
    return {str(right) for right in needed_permissions(spec, **options) if not right.only_for}


@pytest.mark.parametrize(
    ("without", "spec", "more"),
    [
        (
            WORKLOAD,
            WORKLOAD | {"deleteClaims": True},
            {"delete persistentvolumeclaims", "delete pods"},
        ),
        ({"patroni": {"cluster": "a"}}, {"patroni": {"secret": "s"}}, {"get secrets"}),
        ({"hook": {"port": 1}}, {"hook": {"secret": "s"}}, {"get secrets"}),
        (
            WORKLOAD | {"budgets": "Leave"},
            WORKLOAD,
            {f"{verb} poddisruptionbudgets" for verb in ("create", "update", "delete")},
        ),
        (
            {"foundationdb": {"cluster": "a"}, "strategy": "Maintenance"},
            {"foundationdb": {"cluster": "a"}},
            {"patch foundationdbclusters"},
        ),
    ],
)
def test_a_right_is_needed_only_for_the_field_that_uses_it(without, spec, more):
    assert stopping(spec) - stopping(without) == more


def test_an_observer_is_stopped_only_by_what_it_cannot_read():
    assert stopping(WORKLOAD | {"deleteClaims": True}, observing=True) == {
        "get statefulsets",
        "list horizontalpodautoscalers",
    }


def test_the_command_names_each_role_once_and_quotes_the_user():
    missing = [
        Permission("patch", "pods"),
        Permission("create", "pods"),
        Permission("get", "secrets", role="r"),
    ]
    assert describe_missing(missing, "db", "a b; c") == (
        "nodeevictor may not patch/create pods, get secrets in db; run: kubectl -n db create "
        "rolebinding nodeevictor-guard --clusterrole nodeevictor-guard --user 'a b; c' && "
        "kubectl -n db create rolebinding r --clusterrole r --user 'a b; c'"
    )
    assert describe_missing([], "db", ACCOUNT) == ""
