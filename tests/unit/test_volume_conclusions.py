"""What `init` and `doctor` say of each volume: whether it holds data, and what becomes of it."""

import msgspec
import pytest

from nodeevictor.cli.onboarding.inventory import Inventory
from nodeevictor.cli.onboarding.volumes import conclude
from nodeevictor.cluster.durability import Catalog
from nodeevictor.kube import transforms
from nodeevictor.kube.objects import CsiDriver, Node, Pod, StorageClass, Volume
from nodeevictor.kube.workloads import Workload

HOST, ZONE, RACK = "kubernetes.io/hostname", "topology.kubernetes.io/zone", "example.com/rack"
OWN_KEY = "topology.example.com/zone"  # spelt like a zone, and each node has a value of its own
SURVIVES, DIES, DOUBT = "outlives its node", "dies with its node", "counts as a local disk"
WORKLOAD, PATRONI, OPENSEARCH = {"workload": {}}, {"patroni": {}}, {"opensearch": {}}
CLAIM = {"persistentVolumeClaim": {"claimName": "c"}}
ATTACHING = ("attaches.example.com", "lvm.hwameistor.io", "linstor.csi.linbit.com")


def csi(driver, *keys, modes=("ReadWriteOnce",), **attributes):
    spec = {"csi": {"driver": driver, "volumeAttributes": attributes}, "accessModes": modes}
    return spec | affinity(*keys)


def affinity(*keys):
    wanted = [{"key": key, "operator": "In", "values": ["0", "1"]} for key in keys]
    required = {"nodeSelectorTerms": [{"matchExpressions": wanted}]}
    return {"nodeAffinity": {"required": required}} if keys else {}


def conclusions(pod_spec, volume=None, *, policy=WORKLOAD, storage_class=None, sets=()):
    """By the name of the volume. The pod is as the daemon's cache keeps it."""
    labels = [{HOST: n, OWN_KEY: n, RACK: "0", ZONE: n} for n in "01"]
    nodes = [{"metadata": {"name": each[HOST], "labels": each}} for each in labels]
    drivers = [{"metadata": {"name": name}} for name in ATTACHING]
    drivers += [{"metadata": {"name": "mounts.example.com"}, "spec": {"attachRequired": False}}]
    catalog = Catalog.of(
        [msgspec.convert(storage_class or {"metadata": {"name": "fast"}}, StorageClass)],
        msgspec.convert(drivers, list[CsiDriver]),
        msgspec.convert(nodes, list[Node]),
    )
    spec = {"storageClassName": "fast", **(volume or csi("ebs.csi.aws.com", ZONE))}
    bound = {("", "c"): msgspec.convert({"metadata": {"name": "pv"}, "spec": spec}, Volume)}
    metadata = {"name": "db-0", "labels": {"controller-revision-hash": "new"}}
    pod = transforms.pod(msgspec.convert({"metadata": metadata, "spec": pod_spec}, Pod))
    inventory = Inventory(stateful_sets=sets, volumes=bound, catalog=catalog)
    return {each.volume: each for each in conclude([pod], policy, inventory)}


def pod_spec(*volumes, env=None):
    """Each volume is (name, source, mount path or None), and then the mount's options."""
    mounts = [
        {"name": name, "mountPath": path, **dict(*options)}
        for name, _, path, *options in volumes
        if path
    ]
    variables = [{"name": name, "value": value} for name, value in (env or {}).items()]
    return {
        "volumes": [{"name": name, **source} for name, source, *_ in volumes],
        "containers": [{"volumeMounts": mounts, "env": variables}],
    }


def host(path, kind=""):
    return {"hostPath": {"path": path, "type": kind}}


def with_data(found):
    return {name for name, each in found.items() if " holds data" in each.line}


DATA = ("data", CLAIM, "/srv")
EMPTY = {"emptyDir": {}}


