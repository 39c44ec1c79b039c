"""What a drain does to each kind of volume, and to its claim, under the default policy."""

import asyncio

import pytest

from tests.simulation.api import Caller, Target
from tests.support.story import LOCAL, Story

CLAIMS, VOLUMES = "persistentvolumeclaims", "persistentvolumes"
HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
EBS = {"csi": {"driver": "ebs.csi.aws.com"}}


def affinity(**labels):
    wanted = [{"key": key, "operator": "In", "values": [value]} for key, value in labels.items()]
    return {"required": {"nodeSelectorTerms": [{"matchExpressions": wanted}]}} if labels else None


def claim(story, name="data-db-0"):
    return story.store.get(CLAIMS, "db", name)


def rewrite_volume(story, driver, **labels):
    spec = {"csi": {"driver": driver}, "nodeAffinity": affinity(**labels), "storageClassName": "x"}
    story.store.patch(VOLUMES, "", claim(story)["spec"]["volumeName"], {"spec": spec})


def add_volume(story, name, source, path, **mount):
    """To db-0, and to each pod that takes its place."""

    def inject(change):
        pod = change.new and change.new.body
        if pod and pod["metadata"]["name"] == "db-0" and "containers" not in pod["spec"]:
            asyncio.get_running_loop().call_soon(patch)

    def patch():
        if pod := story.store.get("pods", "db", "db-0"):
            mounts = [{"name": "data", "mountPath": "/pgdata"}]
            mounts += [{"name": name, "mountPath": path, **mount}]
            spec = {
                "volumes": [pod["spec"]["volumes"][0], {"name": name, **source}],
                "containers": [{"volumeMounts": mounts}],
            }
            story.store.patch("pods", "db", "db-0", {"spec": spec})

    story.store.followers["pods"].append(inject)
    patch()


def add_claim(story, name, path, spec):
    story.store.create(VOLUMES, "", {"metadata": {"name": f"pv-{name}"}, "spec": spec})
    body = {"metadata": {"name": name}, "spec": {"volumeName": f"pv-{name}"}}
    story.store.create(CLAIMS, "db", body)
    add_volume(story, name, {"persistentVolumeClaim": {"claimName": name}}, path)


def patroni(**policy):
    story = Story("patroni", volume=LOCAL, **policy)
    story.model.has_cleaner = False
    return story


async def is_rebuilt(story, machine):
    await story.wait(lambda: story.model.is_whole() and story.pod().machine is not machine, 300)
    return True


@pytest.mark.parametrize("driver", ["localdisk.csi.acstor.io", "lvm.hwameistor.io", "example.com"])
def test_the_only_copy_on_a_disk_with_no_node_affinity_is_held(driver):
    story = Story(size=1)

    @story.play
    async def _():
        pod = story.pod()
        rewrite_volume(story, driver)
        await asyncio.sleep(2)
        await story.evict()  # on an unmarked node, the next pod may start elsewhere too
        await asyncio.sleep(30)
        assert "The claim data-db-0 counts as a local disk" in await story.drain(pod.machine)
        story.annotate(pod.machine, "intent", "reboot")
        assert await story.drain(pod.machine)
        assert story.is_untouched(pod)


@pytest.mark.parametrize(
    ("driver", "labels"),
    [
        ("dobs.csi.digitalocean.com", {"region": "fra1"}),
        ("pd.csi.storage.gke.io", {ZONE: "", "disk-type.gke.io/pd-ssd": "true"}),
    ],
)
def test_a_cloud_volume_drains_whatever_its_affinity_is_called(driver, labels):
    story = Story()

    @story.play
    async def _():
        machine = story.pod().machine
        wanted = {key: value or machine.zone for key, value in labels.items()}
        for each in story.cluster.machines.values():
            story.patch_node(each, {"metadata": {"labels": wanted | {ZONE: each.zone}}})
        rewrite_volume(story, driver, **wanted)
        await asyncio.sleep(2)
        assert await story.drain(machine, 120) == ""


