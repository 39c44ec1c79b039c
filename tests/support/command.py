"""One of our commands as a process, by default with the rights that the chart gives its hook."""

import itertools
from dataclasses import dataclass
from pathlib import Path

from nodeevictor.lab.host.processes import Process
from tests.support.drain_env import SYSTEM

_serial = itertools.count()


@dataclass
class Command:
    process: Process
    log: Path

    @classmethod
    async def start(cls, lab, folder, *args, kubeconfig=None):
        kubeconfig = kubeconfig or await lab.kubeconfig_of(SYSTEM, "nodeevictor")
        log = folder / f"command-{next(_serial)}"
        argv = [*args, "--kubeconfig", kubeconfig]
        return cls(await lab.launcher.start(argv, env={}, log=log), log)

    @property
    def output(self):
        return self.log.read_text()

    async def exits(self, code):
        assert await self.process.wait() == code, self.output
        return self.output
