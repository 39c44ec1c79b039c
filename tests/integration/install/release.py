"""The chart as the real helm installs it, with a database beside it."""

from pathlib import Path

from nodeevictor.kube.client import Json
from nodeevictor.kube.resources import NAMESPACES, NODES, PODS, Resource
from nodeevictor.lab.host import programs
from tests.support.drain_env import SYSTEM, DrainEnv

CHART = str(Path(__file__).parents[3] / "deploy" / "chart")
GRANT = ("--set-json", 'namespaces={"db":["workload"]}')
_LEASE = Resource("coordination.k8s.io/v1", "leases").path(SYSTEM, "nodeevictor")
_DATABASE_ONLY = {"key": "dedicated", "value": "db", "effect": "NoSchedule"}


class Release:
    def __init__(self, lab):
        self.lab = lab
        self.env = DrainEnv(lab, "db")  # not entered: the chart brings the CRDs and the rights

    async def prepare_cluster(self):
        """Returns the database's pods. The daemon's can run only on the nodes `system-*`."""
        lab = self.lab
        for name in (SYSTEM, "db"):
            await lab.create_namespace(name)
        level = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        await lab.kube.patch(NAMESPACES.path(name=SYSTEM), {"metadata": {"labels": level}})
        for zone in "abc":
            await lab.add_node(f"system-{zone}", zone)
            await self._add_database_node(f"old-{zone}", zone)
        placement = {"nodeSelector": {"dedicated": "db"}, "tolerations": [_DATABASE_ONLY]}
        pods = await self.env.stateful_set(pod_spec=placement)
        for zone in "abc":
            await self._add_database_node(f"new-{zone}", zone)
        await self.env.add_budget(minAvailable=1)  # would let a drain through by itself
        return pods

    async def start_helm(self, verb, *args):
        helm = await programs.install(programs.HELM) / "helm"
        return await self.lab.start_client(helm, verb, "nodeevictor", *args, "-n", SYSTEM, "--wait")

    async def helm(self, verb, *args):
        run = await self.start_helm(verb, *args)
        assert await run.wait(300) == 0, run.output
        return run

    async def replicas(self):
        """The daemon's two pods, once no other is left."""
        selector = "app.kubernetes.io/component=daemon"

        async def settled():
            pods = await self.lab.pods(SYSTEM, selector)
            are_up = all(pod.is_ready and not pod.is_terminating for pod in pods)
            return len(pods) == 2 and are_up and pods

        return await self.lab.until(settled, "two replicas are left, both Ready", 120)

    async def leader(self):
        async def found():
            holder = (await self.lab.kube.get(_LEASE, Json))["spec"].get("holderIdentity", "")
            return next((p for p in await self.replicas() if holder.startswith(p.name)), None)

        return await self.lab.until(found, "a replica leads", 120)

    async def hook_says(self, text):
        async def found():
            for pod in await self.lab.pods(SYSTEM, "app.kubernetes.io/component=uninstall"):
                if pod.status["phase"] != "Pending":
                    log = await self.lab.kube.call("GET", PODS.path(SYSTEM, pod.name, "log"))
                    assert pod.status["phase"] == "Running", log.decode()
                    return text in log.decode() and log.decode()
            return None

        return await self.lab.until(found, f"the uninstall hook says {text}", 120)

    async def _add_database_node(self, name, zone):
        await self.lab.add_node(name, zone, labels={"dedicated": "db"})
        await self.lab.kube.patch(NODES.path(name=name), {"spec": {"taints": [_DATABASE_ONLY]}})
