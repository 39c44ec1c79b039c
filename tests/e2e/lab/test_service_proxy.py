"""The stand-in for kube-proxy."""

import asyncio
import contextlib

from nodeevictor.lab import workloads
from nodeevictor.lab.objects import SERVICES, manifest


async def test_a_cluster_ip_leads_to_ready_pods_alone(lab, namespace, nodes):
    port = lab.addresses.database_port
    container = {"ports": [{"name": "talk", "containerPort": port}]}
    await lab.apply(workloads.stateful_set("web", namespace, 2, container=container))
    spec = {"selector": {"app": "web"}, "ports": [{"port": port, "targetPort": "talk"}]}
    service = manifest("v1", "Service", "web", namespace, spec=spec)
    address = (await lab.kube.create(SERVICES.path(namespace), service))["spec"]["clusterIP"]

    async def ask():
        with contextlib.suppress(OSError):
            reader, writer = await asyncio.open_connection(address, port)
            with contextlib.closing(writer):
                return (await reader.read()).decode()
        return ""

    async def wait_answers(*names):
        async def are_given():
            return {await ask() for _ in range(4)} == set(names)

        await lab.until(are_given, f"the answers are {names}")

    async with contextlib.AsyncExitStack() as stack:
        for pod in await lab.wait_ready(namespace, 2):

            def answer(_, writer, name=pod.name):
                writer.write(name.encode())
                writer.close()

            server = await asyncio.start_server(answer, pod.status["podIP"], port)
            await stack.enter_async_context(server)
        await wait_answers("web-0", "web-1")
        lab.kubelet.hold_unready("web-0")
        await wait_answers("web-1")
        lab.kubelet.hold_unready("web-1")
        await wait_answers("")
