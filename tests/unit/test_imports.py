"""The shape of the package's imports, beyond the layers that import-linter holds."""

import graphlib

import grimp


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions and under TYPE_CHECKING count too."""
    graph = grimp.build_graph("nodeevictor", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(graphlib.TopologicalSorter(imports).static_order())  # or names the circle
    assert order.index("nodeevictor.model.names") < order.index("nodeevictor.daemon.app")
