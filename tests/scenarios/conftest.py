"""Runs these tests on simulated time, with fixtures named as those of the real control plane.

So a test that is imported into tests/integration runs there on the real one, unchanged.
"""

import inspect
import itertools

import pytest

from nodeevictor.lab.node_group import NodeGroup
from tests.support.simulated.lab import SimulatedEnv, SimulatedLab
from tests.support.simulated.proxy import Proxy


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if not (lab := pyfuncitem.funcargs.get("simulated_lab")):
        return None
    test = inspect.unwrap(pyfuncitem.obj)  # from pytest-asyncio's wrapper
    lab.run(
        test(**{name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters})
    )
    lab.check()
    return True


@pytest.fixture
def simulated_lab(tmp_path):
    with SimulatedLab(tmp_path).running() as lab:
        yield lab


@pytest.fixture
def lab(simulated_lab):
    return simulated_lab


@pytest.fixture
def namespace(lab):
    lab.run(lab.create_namespace("test"))
    return "test"


@pytest.fixture
def env(lab, namespace):
    return lab.run(SimulatedEnv(lab, namespace).__aenter__())


@pytest.fixture
def proxy(lab):
    return Proxy(lab.loop)


@pytest.fixture
def add_nodes(lab, namespace):
    """Numbers the nodes afresh, so that no test depends on those before it."""
    numbers = itertools.count(1)

    async def add(*zones, **options):
        names = [f"node-{zone}-{next(numbers)}" for zone in zones]
        for name, zone in zip(names, zones, strict=True):
            await lab.add_node(name, zone, **options)
        return names

    return add


@pytest.fixture
def nodes(lab, add_nodes):
    """The names of three nodes, in the zones a, b and c."""
    return lab.run(add_nodes("a", "b", "c"))


@pytest.fixture
def group(lab, namespace):
    """A node group of three, in the zones a, b and c."""
    group = NodeGroup(lab, "pool", "abc")
    lab.run(group.create())
    return group


@pytest.fixture
def pods(lab, env, nodes, add_nodes, storage):
    """Three members, one in each zone, with a spare node in each."""
    members = lab.run(env.stateful_set(storage=storage))
    lab.run(add_nodes("a", "b", "c"))
    return members
