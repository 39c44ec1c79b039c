"""The built-in driver in front of real etcd on local disks, under real drains."""

from tests.drivers.hook.etcd_cluster import EtcdCluster

_LISTEN_ON_THE_POD = """
import json, os, pathlib
file = pathlib.Path(os.environ["CONFIG"])
config = json.loads(file.read_text())
config["listen-client-urls"] += ",http://" + os.environ["POD_IP"] + ":2379"
file.write_text(json.dumps(config))
"""


class EtcdOnPodAddresses(EtcdCluster):
    """In the lab a member's name stands for a fixed address. In a cluster it is the pod's own."""

    def _fit_to_the_lab(self, spec):
        super()._fit_to_the_lab(spec)
        etcd = spec["template"]["spec"]["containers"][0]
        listen = f"&& python3 -c '{_LISTEN_ON_THE_POD}' && exec"
        etcd["command"][-1] = etcd["command"][-1].replace("&& exec", listen)
        address = {"fieldRef": {"fieldPath": "status.podIP"}}
        etcd["env"].append({"name": "POD_IP", "valueFrom": address})


async def test_etcd_keeps_every_write_through_a_reboot_and_a_lost_disk(env, lab, nodes, add_nodes):
    etcd = EtcdOnPodAddresses(lab, env.namespace)
    await etcd.start()  # its pods rejoin when empty. Their hook sidecar is not used
    pods = {pod.name: pod for pod in await env.wait_ready(3, "etcd")}
    section = {"matchLabels": {"app": "etcd"}}
    await env.guard("etcd", etcd=section, settle="1s")

    async with etcd.writing() as acknowledged:
        # Maintenance: the leadership moves first, and the member comes back with its disk.
        leader = pods[await etcd.leader()]
        first_id = await etcd.member_id(leader.name)
        await env.annotate_node(leader.node_name, "intent", "reboot")
        with lab.kubelet.hold_terminating(leader.name):
            drain = await lab.drain(leader.node_name)
            await env.wait_reason(leader.node_name, "Terminating")
            assert await etcd.leader() != leader.name  # and it has had no signal yet
        assert await drain.wait(60) == 0
        await lab.reboot_node(leader.node_name)
        await env.cordon(leader.node_name, False)
        await env.annotate_node(leader.node_name, "intent", None)
        await env.wait_clean({}, "etcd")
        assert await etcd.member_id(leader.name) == first_id

        # By default a node that may be destroyed is held.
        await add_nodes("a", "b", "c")
        first, second, _ = await env.wait_ready(3, "etcd")
        old_id = await etcd.member_id(first.name)
        await env.request(first)
        await env.wait_answer(first.name, 429, "NoSafeStrategy")
        assert await env.is_untouched(first)

        # Rebuild: the member comes back empty under a new ID, and the next one waits for that.
        await env.apply_policy("etcd", etcd=section | {"rejoinsWhenEmpty": True}, settle="1s")
        await env.wait_gone(first, 120)
        await env.wait_answer(first.name, 404)
        await env.request(second)
        await env.wait_answer(second.name, 429, "OtherZoneOpen")
        assert await env.is_untouched(second)
        await lab.destroy_node(first.node_name)
        await env.wait_gone(second, 120)
        assert await etcd.member_id(first.name) != old_id
        await env.wait_answer(second.name, 404)
        await lab.destroy_node(second.node_name)
        await env.wait_clean({}, "etcd", timeout=120)

    assert acknowledged
    for name in pods:
        assert acknowledged - await etcd.keys(name, "row/") == set()
