"""Objects as a real API server returns them: with managed fields, images and full status."""

import hashlib
import uuid
from typing import Any

Json = dict[str, Any]
CREATED = "2025-01-06T08:00:00Z"
_IMAGES_ON_A_NODE = 30


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _uid(text: str) -> str:
    return str(uuid.UUID(_digest(text)[:32]))


def _fields(value: Any) -> Json:
    if isinstance(value, dict):
        return {f"f:{key}": _fields(each) for key, each in value.items()}
    if isinstance(value, list) and value and isinstance(value[0], dict):
        keys = (next((k for k in ("type", "name", "uid") if k in each), None) for each in value)
        return {
            f'k:{{"{key}":"{each[key]}"}}': {".": {}, **_fields(each)}
            for key, each in zip(keys, value, strict=True)
            if key
        }
    return {}


def _object(kind: str, name: str, namespace: str = "", *, meta: Json, **parts: Json) -> Json:
    managed = [
        {
            "manager": "kubelet" if part == "status" else "kube-controller-manager",
            "operation": "Update",
            "apiVersion": "v1",
            "time": CREATED,
            "fieldsType": "FieldsV1",
            "fieldsV1": _fields({part: content} | ({"metadata": meta} if part == "spec" else {})),
        }
        for part, content in parts.items()
    ]
    identity = {"name": name, **({"namespace": namespace} if namespace else {})}
    identity |= {"uid": _uid(f"{kind}/{namespace}/{name}"), "resourceVersion": "1"}
    metadata = identity | {"generation": 1, "creationTimestamp": CREATED, **meta}
    return {"kind": kind, "metadata": metadata | {"managedFields": managed}, **parts}


def _address(number: int) -> str:
    return f"10.{number >> 16 & 255}.{number >> 8 & 255}.{number & 255}"


def node_name(number: int) -> str:
    return f"ip-{_address(number).replace('.', '-')}.eu-west-1.compute.internal"


def node(number: int) -> Json:
    name, zone = node_name(number), f"eu-west-1{'abc'[number % 3]}"
    instance = f"i-{_digest(name)[:17]}"
    labels = {
        "beta.kubernetes.io/arch": "amd64",
        "beta.kubernetes.io/instance-type": "i4i.4xlarge",
        "beta.kubernetes.io/os": "linux",
        "eks.amazonaws.com/capacityType": "ON_DEMAND",
        "eks.amazonaws.com/nodegroup": f"storage-{number // 250}",
        "eks.amazonaws.com/nodegroup-image": "ami-0123456789abcdef0",
        "failure-domain.beta.kubernetes.io/region": "eu-west-1",
        "failure-domain.beta.kubernetes.io/zone": zone,
        "k8s.io/cloud-provider-aws": _digest("cluster")[:32],
        "kubernetes.io/arch": "amd64",
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "node.kubernetes.io/instance-type": "i4i.4xlarge",
        "topology.ebs.csi.aws.com/zone": zone,
        "topology.kubernetes.io/region": "eu-west-1",
        "topology.kubernetes.io/zone": zone,
    }
    annotations = {
        "alpha.kubernetes.io/provided-node-ip": _address(number),
        "csi.volume.kubernetes.io/nodeid": f'{{"ebs.csi.aws.com":"{instance}"}}',
        "node.alpha.kubernetes.io/ttl": "300",
        "volumes.kubernetes.io/controller-managed-attach-detach": "true",
    }
    room = {"cpu": "16", "ephemeral-storage": "104779756Ki", "memory": "129828920Ki", "pods": "234"}
    conditions = [
        {
            "type": kind,
            "status": str(kind == "Ready"),
            "lastHeartbeatTime": CREATED,
            "lastTransitionTime": CREATED,
            "reason": f"Kubelet{kind}",
            "message": f"kubelet is posting its {kind} status",
        }
        for kind in ("MemoryPressure", "DiskPressure", "PIDPressure", "Ready")
    ]
    images = (f"images.example/team/service-{n}" for n in range(_IMAGES_ON_A_NODE))
    status = {
        "capacity": room,
        "allocatable": room,
        "conditions": conditions,
        "addresses": [
            {"type": "InternalIP", "address": _address(number)},
            {"type": "InternalDNS", "address": name},
            {"type": "Hostname", "address": name},
        ],
        "nodeInfo": {
            "machineID": _digest(instance)[:32],
            "systemUUID": _uid(instance),
            "bootID": _uid(name),
            "kernelVersion": "6.1.119-129.201.amzn2023.x86_64",
            "osImage": "Amazon Linux 2023",
            "containerRuntimeVersion": "containerd://1.7.23",
            "kubeletVersion": "v1.33.0",
        },
        "images": [
            {"names": [f"{each}@sha256:{_digest(each)}", f"{each}:1.2.3"], "sizeBytes": 123456789}
            for each in images
        ],
    }
    meta = {"labels": labels, "annotations": annotations}
    spec = {"providerID": f"aws:///{zone}/{instance}"}
    return _object("Node", name, meta=meta, spec=spec, status=status)


