"""What one database is, by `init`, `doctor` and the daemon, on the real control plane."""

import yaml

from nodeevictor.kube import resources
from nodeevictor.lab import workloads
from nodeevictor.lab.machines import images
from nodeevictor.lab.objects import ZONE_LABEL, manifest
from tests.support.user import User

CRUNCHY = "postgres-operator.crunchydata.com"


def service(name, namespace, selector):
    spec = {"selector": selector, "clusterIP": "None"}
    return manifest("v1", "Service", name, namespace, spec=spec)


def claim(name, namespace):
    spec = {"storageClassName": "local", "accessModes": ["ReadWriteOnce"]}
    spec["resources"] = {"requests": {"storage": "1Gi"}}
    return manifest("v1", "PersistentVolumeClaim", name, namespace, spec=spec)


def mounting(name):
    main = {"name": "main", "image": images.IDLE}
    main["volumeMounts"] = [{"name": "data", "mountPath": "/data"}]
    volume = {"name": "data", "persistentVolumeClaim": {"claimName": name}}
    return {"containers": [main], "volumes": [volume]}


def operators_pod(name, namespace, zone, labels, owner=None):
    """A pod on a local claim, as an operator makes it with no StatefulSet."""
    spec = mounting(f"data-{name}") | {"nodeSelector": {ZONE_LABEL: zone}}
    pod = manifest("v1", "Pod", name, namespace, spec=spec)
    pod["metadata"]["labels"] = labels
    if owner:
        kind, owner_name = owner.split("/")
        # No test may define this group, or the garbage collector would delete the pod.
        reference = {"apiVersion": "undefined.example/v1", "kind": kind, "name": owner_name}
        pod["metadata"]["ownerReferences"] = [reference | {"uid": owner_name, "controller": True}]
    return claim(f"data-{name}", namespace), pod


async def failures(user, namespace):
    result = await user.data("doctor", "-n", namespace, code=None)
    return [each["message"] for each in result["findings"] if each["result"] == "fail"]


async def proposals(user, namespace):
    """By name, with the Rebuild that `init` offers."""
    text = (await user.out("init", "-n", namespace)).replace("# strategy:", "strategy:")
    return {each["metadata"]["name"]: each["spec"] for each in yaml.safe_load_all(text)}


async def test_a_stateful_set_for_each_zone_is_one_database(lab, env, nodes, add_nodes):
    here, user = env.namespace, await User.with_role(lab, "operator")
    for zone in "abc":
        labels = {"app": "ring", "rack": zone}
        options = {"labels": labels, "pod_spec": {"nodeSelector": {ZONE_LABEL: zone}}}
        await lab.apply(
            workloads.stateful_set(f"ring-{zone}", here, 2, storage_class="local", **options)
        )
    await lab.apply(service("ring", here, {"app": "ring"}))
    pods = await env.wait_ready(6, "ring")
    await add_nodes("a", "b", "c")
    found = await proposals(user, here)
    selected = {"workload": {"selector": {"matchLabels": {"app": "ring"}}}}
    assert found == {"ring": selected | {"strategy": "Rebuild"}}

    # A policy for each set fails doctor, and they take turns all the same.
    for zone in "abc":
        await env.guard(f"ring-{zone}")
    (split,) = await failures(user, here)
    assert "sharing the Service ring, but the DrainPolicies ring-a, ring-b, ring-c split" in split
    assert "ring replaces the DrainPolicy ring-a, ring-b, ring-c" in await user.out(
        "init", "-n", here
    )
    for zone in "abc":
        await env.apply_policy(f"ring-{zone}", strategy="Rebuild", deleteClaims=True)
    with lab.kubelet.hold_unready("ring-a-0", only_new=True):
        await env.annotate_node(nodes[0], "evacuate", "true")
        await env.wait_gone(pods[0])
        await env.annotate_node(nodes[1], "evacuate", "true")
        assert "same database" in (await env.wait_reason(nodes[1], "OtherZoneOpen"))["message"]
        await env.annotate_node(nodes[1], "evacuate", None)
    await env.wait_gone(pods[1])
    pods = await env.wait_ready(6, "ring")
    for zone in "abc":
        await env.kube.delete(resources.POLICIES.path(here, f"ring-{zone}"))
    for zone in "abc":
        await env.wait_policy_gone(f"ring-{zone}")

    await env.guard("ring", **found["ring"], deleteClaims=True)
    assert await failures(user, here) == []
    env.history.clear()
    await user.run("evacuate", *nodes[1:], "--yes")
    for pod in pods[2:]:
        await env.wait_gone(pod)
    await env.wait_ready(6, "ring")
    assert max(map(len, env.outages({pod.name: "" for pod in pods}))) == 1