@pytest.mark.parametrize(
    ("volume", "fate"),
    [
        (csi("localdisk.csi.acstor.io"), DIES),
        (csi("lvm.hwameistor.io"), DIES),
        (csi("lvm.hwameistor.io", ZONE), DIES),
        (csi("topolvm.io", "topology.topolvm.io/node"), DIES),
        (csi("hostpath.csi.k8s.io", modes=["ReadWriteMany"]), DIES),
        ({"local": {}} | affinity(HOST), DIES),
        ({"local": {}} | affinity(ZONE), DIES),
        ({"hostPath": {}} | affinity(HOST), DIES),
        ({"hostPath": {}}, "dies with its pod"),
        (csi("dobs.csi.digitalocean.com", "region"), SURVIVES),
        (csi("pd.csi.storage.gke.io", "topology.gke.io/zone", "disk-type.gke.io/pd-ssd"), SURVIVES),
        (csi("csi.hetzner.cloud", "csi.hetzner.cloud/location"), SURVIVES),
        (csi("rook-ceph.rbd.csi.ceph.com"), SURVIVES),
        (csi("notrbd.csi.ceph.com"), DOUBT),
        (csi("ebs.csi.aws.com", ZONE, HOST), DOUBT),
        ({"nfs": {}}, SURVIVES),
        ({"flexVolume": {}}, DOUBT),
        (csi("linstor.csi.linbit.com", "linbit.com/hostname"), DOUBT),
        (csi("linstor.csi.linbit.com", ZONE), DOUBT),
        (csi("driver.longhorn.io", numberOfReplicas="3"), SURVIVES),
        (csi("driver.longhorn.io", numberOfReplicas="1"), DOUBT),
        (csi("driver.longhorn.io", modes=["ReadWriteMany"]), DOUBT),
        (csi("attaches.example.com", ZONE), SURVIVES),
        (csi("attaches.example.com", RACK), SURVIVES),
        (csi("attaches.example.com"), DOUBT),
        (csi("attaches.example.com", OWN_KEY), DOUBT),
        (csi("attaches.example.com", ZONE, HOST), DOUBT),
        (csi("mounts.example.com", ZONE), DOUBT),
        (csi("unregistered.example.com", ZONE), DOUBT),
        (csi("mounts.example.com", modes=["ReadWriteMany"]), SURVIVES),
        (csi("mounts.example.com", OWN_KEY, modes=["ReadWriteMany"]), DOUBT),
    ],
)
def test_a_volume_outlives_its_node_only_on_evidence(volume, fate):
    found = conclusions(pod_spec(DATA), volume)["data"]
    assert f"It {fate}: " in found.line
    assert found.dies_with_node == (fate != SURVIVES)
    overrides = ("StorageClass fast with nodeevictor.io/storage=Network", "{data: Network}")
    assert all(each in found.line for each in overrides) == (fate == DOUBT)


@pytest.mark.parametrize(("copies", "fate"), [("3", SURVIVES), ("1", DOUBT), ("many", DOUBT)])
def test_the_number_of_copies_can_come_from_the_class(copies, fate):
    fast = {"metadata": {"name": "fast"}, "parameters": {"repl": copies}}
    found = conclusions(pod_spec(DATA), csi("io.openebs.csi-mayastor"), storage_class=fast)
    assert fate in found["data"].line


@pytest.mark.parametrize(
    ("driver", "annotation", "stated", "said"),
    [
        ("mounts.example.com", "Network", None, f"{SURVIVES}: the StorageClass fast says so"),
        ("mounts.example.com", " network", None, SURVIVES),
        ("ebs.csi.aws.com", "Local", None, f"{DIES}: the StorageClass fast says so"),
        ("ebs.csi.aws.com", "Netwrok", None, "'Netwrok', which is neither Local nor Network"),
        ("ebs.csi.aws.com", "", None, DOUBT),
        ("ebs.csi.aws.com", "Network", "Local", f"{DIES}: the policy says so"),
        ("topolvm.io", "Local", "Disposable", "holds no data, since the policy says so"),
    ],
)
def test_a_class_and_a_policy_can_say_otherwise(driver, annotation, stated, said):
    fast = {"metadata": {"name": "fast", "annotations": {"nodeevictor.io/storage": annotation}}}
    policy = WORKLOAD | {"volumes": stated and {"data": stated}}
    found = conclusions(pod_spec(DATA), csi(driver), policy=policy, storage_class=fast)
    assert said in found["data"].line


@pytest.mark.parametrize("policy", [WORKLOAD, PATRONI, OPENSEARCH, {"hook": {}}], ids=min)
@pytest.mark.parametrize(
    ("source", "mount", "holds_data"),
    [
        (host("/opt/certificates"), ("/certificates", {"readOnly": True}), False),
        (CLAIM, ("/reference", {"readOnly": True}), False),
        (host("/etc/localtime"), ("/etc/localtime",), False),
        (host("/opt/agent.sock", "Socket"), ("/agent.sock",), False),
        (host("/var/run/datadog", "DirectoryOrCreate"), ("/var/run/datadog",), False),
        (host("/opt/lock", "FileOrCreate"), ("/lock",), False),
        (host("/var/log/db"), ("/logs",), False),
        (host("/mnt/spare"), (None,), False),
        ({"ephemeral": {}}, ("/tmp",), False),
        (EMPTY, ("/cache",), False),
        (host("/mnt/wal"), ("/wal",), True),
        (host("/run/media/disk"), ("/wal",), True),
        (host("/run/../mnt/wal"), ("/wal",), True),
        (host("/running"), ("/wal",), True),
        (host("/dev/nvme1n1", "BlockDevice"), ("/dev/disk",), True),
        ({"ephemeral": {}}, ("/wal",), True),
        (CLAIM, ("/wal",), True),
    ],
)
def test_a_second_volume_holds_data_only_if_the_database_may_write_it_there(
    policy, source, mount, holds_data
):
    found = conclusions(pod_spec(DATA, ("pgdata", source, *mount)), policy=policy)
    assert with_data(found) == ({"data", "pgdata"} if holds_data else {"data"})