@pytest.mark.parametrize("way", ["class", "policy", "registration"])
def test_the_hold_on_an_unknown_driver_names_the_overrides_and_each_ends_it(way):
    story = Story()

    @story.play
    async def _():
        machine = story.pod().machine
        rewrite_volume(story, "example.com", **{ZONE: machine.zone})
        await asyncio.sleep(2)
        refusal = await story.drain(machine)
        assert "StorageClass x with nodeevictor.io/storage=Network" in refusal
        assert "volumes: {data: Network}" in refusal
        if way == "class":
            metadata = {"name": "x", "annotations": {"nodeevictor.io/storage": "Network"}}
            story.store.create("storageclasses", "", {"metadata": metadata})
        elif way == "policy":
            story.store.patch(
                "drainpolicies", "db", "p", {"spec": {"volumes": {"data": "Network"}}}
            )
        else:
            story.store.create("csidrivers", "", {"metadata": {"name": "example.com"}})
        assert await story.drain(machine, 120) == ""


def test_a_misspelt_local_volume_holds_the_drain_and_is_named():
    story = Story(volumes={"dta": "Local"})

    @story.play
    async def _():
        refusal = await story.drain(story.pod().machine)
        assert "no member has a volume named dta; the nearest is data" in refusal


@pytest.mark.parametrize(
    ("source", "mount"),
    [
        ({"path": "/etc/localtime"}, {"readOnly": True}),
        ({"path": "/opt/agent/apm.socket", "type": "Socket"}, {}),
    ],
)
def test_a_host_path_that_takes_no_data_holds_nothing(source, mount):
    story = Story()

    @story.play
    async def _():
        add_volume(story, "extra", {"hostPath": source}, source["path"], **mount)
        await asyncio.sleep(2)
        assert await story.drain(story.pod().machine, 120) == ""


def test_a_host_path_that_may_take_data_is_held_until_the_policy_says_that_it_does_not():
    story = Story()

    @story.play
    async def _():
        add_volume(story, "extra", {"hostPath": {"path": "/mnt/extra"}}, "/extra")
        await asyncio.sleep(2)
        machine = story.pod().machine
        assert "volumes: {extra: Disposable}" in await story.drain(machine)
        stated = {"spec": {"volumes": {"extra": "Disposable"}}}
        story.store.patch("drainpolicies", "db", "p", stated)
        assert await story.drain(machine, 120) == ""


@pytest.mark.parametrize("dies", ["never", "as the pod stops", "before the node goes"])
def test_patroni_on_local_disks_finishes_with_the_default_policy(dies):
    story = patroni()

    @story.play
    async def _():
        first, second = story.pod().machine, story.pod("db-1").machine
        if dies == "as the pod stops":
            story.store.followers["pods"].append(
                lambda change: (
                    change.new
                    and "deletionTimestamp" in change.new.body["metadata"]
                    and first.exists
                    and asyncio.get_running_loop().call_soon(story.kill_daemon)
                )
            )
            pod = story.pod()
            await story.drain(first, 120)
            assert not story.is_untouched(pod)
        else:
            assert await story.drain(first, 300) == ""
            await asyncio.sleep(60)
        assert "deletionTimestamp" not in claim(story)["metadata"]
        if dies != "never":
            story.kill_daemon()
        story.cluster.destroy(first)
        if dies != "never":
            await asyncio.sleep(60)
            story.start_daemon()
        assert await is_rebuilt(story, first)
        assert await story.drain(second, 300) == ""


@pytest.mark.parametrize("why", ["told to", "lost", "a reboot", "it came back", "a peer is down"])
def test_a_claim_is_kept(why):
    story = patroni(**({"deleteClaims": False} if why == "told to" else {}))

    @story.play
    async def _():
        machine, before = story.pod().machine, claim(story)
        if why == "a reboot":
            story.annotate(machine, "intent", "reboot")
            await asyncio.sleep(2)
        if why != "lost":
            assert await story.drain(machine, 300) == ""
        if why == "it came back":
            story.cordon(machine, on=False)
            await asyncio.sleep(180)
            assert story.pod().machine is machine
        if why == "a peer is down":
            story.model.crash(story.pod("db-1"), 1000, wipes=False)
            await asyncio.sleep(5)
        story.cluster.destroy(machine)
        await asyncio.sleep(400)
        assert claim(story) == before
        assert story.warnings("StrandedClaim")


