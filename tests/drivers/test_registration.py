"""What every registered driver must bring with it. Each file is found by the driver's name."""

from pathlib import Path

import pytest

from nodeevictor.drivers.registry import DRIVERS

ROOT = Path(__file__).parents[2]


def test_every_package_of_a_driver_is_registered_under_its_own_name():
    packages = {each.parent.name for each in ROOT.glob("nodeevictor/drivers/*/__init__.py")}
    assert {name: info.name for name, info in DRIVERS.items()} == {
        name: name for name in packages - {"common"}
    }


@pytest.mark.parametrize(
    "pattern", ["tests/drivers/{}/model.py", "config/samples/{}.yaml", "docs/databases/{}.md"]
)
def test_every_driver_has_its_model_its_sample_and_its_page(pattern):
    assert [path for path in map(pattern.format, DRIVERS) if not (ROOT / path).is_file()] == []


def test_a_driver_declares_commands_exactly_if_its_role_allows_exec():
    for info in DRIVERS.values():
        may_exec = any(rule.allows("create", "pods/exec", "") for rule in info.permissions.role)
        assert may_exec == bool(info.exec_commands), info.name
