"""Stands in for `kubectl drain`."""

import asyncio

from nodeevictor.lab.drainers import client
from nodeevictor.lab.errors import WaitTimeoutError
from nodeevictor.lab.tasks import cancel

_RETRY = 5


class Drain:
    """Cordons, lists the pods once, asks for each by name until it is let go, and waits it out."""

    def __init__(self, kube, node):
        self.args = ("drain", node)
        self.stdout = self.stderr = self.last_complaint = ""
        self.returncode = None
        self._client = client.Client(kube)
        self._task = asyncio.create_task(self._run(node))

    @property
    def output(self):
        return self.stdout + self.stderr

    async def wait(self, timeout=None):
        await asyncio.wait([self._task], timeout=timeout)
        if not self._task.done():
            raise WaitTimeoutError(f"the drain runs after {timeout:g} s: {self.last_complaint}")
        self._task.result()
        return self.returncode

    async def kill(self):
        await cancel(self._task)

    async def _run(self, node):
        await self._client.cordon(node)
        pods = await self._client.pods_on(node)
        self.returncode = int(not all(await asyncio.gather(*map(self._see_off, pods))))

    async def _see_off(self, pod):
        while True:
            self.stdout += f"evicting pod {pod.namespace}/{pod.name}\n"
            answer = await self._client.evict(pod, client.eviction_of(pod))
            if answer.code in (client.EVICTED, client.NOT_FOUND):
                break
            self.last_complaint = answer.message
            if answer.code != client.TOO_MANY_REQUESTS:
                self.stderr += f"error when evicting {pod.name}: {answer.message}\n"
                return False
            self.stderr += f"error when evicting {pod.name} (will retry): {answer.message}\n"
            await asyncio.sleep(_RETRY)
        while answer.code == client.EVICTED and not await self._client.is_gone(pod):  # noqa: ASYNC110
            await asyncio.sleep(1)
        return True
