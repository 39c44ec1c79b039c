"""Fixtures for tests on the lab's real control plane. The lab is imported only when one runs."""

import gc
import itertools
import logging
import signal
import sys
import threading
from pathlib import Path
from unittest import mock

import hypothesis
import pytest
import structlog
from hypothesis.internal.conjecture import providers

_TESTS = Path(__file__).parent
_serial = itertools.count(1)
_LOG_LINES = 150


def pytest_configure():
    _make_hypothesis_repeatable()
    structlog.configure(logger_factory=_logger)
    # A shell's `&` has SIGINT ignored, and so would every command that a test interrupts.
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def _make_hypothesis_repeatable():
    hypothesis.settings.register_profile(
        "repeatable",
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=[hypothesis.HealthCheck.too_slow],
    )
    hypothesis.settings.load_profile("repeatable")
    # It mixes in the literals of whichever modules earlier tests have imported, seed or no seed.
    mock.patch.object(providers, "_get_local_constants", providers.Constants).start()


def _logger(*_):
    """A command that runs in a thread has sys.stdout, and the lab beside it must not log there."""
    is_the_labs = threading.current_thread() is threading.main_thread()
    return structlog.PrintLogger(sys.__stderr__ if is_the_labs else None)


def pytest_collection_finish():
    gc.collect()
    gc.freeze()  # or each full collection would stop the lab's stand-ins while it walks the modules


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    """Marks the slow tier: all of tests/e2e, and a driver's tests on the real control plane."""
    for item in items:
        if "lab" in item.fixturenames and "simulated_lab" not in item.fixturenames:
            item.add_marker(pytest.mark.lab)
        is_real = item.get_closest_marker("lab") is not None
        if item.path.is_relative_to(_TESTS / "e2e") or (
            is_real and item.path.is_relative_to(_TESTS / "drivers")
        ):
            item.add_marker(pytest.mark.slow)
        elif is_real and item.path.is_relative_to(_TESTS / "unit"):
            raise pytest.UsageError(f"{item.nodeid} needs the lab: move it to tests/integration")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Shows what the daemon and any drain said, under a test that fails."""
    report = yield
    lab = getattr(item, "funcargs", {}).get("lab")
    if report.failed and lab:
        outputs = [(daemon.log_file.name, daemon.log) for daemon in lab.daemons]
        outputs += [(" ".join(r.args), r.output) for r in lab.kubectl_runs if "drain" in r.args]
        pods = sorted(lab.logs.glob("nodeevictor-system_*.log"))
        outputs += [(log.name, log.read_text(errors="replace")) for log in pods]
        for title, text in outputs:
            report.sections.append((title, "\n".join(text.splitlines()[-_LOG_LINES:])))
        report.sections.append(("lab logs", str(lab.logs)))
    return report


@pytest.fixture(autouse=True)
def _logging_as_found():
    """A command run in this process binds the logs to a stream that closes with its test."""
    settings, root = structlog.get_config(), logging.getLogger()
    handlers, level = root.handlers[:], root.level
    yield
    structlog.configure(**settings)
    root.handlers[:] = handlers
    root.setLevel(level)
    logging.captureWarnings(False)


@pytest.fixture(scope="session")
async def lab(tmp_path_factory):
    """One control plane for each pytest process."""
    from nodeevictor.lab.cluster import Lab

    async with Lab(logs=tmp_path_factory.mktemp("lab-logs"), forks_daemons=True) as lab:
        yield lab


@pytest.fixture
async def namespace(lab):
    """A fresh namespace. Afterwards all that the test added to the lab is removed, nodes too."""
    from tests.support.scope import scope

    async with scope(lab):
        name = f"test-{next(_serial)}"
        await lab.create_namespace(name)
        yield name


@pytest.fixture
def add_nodes(lab, namespace):
    """`await add_nodes("a", "a", "b")` adds a node in each zone given, and returns their names."""

    async def add(*zones, **options):
        names = [f"node-{zone}-{next(_serial)}" for zone in zones]
        for name, zone in zip(names, zones, strict=True):
            await lab.add_node(name, zone, **options)
        return names

    return add


@pytest.fixture
async def nodes(add_nodes):
    """The names of three fresh nodes, in the zones a, b and c."""
    return await add_nodes("a", "b", "c")


@pytest.fixture
async def env(lab, namespace):
    from tests.support.drain_env import DrainEnv

    async with DrainEnv(lab, namespace) as env:
        yield env


@pytest.fixture
async def proxy(lab):
    from tests.support.proxy import Proxy

    async with Proxy(lab) as proxy:
        yield proxy


@pytest.fixture
async def group(lab, namespace):
    """Three nodes, in the zones a, b and c."""
    from nodeevictor.lab.node_group import NodeGroup

    group = NodeGroup(lab, "pool", "abc")
    await group.create()
    return group


@pytest.fixture
def storage():
    return "zonal"


@pytest.fixture
async def pods(env, nodes, add_nodes, storage):
    """Three members, one in each zone, with a spare node in each."""
    members = await env.stateful_set(storage=storage)
    await add_nodes("a", "b", "c")
    return members


@pytest.fixture(scope="session")
async def helm():
    from nodeevictor.lab.host import programs

    return await programs.install(programs.HELM)
