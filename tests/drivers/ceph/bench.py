"""The real driver on the model of Ceph, with Rook's objects made by hand."""

import itertools
import json

from msgspec.structs import replace

from nodeevictor.model.drain_state import PrepareState
from nodeevictor.model.plan import Finish, Prepare
from tests.drivers.ceph.lab_model import commands
from tests.drivers.ceph.lab_model.cluster import Model, Server
from tests.drivers.ceph.stand_in import Site

HOST_PATH = {"name": "activate-osd", "hostPath": {"path": "/var/lib/rook"}}


class DriverHarness(Site):
    """A node with an OSD for each of `zones`, and a monitor on each of the last three."""

    def __init__(self, zones="aabc", *, domain="zone"):
        super().__init__(self._run)
        self.model, self.edits, self.writes = Model(domain=domain), {}, []
        self._serial = itertools.count()
        self.objects = {"nodes": [], "pods": [], "deployments": []}
        self.add_pod("rook-ceph-tools", {"app": "rook-ceph-tools"}, "elsewhere")
        nodes = [self.add_osd(zone) for zone in zones]
        for name, node in zip("abc", nodes[-3:], strict=True):
            self.add_monitor(name, node)
        self.wait(10)

    def add_osd(self, zone, node=None):
        node = node or self.add_node(zone)
        osd = self.model.add_osd(zone, node)
        self.model.start(osd)
        labels = {"app": "rook-ceph-osd", "ceph-osd-id": str(osd.number)}
        self.deploy(f"rook-ceph-osd-{osd.number}", labels, node, ROOK_OSD_UUID=osd.uuid)
        return node

    def add_monitor(self, name, node):
        self.model.monitors[name] = Server()
        self.model.start(self.model.monitors[name])
        self.deploy(f"rook-ceph-mon-{name}", {"app": "rook-ceph-mon", "mon": name}, node)

    def add_node(self, zone):
        name = f"node-{len(self.objects['nodes'])}"
        labels = {"topology.kubernetes.io/zone": zone, "kubernetes.io/hostname": name}
        self.objects["nodes"].append({"metadata": {"name": name, "labels": labels}})
        return name

    def deploy(self, name, labels, node, **env):
        spec = self.add_pod(name, labels, node)["spec"]
        containers = [{"env": [{"name": key, "value": each} for key, each in env.items()]}]
        template = {"metadata": {"labels": labels}, "spec": spec | {"containers": containers}}
        owner = {"kind": "CephCluster", "name": "rook-ceph", "controller": True}
        metadata = {"name": name, "labels": labels, "ownerReferences": [owner]}
        self.objects["deployments"].append({"metadata": metadata, "spec": {"template": template}})

    def add_pod(self, name, labels, node):
        serial = f"{next(self._serial):03}"
        metadata = {"name": f"{name}-{serial}", "uid": serial, "creationTimestamp": serial}
        pinned = {"nodeSelector": {"kubernetes.io/hostname": node}, "volumes": [HOST_PATH]}
        pod = {
            "metadata": metadata | {"labels": labels},
            "spec": {"nodeName": node, **pinned},
            "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
        }
        self.objects["pods"].append(pod)
        return pod

    def pod(self, member):
        prefix = f"rook-ceph-{member.replace('.', '-')}-"
        return next(p for p in self.objects["pods"] if p["metadata"]["name"].startswith(prefix))

    def server(self, member):
        kind, name = member.split(".")
        return self.model.osds[int(name)] if kind == "osd" else self.model.monitors[name]

    def evict(self, member):
        """Its next pod is Pending."""
        pod = self.pod(member)
        pod["metadata"]["uid"] += "+"
        pod["spec"]["nodeName"], pod["status"] = "", {"phase": "Pending"}
        self.model.stop(self.server(member))

    def bring_back(self, member, *, starts=True):
        pod = self.pod(member)
        pod["spec"]["nodeName"] = pod["spec"]["nodeSelector"]["kubernetes.io/hostname"]
        pod["status"] = self.objects["pods"][0]["status"]
        if starts:
            self.model.start(self.server(member), behind_for=6)

    def undeploy(self, member):
        self.objects["pods"].remove(self.pod(member))
        name = f"rook-ceph-{member.replace('.', '-')}"
        self.objects["deployments"] = [
            each for each in self.objects["deployments"] if each["metadata"]["name"] != name
        ]

    def wait(self, seconds):
        for _ in range(seconds):
            self.model.tick()
            self.now += 1

    async def watch(self, seconds, *moves):
        """A reading every 3 s."""
        readings = []
        for _ in range(seconds // 3):
            self.wait(3)
            readings.append(await self.read(*moves))
        return readings

    async def prepare(self, move):
        move = replace(move, prepare_state=PrepareState.STARTED)
        await self.driver.prepare(Prepare((move,), ()), await self.roster())
        return replace(move, prepare_state=PrepareState.DONE)

    async def finish(self, move, stage, *remaining):
        order = Finish((replace(move, stage=stage),), remaining)
        await self.driver.finish(order, await self.roster())

    def _run(self, command):
        """`edits` has, by a command's first words, other output or a change to its JSON."""
        edit = next((each for key, each in self.edits.items() if command.startswith(key)), None)
        if isinstance(edit, tuple):
            return edit
        if "noout" in command or "reweight" in command:
            self.writes.append(command)
        code, stdout, stderr = commands.run(self.model, command)
        if edit:
            edit(answer := json.loads(stdout))
            stdout = json.dumps(answer).encode()
        return code, stdout, stderr