def selector(app: str) -> Json:
    return {"app.kubernetes.io/name": "store", "app.kubernetes.io/instance": app}


def _pod_spec(app: str) -> Json:
    size = {"cpu": "4", "memory": "32Gi"}
    check = {"httpGet": {"path": "/ready", "port": 8008}, "periodSeconds": 10, "timeoutSeconds": 1}
    containers = [
        {
            "name": name,
            "image": f"images.example/team/{name}:1.2.3",
            "ports": [{"name": name, "containerPort": 8008, "protocol": "TCP"}],
            "env": [{"name": f"STORE_SETTING_{n}", "value": f"{app}-{n}"} for n in range(5)],
            "resources": {"limits": size, "requests": size},
            "volumeMounts": [{"name": "data", "mountPath": "/var/lib/store"}],
            "readinessProbe": check,
            "terminationMessagePath": "/dev/termination-log",
            "imagePullPolicy": "IfNotPresent",
        }
        for name in ("store", "exporter")
    ]
    tolerations = [
        {"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
        for key in ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
    ]
    return {
        "volumes": [{"name": "settings", "configMap": {"name": app, "defaultMode": 420}}],
        "containers": containers,
        "restartPolicy": "Always",
        "terminationGracePeriodSeconds": 30,
        "dnsPolicy": "ClusterFirst",
        "serviceAccountName": app,
        "schedulerName": "default-scheduler",
        "tolerations": tolerations,
    }


def pod(namespace: str, app: str, ordinal: int, node_number: int) -> Json:
    name, spec = f"{app}-{ordinal}", _pod_spec(app)
    unique = _digest(f"{namespace}/{name}")
    labels = selector(app) | {
        "apps.kubernetes.io/pod-index": str(ordinal),
        "controller-revision-hash": f"{app}-{_digest(app)[:10]}",
        "statefulset.kubernetes.io/pod-name": name,
    }
    owner = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": app, "controller": True}
    owner["uid"] = _uid(f"StatefulSet/{namespace}/{app}")
    token = {"sources": [{"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}}]}
    spec["nodeName"] = node_name(node_number)
    spec["volumes"] += [
        {"name": "data", "persistentVolumeClaim": {"claimName": f"data-{name}"}},
        {"name": f"kube-api-access-{unique[:5]}", "projected": token},
    ]
    kinds = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
    # Each pod has its own times, as in a cluster that has grown over months.
    hour = f"2025-01-{int(unique[:2], 16) % 28 + 1:02}T{int(unique[2:4], 16) % 24:02}"
    times = [f"{hour}:{int(unique[4:6], 16) % 60:02}:{s:02}Z" for s in (3, 1, 14, 14, 0)]
    status = {
        "phase": "Running",
        "conditions": [
            {"type": kind, "status": "True", "lastProbeTime": None, "lastTransitionTime": time}
            for kind, time in zip(kinds, times, strict=True)
        ],
        "hostIP": _address(node_number),
        "podIP": _address(int(unique[:6], 16)),
        "startTime": times[1],
        "containerStatuses": [
            {
                "name": each["name"],
                "state": {"running": {"startedAt": times[0]}},
                "lastState": {},
                "ready": True,
                "restartCount": 0,
                "image": each["image"],
                "imageID": f"{each['image']}@sha256:{_digest(each['image'])}",
                "containerID": f"containerd://{_digest(unique + each['name'])}",
                "started": True,
            }
            for each in spec["containers"]
        ],
        "qosClass": "Guaranteed",
    }
    meta = {"labels": labels, "ownerReferences": [owner], "creationTimestamp": times[-1]}
    meta["annotations"] = {"prometheus.io/scrape": "true", "checksum/settings": _digest(app)}
    return _object("Pod", name, namespace, meta=meta, spec=spec, status=status)


def started(anchor: Json) -> Json:
    """The pod as it is once admission has filled it in, and its kubelet has started it."""
    meta, like = anchor["metadata"], pod("", anchor["metadata"]["name"], 0, 0)
    status = like["status"] | {"containerStatuses": like["status"]["containerStatuses"][:1]}
    filled = _object(
        "Pod", meta["name"], meta["namespace"], meta=meta, spec=anchor["spec"], status=status
    )
    return anchor | filled


def claim_and_volume(namespace: str, app: str, ordinal: int, node_number: int) -> tuple[Json, Json]:
    name = f"data-{app}-{ordinal}"
    uid = _uid(f"PersistentVolumeClaim/{namespace}/{name}")
    common = {"accessModes": ["ReadWriteOnce"], "storageClassName": "nvme"}
    size, maker = {"storage": "1500Gi"}, "local.example/nvme"
    annotations = {
        "pv.kubernetes.io/bind-completed": "yes",
        "volume.kubernetes.io/selected-node": node_name(node_number),
        "volume.kubernetes.io/storage-provisioner": maker,
    }
    claim = _object(
        "PersistentVolumeClaim",
        name,
        namespace,
        meta={"labels": selector(app), "annotations": annotations},
        spec=common | {"resources": {"requests": size}, "volumeName": f"pvc-{uid}"},
        status={"phase": "Bound", "accessModes": ["ReadWriteOnce"], "capacity": size},
    )
    here = {"key": "kubernetes.io/hostname", "operator": "In", "values": [node_name(node_number)]}
    spec = common | {
        "capacity": size,
        "local": {"path": f"/mnt/disks/{uid}"},
        "claimRef": {"namespace": namespace, "name": name, "uid": uid},
        "persistentVolumeReclaimPolicy": "Delete",
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
    }
    meta = {"annotations": {"pv.kubernetes.io/provisioned-by": maker}}
    status = {"phase": "Bound"}
    return claim, _object("PersistentVolume", f"pvc-{uid}", meta=meta, spec=spec, status=status)


def stateful_set(namespace: str, app: str, replicas: int) -> Json:
    spec = {
        "replicas": replicas,
        "selector": {"matchLabels": selector(app)},
        "template": {"metadata": {"labels": selector(app)}, "spec": _pod_spec(app)},
        "volumeClaimTemplates": [{"metadata": {"name": "data"}}],
        "podManagementPolicy": "Parallel",
        "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"partition": 0}},
    }
    status = {"observedGeneration": 1, "updateRevision": f"{app}-{_digest(app)[:10]}"}
    return _object("StatefulSet", app, namespace, meta={}, spec=spec, status=status)


def service(namespace: str, app: str) -> Json:
    spec = {"clusterIP": "None", "selector": selector(app), "ports": [{"port": 8008}]}
    return _object("Service", app, namespace, meta={}, spec=spec)


def storage_class() -> Json:
    return _object("StorageClass", "nvme", meta={}) | {"provisioner": "local.example/nvme"}


def budget(namespace: str, app: str) -> Json:
    spec = {"maxUnavailable": 1, "selector": {"matchLabels": selector(app)}}
    status = {"disruptionsAllowed": 1}
    return _object("PodDisruptionBudget", app, namespace, meta={}, spec=spec, status=status)


def policy(namespace: str, app: str) -> Json:
    spec = {"workload": {"kind": "StatefulSet", "name": app}, "strategy": "Rebuild"}
    return _object("DrainPolicy", app, namespace, meta={}, spec=spec)


def namespace(name: str) -> Json:
    meta = {"labels": {"kubernetes.io/metadata.name": name}}
    return _object("Namespace", name, meta=meta, spec={})
