"""The plain manifests, before the real API server."""

import yaml

from deploy import render
from nodeevictor.kube.resources import NAMESPACES, PODS
from nodeevictor.lab.objects import manifest, path_of
from tests.integration.security.attempts import refusal


async def test_the_kustomization_is_the_chart_and_the_api_server_takes_it(env, lab, chart):
    built = list(yaml.safe_load_all((await lab.kubectl("kustomize", str(render.DEPLOY))).stdout))
    rendered = chart("--no-hooks", anchorImage="busybox:1.37")
    for each in built:
        if each["kind"] != "Namespace":
            twin = rendered.pop(f"{each['kind']}/{each['metadata']['name']}")
            assert {**twin, "metadata": None} == {**each, "metadata": None}
    assert rendered == {}

    flags = ("--server-side", "--force-conflicts", "--dry-run=server", "--validate=strict")
    run = await lab.kubectl("apply", *flags, "-k", str(render.DEPLOY))
    assert (run.stderr, len(run.stdout.splitlines())) == ("", len(built))


async def test_its_pods_meet_the_restricted_level(env, lab, chart):
    level = {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
    await lab.kube.patch(NAMESPACES.path(name=env.namespace), {"metadata": level})
    await lab.apply(manifest("v1", "ServiceAccount", "nodeevictor", env.namespace))
    objects = chart(
        "--namespace",
        env.namespace,
        priorityClass={"create": False, "name": "system-cluster-critical"},
        networkPolicy={"enabled": True},
        uninstall={"hook": "always"},
    )

    async def objection(owner, **changes):
        spec = objects[f"{owner}@{env.namespace}"]["spec"]["template"]["spec"] | changes
        pod = manifest("v1", "Pod", "trial", spec=spec)
        return await refusal(lab.kube, "POST", PODS.path(env.namespace), pod)

    async def is_enforced():
        return "PodSecurity" in await objection("Deployment/nodeevictor", securityContext={})

    await lab.until(is_enforced, "the level is enforced")
    assert await objection("Deployment/nodeevictor") == ""
    assert await objection("Job/nodeevictor-uninstall") == ""
    policy = objects[f"NetworkPolicy/nodeevictor@{env.namespace}"]
    assert await refusal(lab.kube, "POST", path_of(policy).rpartition("/")[0], policy) == ""
