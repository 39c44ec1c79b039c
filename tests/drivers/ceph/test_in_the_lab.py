"""The daemon under the chart's rights, and the commands, with the model behind Rook's pods."""

import asyncio
import contextlib

from nodeevictor.lab.ceph.layout import CLUSTER, Layout, Place
from nodeevictor.lab.machines import volumes
from nodeevictor.lab.machines.images import IdleContainer
from nodeevictor.lab.objects import HOSTNAME_LABEL
from nodeevictor.lab.tasks import cancel
from tests.drivers.ceph.lab_model import commands
from tests.drivers.ceph.lab_model.cluster import WEIGHT, Model, Server
from tests.drivers.ceph.stand_in import command_of
from tests.support.user import User

IMAGE = "lab/ceph-model"


class Container(IdleContainer):
    def __init__(self, model, server):
        super().__init__()
        self._model, self._server = model, server

    async def wait(self):
        if self._server:
            self._model.start(self._server)
        try:
            return await super().wait()
        finally:
            if self._server:
                self._model.stop(self._server)

    async def exec(self, argv, stdout, stderr):
        code, output, _ = commands.run(self._model, command_of(argv))
        await stdout(output)
        return code


class Rook:
    def __init__(self, lab, namespace):
        self.model = Model(domain="zone")
        self._lab, self._layout = lab, Layout(namespace, "fsid", "ceph.conf")

    async def start(self, launch):
        labels, model = launch.pod.metadata.labels, self.model
        server = model.osds.get(int(labels.get("osd", -1))) or model.monitors.get(labels.get("mon"))
        return Container(model, server)

    async def add_osd(self, node, zone):
        osd = self.model.add_osd(zone, node)
        await self._deploy(*self._layout.osd(osd.number, osd.uuid, Place(zone, node)))

    async def add_osd_on_a_local_claim(self, node, zone):
        osd = self.model.add_osd(zone, node)
        claim, deployment = self._layout.osd(osd.number, osd.uuid, Place(zone))
        claim["spec"]["storageClassName"] = volumes.LOCAL
        deployment["spec"]["template"]["spec"]["nodeSelector"] = {HOSTNAME_LABEL: node}
        await self._lab.apply(claim)
        await self._deploy(deployment)

    @contextlib.asynccontextmanager
    async def running(self, nodes):
        self._lab.kubelet.images[IMAGE] = self
        ticking = asyncio.create_task(self._tick())
        try:
            for node, zone in zip(nodes, "abc", strict=True):
                self.model.monitors[zone] = Server()
                await self._deploy(*self._layout.monitor(zone, {zone: 1}, Place(zone, node)))
                await self.add_osd(node, zone)
            toolbox = self._layout.toolbox()
            toolbox["spec"]["template"]["spec"]["nodeName"] = nodes[-1]
            await self._deploy(toolbox)
            yield
        finally:
            await cancel(ticking)
            del self._lab.kubelet.images[IMAGE]

    async def _deploy(self, deployment):
        deployment["spec"]["template"]["spec"]["containers"][0]["image"] = IMAGE
        await self._lab.apply(deployment)

    async def _tick(self):
        while True:
            self.model.tick()
            await asyncio.sleep(0.1)


async def test_a_drain_is_planned_explained_emptied_and_undone(env, lab, nodes, add_nodes):
    rook, node = Rook(lab, env.namespace), nodes[0]
    user = await User.with_role(lab, "operator")
    async with rook.running(nodes):
        await lab.wait_ready(env.namespace, 7)
        (policy,) = (await user.data("init", "-n", env.namespace))["items"]
        await env.guard(**policy["spec"])

        async def is_said(text, *args):
            return text in " ".join((await user.out(*args, code=None)).split())

        async def hear(text, *args):
            await lab.until(lambda: is_said(text, *args), f"{args[0]} says: {text}")

        await hear("was healthy", "doctor", "-n", env.namespace)
        await hear("Add an OSD in the zone a", "plan", node)

        await rook.add_osd(*await add_nodes("a"), "a")
        osd = rook.model.osds[0]
        await lab.until(lambda: rook.model.osds[3].holds, "the new OSD has data")
        (pod,) = await lab.pods(env.namespace, "osd=0")
        rook.model.copy_seconds = 10**6
        await env.annotate_node(node, "evacuate", "true")
        await lab.until(lambda: osd.weight == 0, "the weight is 0")
        await hear("osd.0 is being emptied", "explain", node)
        await hear("left to copy", "explain", node)
        assert await env.is_untouched(pod)

        rook.model.copy_seconds = 1
        await env.wait_gone(pod, 120)
        assert not osd.holds

        async def has_ended():
            progress = (await env.state()).get("progress", {})
            return progress.get("emptied") and not progress.get("moves")

        await lab.until(has_ended, "the move has ended")
        assert osd.weight == 0
        await env.annotate_node(node, "evacuate", None)
        await lab.until(lambda: osd.weight == WEIGHT, "the OSD is back, with its weight")


async def test_an_osd_whose_local_claim_has_lost_its_node_is_to_be_purged(
    env, lab, nodes, add_nodes
):
    rook, (node,) = Rook(lab, env.namespace), await add_nodes("a")
    lab.cleaner.frees_claims = False
    async with rook.running(nodes):
        await rook.add_osd_on_a_local_claim(node, "a")
        await lab.wait_ready(env.namespace, 8)
        await env.guard(ceph={"cluster": CLUSTER})
        await lab.destroy_node(node)
        message = (await env.wait_event("StrandedClaim", "DrainPolicy", "db"))["message"]
    assert "its claim rook-ceph-osd-3 is bound to a node that is gone" in message
    assert "Rook's purge job" in message
    assert "Delete the claim" not in message