@pytest.mark.parametrize(
    "volume",
    [
        ("x", host("/var/log/kafka"), "/kafka"),
        ("x", host("/mnt/db.sqlite", "File"), "/db.sqlite"),
        ("x", {"ephemeral": {}}, "/tmp/kafka-logs"),
    ],
)
def test_what_looks_incidental_is_the_data_where_nothing_else_can_be(volume):
    assert with_data(conclusions(pod_spec(volume))) == {"x"}


@pytest.mark.parametrize(
    ("policy", "path", "env"),
    [
        (PATRONI, "/home/postgres/pgdata", None),
        (PATRONI, "/pgwal", {"PGDATA": "/srv/pg17"}),
        (PATRONI, "/opt/pg", {"PGDATA": "/opt/pg/17"}),
        (PATRONI, "/opt/postgres-data", None),
        (OPENSEARCH, "/usr/share/elasticsearch/data", None),
        (OPENSEARCH, "/second", {"path.data": "/srv,/second"}),
        ({"foundationdb": {}}, "/var/fdb/data", None),
        (WORKLOAD, "/srv/etcd", {"ETCD_DATA_DIR": "/srv/etcd/member"}),
        ({"hook": {"volumes": ["x"]}}, "/anywhere", None),
        (WORKLOAD | {"volumes": {"x": "Network"}}, "/anywhere", None),
    ],
)
def test_a_data_directory_on_an_empty_dir_dies_with_the_pod_beside_any_claim(policy, path, env):
    found = conclusions(pod_spec(DATA, ("x", EMPTY, path), env=env), policy=policy)
    assert "It dies with its pod" in found["x"].line


@pytest.mark.parametrize(
    ("policy", "volumes", "env"),
    [
        (PATRONI, [("zone", host("/etc/localtime"), "/etc/localtime")], None),
        (WORKLOAD, [DATA], {"PGDATA": "/var/lib/postgresql/data"}),
        ({"hook": {"volumes": ["dta"]}}, [DATA], None),
    ],
)
def test_data_that_is_on_no_volume_dies_with_the_pod(policy, volumes, env):
    found = conclusions(pod_spec(*volumes, env=env), policy=policy)
    assert "It dies with its pod" in found["the container's own file system"].line


def test_a_sidecar_with_the_databases_variables_changes_nothing():
    spec = pod_spec(DATA, ("home", EMPTY, "/home/postgres"), env={"PGDATA": "/srv/pg"})
    spec["containers"].append({"env": [{"name": "PGDATA", "value": "/srv/pg"}]})
    assert with_data(conclusions(spec, policy=PATRONI)) == {"data"}


def test_a_block_device_holds_data_and_a_path_that_only_an_init_container_tunes_does_not():
    spec = pod_spec(DATA, ("raw", CLAIM, None), ("tuned", host("/opt/tuning"), None))
    spec["containers"][0]["volumeDevices"] = [{"name": "raw", "devicePath": "/dev/raw"}]
    spec["initContainers"] = [{"volumeMounts": [{"name": "tuned", "mountPath": "/tuning"}]}]
    assert with_data(conclusions(spec)) == {"data", "raw"}


@pytest.mark.parametrize(("revision", "expected"), [("new", {"data"}), ("newer", {"data", "x"})])
def test_a_path_that_the_template_lacks_was_injected_unless_the_template_changed(
    revision, expected
):
    stateful_set = {
        "metadata": {"name": "db", "generation": 2},
        "spec": {"selector": {}, "template": {"spec": pod_spec(DATA)}},
        "status": {"observedGeneration": 2, "updateRevision": revision},
    }
    sets = [msgspec.convert(stateful_set, Workload)]
    found = conclusions(pod_spec(DATA, ("x", host("/opt/agent"), "/agent")), sets=sets)
    assert with_data(found) == expected
