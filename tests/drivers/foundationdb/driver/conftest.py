"""The driver's tests that need a cluster get the simulated one."""

from tests.scenarios.conftest import (
    add_nodes,
    lab,
    namespace,
    nodes,
    pytest_pyfunc_call,
    simulated_lab,
)

__all__ = ["add_nodes", "lab", "namespace", "nodes", "pytest_pyfunc_call", "simulated_lab"]
