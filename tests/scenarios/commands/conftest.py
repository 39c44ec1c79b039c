import asyncio

import pytest
import typer

from nodeevictor.cli.session import Session, Target
from nodeevictor.kube.resources import NODES
from tests.simulation.network import Link


@pytest.fixture
def link(lab):
    """A person's connection to the API server, which a test can cut."""
    link = Link(lab.api, lab.journal, lab.rng, "a-person")
    link.usual_lag = 0.001
    return link


@pytest.fixture
def session(link):
    return Session(link.client(), Target())


@pytest.fixture
def label(lab):
    async def put(pool, *nodes):
        for node in nodes:
            await lab.kube.patch(NODES.path(name=node), {"metadata": {"labels": {"pool": pool}}})

    return put


class Console:
    """Runs a command's work beside the test, and keeps what the latest one has printed."""

    def __init__(self, lab, capsys):
        self._lab, self._capsys, self._text = lab, capsys, ""

    @property
    def text(self):
        self._text += "".join(self._capsys.readouterr())
        return self._text

    def start(self, work):
        async def to_its_end():
            try:
                await work
            except typer.Exit as ending:
                return ending.exit_code
            return 0

        self._capsys.readouterr()
        self._text, self.task = "", asyncio.create_task(to_its_end())

    async def hears(self, words):
        await self._lab.until(lambda: words in self.text or self.task.done(), words, 900)
        assert (words in self.text, self.task.done()) == (True, False), self.text

    async def exits(self, code):
        assert await self.task == code, self.text
        return self.text

    async def run(self, work, code):
        self.start(work)
        return await self.exits(code)


@pytest.fixture
def console(lab, capsys):
    return Console(lab, capsys)


@pytest.fixture
def old(lab, env, nodes, label):
    """Three guarded members on local disks, in the zones a, b and c of the old pool."""
    lab.run(label("old", *nodes))
    members = lab.run(env.stateful_set(storage="local"))
    lab.run(env.guard(strategy="Rebuild", deleteClaims=True))
    return members


@pytest.fixture
def new(lab, old, add_nodes):
    return lab.run(add_nodes("a", "b", "c", labels={"pool": "new"}))
