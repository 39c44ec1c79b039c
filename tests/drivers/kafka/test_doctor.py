"""`doctor` beside Strimzi's Drain Cleaner, on the real control plane. Its pod is a stand-in."""

from nodeevictor.kube import resources
from nodeevictor.lab.machines import images
from nodeevictor.lab.objects import manifest
from tests.support.user import User

NAME = "strimzi-drain-cleaner"


async def test_it_fails_only_while_the_drain_cleaner_acts_on_a_guarded_kafka(lab, env, nodes):
    here, admin = env.namespace, User(lab.kubeconfig_of_user("admin"))
    operator = await User.with_role(lab, "operator")
    await env.apply_policy("main", kafka={"cluster": "main"})

    async def fails(user=admin):
        out = await user.out("doctor", "-n", here, code=None)
        return f"FAIL gate Strimzi's Drain Cleaner has Kafka's pods in {here}" in " ".join(
            out.split()
        )

    async def register(**fields):
        rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
        entry = {
            "name": f"{NAME}.strimzi.io",
            "rules": [rule | {"resources": ["pods/eviction"]}],
            "clientConfig": {"service": {"namespace": here, "name": NAME}},
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "failurePolicy": "Ignore",
        }
        version, kind = resources.WEBHOOKS.api_version, "ValidatingWebhookConfiguration"
        await lab.apply(manifest(version, kind, NAME, webhooks=[entry | fields]))

    async def run_cleaner(**variables):
        path = resources.PODS.path(here, NAME)
        await lab.kube.delete(path, {"gracePeriodSeconds": 0})
        listed = [{"name": name, "value": value} for name, value in variables.items()]
        spec = {"containers": [{"name": NAME, "image": images.IDLE, "env": listed}]}
        pod = manifest("v1", "Pod", NAME, here, spec=spec)
        pod["metadata"]["labels"] = {"app": NAME}
        await lab.apply(pod)

    assert not await fails()
    try:
        await register()
        assert await fails()
        assert await fails(operator)
        await run_cleaner(STRIMZI_DRAIN_KAFKA="false")
        assert not await fails()
        await run_cleaner(STRIMZI_DRAIN_NAMESPACES="elsewhere")
        assert not await fails()
        await run_cleaner(STRIMZI_DRAIN_NAMESPACES=f"elsewhere, {here}")
        assert await fails()
        await register(namespaceSelector={"matchLabels": {"team": "other"}})
        assert not await fails()
    finally:
        await lab.kube.delete(resources.WEBHOOKS.path(name=NAME))