def test_a_claim_is_kept_while_its_node_is_back_without_its_labels():
    story = patroni()

    @story.play
    async def _():
        machine, before = story.pod().machine, claim(story)
        assert await story.drain(machine, 300) == ""
        story.kill_daemon()
        story.cluster.destroy(machine)
        story.store.create("nodes", "", {"metadata": {"name": machine.name}, "spec": {}})
        story.start_daemon()
        await asyncio.sleep(300)
        assert claim(story) == before


def test_a_claim_goes_where_only_the_pods_affinity_names_the_node_of_its_disk():
    story = patroni()

    @story.play
    async def _():
        machine = story.pod().machine
        rewrite_volume(story, "localdisk.csi.acstor.io")
        await asyncio.sleep(2)
        assert await story.drain(machine, 300) == ""
        required = affinity(**{HOST: machine.name})["required"]
        pinned = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}
        story.store.patch("pods", "db", "db-0", {"spec": {"affinity": pinned}})
        story.cluster.destroy(machine)
        assert await is_rebuilt(story, machine)


@pytest.mark.parametrize("policy", [{}, {"deleteClaims": True}], ids=str)
def test_a_members_network_claim_goes_with_its_local_one(policy):
    story = patroni(**policy)

    @story.play
    async def _():
        machine = story.pod().machine
        add_claim(story, "wal", "/pgwal", EBS)
        assert await story.drain(machine, 300) == ""
        assert claim(story, "wal")
        story.cluster.destroy(machine)
        assert await is_rebuilt(story, machine)
        assert claim(story, "wal") is None


@pytest.mark.parametrize("stated", ["DeleteWithLocal", "Disposable"])
def test_a_network_claim_of_unknown_use_is_settled_before_the_member_leaves(stated):
    story = patroni(deleteClaims=True)

    @story.play
    async def _():
        pod = story.pod()
        add_claim(story, "other", "/other", EBS)
        assert "volumes: {other: DeleteWithLocal}" in await story.drain(pod.machine, 300)
        assert story.report(pod.machine)["reason"] == "ClaimKept"
        assert story.is_untouched(pod)
        story.store.patch("drainpolicies", "db", "p", {"spec": {"volumes": {"other": stated}}})
        assert await story.drain(pod.machine, 300) == ""
        story.cluster.destroy(pod.machine)
        assert await is_rebuilt(story, pod.machine)
        assert (claim(story, "other") is None) == (stated == "DeleteWithLocal")


def test_an_evacuation_keeps_the_claim_of_a_member_that_has_no_pod_to_find_a_place_for():
    story = Story(volume=LOCAL, strategy="Rebuild", deleteClaims=True)

    @story.play
    async def _():
        machine, before = story.pod().machine, claim(story)
        story.model._keep_pod = lambda member: None
        story.api.delete(Caller("someone"), Target("pods", "db", "db-0"), {})
        await story.wait(lambda: story.pod() is None)
        story.annotate(machine, "evacuate", "true")
        await asyncio.sleep(300)
        assert claim(story) == before


def test_a_share_for_backups_is_neither_deleted_nor_in_the_way():
    story = patroni()

    @story.play
    async def _():
        machine = story.pod().machine
        add_claim(story, "backups", "/backups", {"nfs": {}, "accessModes": ["ReadWriteMany"]})
        assert await story.drain(machine, 300) == ""
        story.cluster.destroy(machine)
        assert await is_rebuilt(story, machine)
        assert "deletionTimestamp" not in claim(story, "backups")["metadata"]