async def test_a_local_claim_needs_a_policy_whatever_owns_its_pod(lab, env, nodes):
    here, user = env.namespace, await User.with_role(lab, "operator")
    kafka = {"strimzi.io/name": "events-kafka", "strimzi.io/cluster": "events"}
    made = {}
    for n, (zone, pool) in enumerate(zip("abc", ("old", "old", "new"), strict=True)):
        name, labels = f"events-{pool}-{n}", kafka | {"strimzi.io/pool-name": pool}
        made[name] = operators_pod(name, here, zone, labels, f"StrimziPodSet/events-{pool}")
        name, role = f"pg-{n + 1}", "replica" if n else "primary"
        labels = {"cnpg.io/cluster": "pg", "cnpg.io/instanceName": name, "role": role}
        made[name] = operators_pod(name, here, zone, labels, "Cluster/pg")
    made["lone"] = operators_pod("lone", here, "a", {"run": "lone"})
    made["orphan"] = operators_pod("orphan", here, "b", {})
    labels = {f"{CRUNCHY}/cluster": "hippo", f"{CRUNCHY}/pgbackrest-dedicated": ""}
    await lab.apply(
        *(each for pair in made.values() for each in pair),
        service("events-brokers", here, kafka),
        claim("hippo-repo1", here),
        workloads.stateful_set(
            "hippo-repo-host", here, 1, labels=labels, pod_spec=mounting("hippo-repo1")
        ),
    )
    pods = {pod.name: pod for pod in await lab.wait_ready(here, 9)}
    await env.start_daemon()
    said = " ".join(await failures(user, here))
    assert [name for name in pods if name not in said] == []

    found = await proposals(user, here)
    assert {name: spec["workload"] for name, spec in found.items()} == {
        "events": {"selector": {"matchLabels": kafka}},
        "pg": {"selector": {"matchLabels": {"cnpg.io/cluster": "pg"}}},
        "lone": {"selector": {"matchLabels": {"run": "lone"}}},
        "hippo-repo-host": {"kind": "StatefulSet", "name": "hippo-repo-host"},
    }
    # This member has lost its pod before the daemon first looks.
    await env.delete_pod(pods["pg-3"])
    await env.delete_pod(pods["orphan"])
    await env.apply_policy("pg", **found.pop("pg"))
    for name, spec in found.items():
        await env.guard(name, **spec)
    assert "pg-3" in (await env.wait_condition("Healthy", "False", "pg"))["message"]
    (left,) = await failures(user, here)
    assert f"the local claim data-orphan on {nodes[1]} in {here} has no pod" in left
    await env.annotate(resources.CLAIMS.path(here, "data-orphan"), "disposable", "true")
    assert await failures(user, here) == []

    # And this one loses its pod, and even its claim, while the daemon is away.
    async with env.unobserved():
        await env.delete_pod(pods["events-new-2"])
        await env.kube.delete(resources.CLAIMS.path(here, "data-events-new-2"))
    await env.request(pods["events-old-0"])
    await env.wait_answer("events-old-0", 429, "events-new-2 has no pod")
    await env.request(pods["lone"])
    await env.wait_answer("lone", 429, "only copy")
    assert await env.is_untouched(pods["events-old-0"], pods["lone"])


async def test_a_policy_that_picks_nothing_says_so_unless_it_is_scaled_to_zero(lab, env, nodes):
    labels = {"app": "orders", "cluster-name": "orders"}
    pods = await env.stateful_set("orders", storage="local", labels=labels)
    await lab.apply(workloads.deployment("website", env.namespace, 0))
    await env.start_daemon()
    misspelt = {"matchLabels": {"app": "ordres"}}
    cases = {
        "set": ({"workload": {"kind": "StatefulSet", "name": "ordres"}}, "orders"),
        "web": ({"workload": {"kind": "Deployment", "name": "web"}}, "website"),
        "patroni": ({"patroni": {"cluster": "ordres"}}, "cluster-name=orders"),
        "hook": ({"hook": misspelt}, "app=orders"),
        "search": ({"opensearch": misspelt}, "app=orders"),
        "selector": ({"workload": {"selector": misspelt}}, "app=orders"),
    }
    for name, (spec, _) in cases.items():
        await env.apply_policy(name, **spec)
    for name, (_, nearest) in cases.items():
        condition = await env.wait_condition("Valid", "False", name, "NotFound")
        assert condition["message"].endswith(f"; the nearest is {nearest}")

    # A database that is scaled to zero exists, and its disks are held though we never saw them.
    await lab.kubectl("-n", env.namespace, "scale", "statefulset/orders", "--replicas=0")
    for pod in pods:
        await env.wait_gone(pod)
    await env.apply_policy("orders", strategy="Rebuild")
    await env.wait_condition("Valid", "True", "orders")
    await env.request(pods[0])
    await env.wait_answer(pods[0].name, 429, "no member is up")
    await env.cordon(pods[0].node_name, False)
    await env.kube.delete(resources.POLICIES.path(env.namespace, "orders"))
    await env.wait_policy_gone("orders")
    await env.apply_policy("patroni", patroni={"cluster": "orders"})
    await env.wait_condition("Valid", "True", "patroni")
    await env.request(pods[1])
    await env.wait_answer(pods[1].name, 429, "no member answers")
