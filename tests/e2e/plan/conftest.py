import json

import pytest

from nodeevictor.kube import resources
from nodeevictor.lab.errors import WaitTimeoutError
from tests.support.command import Command
from tests.support.rights import bind


class Person:
    """Runs our commands with one of the chart's roles, and no other right."""

    def __init__(self, lab, folder, name):
        self._lab, self._folder = lab, folder
        self._kubeconfig = lab.kubeconfig_of_user(name, groups=())

    async def start(self, *args):
        return await Command.start(self._lab, self._folder, *args, kubeconfig=self._kubeconfig)

    async def run(self, code, *args):
        return await (await self.start(*args)).exits(code)

    async def plan(self, code, *args):
        return json.loads(await self.run(code, "plan", *args, "-o", "json"))

    async def hears(self, command, text):
        """Waits until the command has said this, and fails if it ends instead."""

        def has_said():
            assert command.process.returncode is None, command.output
            return text in command.output

        try:
            await self._lab.until(has_said, f"the command says {text}")
        except WaitTimeoutError as error:
            raise AssertionError(f"{error}. It said:\n{command.output}") from None


@pytest.fixture
def person(env, tmp_path):
    async def with_role(role):
        name = f"{role or 'nobody'}-{env.namespace}"
        if role:
            await bind(env.lab, name, f"nodeevictor-{role}")
        return Person(env.lab, tmp_path, name)

    return with_role


@pytest.fixture
def label(env):
    async def put(nodes, pool="old"):
        for node in nodes:
            changes = {"metadata": {"labels": {"pool": pool}}}
            await env.kube.patch(resources.NODES.path(name=node), changes)

    return put