def test_a_disposable_local_claim_goes_alone_and_only_with_its_node():
    story = Story(volumes={"cache": "Disposable"})

    @story.play
    async def _():
        pod, before = story.pod(), claim(story)
        spec = {"local": {}, "nodeAffinity": affinity(**{HOST: pod.machine.name})}
        add_claim(story, "cache", "/cache", spec)
        story.cordon(pod.machine)
        await asyncio.sleep(420)
        assert story.is_untouched(pod)
        assert "its local claim cache" in story.report(pod.machine)["message"]
        for other in [m for m in story.cluster.machines.values() if m is not pod.machine]:
            story.cluster.set_taint(other, "full", "NoSchedule")  # as the claim would keep it off
        story.cluster.add_machine = lambda zone: None
        assert await story.drain(pod.machine, 120) == ""
        await asyncio.sleep(60)
        assert claim(story, "cache")
        story.cluster.destroy(pod.machine)
        await story.wait(lambda: claim(story, "cache") is None)
        assert claim(story) == before


def test_a_disk_that_the_policy_calls_local_is_held_once_its_pod_has_gone():
    story = Story(size=1, volumes={"data": "Local"})

    @story.play
    async def _():
        machine = story.pod().machine
        story.model._keep_pod = lambda member: None
        story.store.patch("statefulsets", "db", "db", {"spec": {"replicas": 0}})
        story.api.delete(Caller("controller"), Target("pods", "db", "db-0"), {})
        await asyncio.sleep(180)
        assert await story.drain(machine)


@pytest.mark.parametrize("path", ["/pgdata/backups", "/var/lib/postgresql", "/home/postgres"])
def test_a_share_of_backups_near_the_data_is_kept(path):
    story = patroni()

    @story.play
    async def _():
        machine = story.pod().machine
        add_claim(story, "backups", path, {"nfs": {}, "accessModes": ["ReadWriteMany"]})
        assert await story.drain(machine, 300) == ""
        story.cluster.destroy(machine)
        await story.wait(story.model.is_whole, 300)
        assert "deletionTimestamp" not in claim(story, "backups")["metadata"]


@pytest.mark.parametrize("path", ["/backups", "/pgdata/backups"])
def test_to_call_a_volume_network_is_no_leave_to_delete_it(path):
    story = patroni(volumes={"backups": "Network"})

    @story.play
    async def _():
        add_claim(story, "backups", path, {"csi": {"driver": "nas.example.com"}})
        assert "{backups: DeleteWithLocal}" in await story.drain(story.pod().machine, 120)


def test_a_pinned_pods_host_path_volume_is_held_without_the_pod():
    story = Story(size=1, volume=LOCAL)

    @story.play
    async def _():
        machine = story.pod().machine
        spec = {"local": None, "nodeAffinity": None, "hostPath": {"path": "/mnt/data"}}
        story.store.patch(VOLUMES, "", claim(story)["spec"]["volumeName"], {"spec": spec})
        story.store.patch("pods", "db", "db-0", {"spec": {"nodeSelector": {HOST: machine.name}}})
        await asyncio.sleep(70)
        story.model._keep_pod = lambda member: None
        story.api.delete(Caller("controller"), Target("pods", "db", "db-0"), {})
        await asyncio.sleep(120)
        assert "NoSafeStrategy" in await story.drain(machine)


@pytest.mark.parametrize("path", ["/tmp/kafka-logs", "/var/log/kafka"])
def test_a_disk_of_the_nodes_is_held_wherever_it_is_mounted(path):
    story = Story(size=1)

    @story.play
    async def _():
        add_volume(story, "nvme", {"hostPath": {"path": "/mnt/nvme0"}}, path)
        await asyncio.sleep(2)
        assert "NoSafeStrategy" in await story.drain(story.pod().machine)


def test_a_claim_on_a_new_node_of_an_old_name_is_named_in_the_hold():
    story = patroni()

    @story.play
    async def _():
        machine, second = story.pod().machine, story.pod("db-1").machine
        assert await story.drain(machine, 300) == ""
        story.kill_daemon()
        story.cluster.destroy(machine)
        metadata = {"name": machine.name, "labels": {HOST: machine.name, ZONE: machine.zone}}
        story.store.create("nodes", "", {"metadata": metadata, "spec": {}})
        story.start_daemon()
        await asyncio.sleep(60)
        assert "delete its claim data-db-0" in await story.drain(second)
