"""The policies that `init` prints for Kafka, and Strimzi's Secrets."""

import msgspec
import pytest

from nodeevictor.cli.onboarding.discovery import discover
from nodeevictor.cli.onboarding.evidence import Evidence
from nodeevictor.cli.onboarding.proposals import propose
from nodeevictor.drivers.common.access import Secret
from nodeevictor.drivers.kafka import strimzi
from nodeevictor.drivers.kafka.discovery import Kafka
from nodeevictor.kube.objects import Meta
from nodeevictor.lab.kafka.cluster import IMAGE
from tests.unit.identity.test_init import Objects, controller

PLAIN = {"port": 9092, "type": "internal"}
TLS = {"port": 9093, "type": "internal", "tls": True}
SCRAM = {"authentication": {"type": "scram-sha-512"}}


def test_the_rehearsals_policy_is_the_one_that_init_prints():
    policies = Objects().stateful_set("kafka", {"app": "kafka"}, image=IMAGE).policies()
    assert policies == {"kafka": {"kafka": {"matchLabels": {"app": "kafka"}}}}


def test_a_releases_brokers_and_controllers_share_one_policy():
    objects, release = Objects(), {"app.kubernetes.io/instance": "events"}
    for part in ("broker", "controller"):
        objects.stateful_set(part, release | {"part": part}, image="bitnami/kafka:4.0")
    assert objects.policies() == {"events": {"kafka": {"matchLabels": release}}}


def test_a_cluster_that_uses_zookeeper_is_left_to_a_workload_policy():
    objects = Objects().stateful_set("old", {"app": "old"}, image="cp-kafka")
    objects.pods[0]["spec"]["containers"][0]["env"] = [{"name": "KAFKA_ZOOKEEPER_CONNECT"}]
    assert list(objects.policies()["old"]) == ["workload"]


@pytest.mark.parametrize(
    ("listeners", "section"),
    [
        ([PLAIN], {}),
        ([PLAIN, TLS], {"port": 9093, "secret": "main-cluster-ca-cert"}),
        ([PLAIN | SCRAM, TLS | SCRAM], {"port": 9093}),
        ([PLAIN, TLS | SCRAM], {}),
    ],
)
def test_strimzis_pools_get_one_policy_on_the_listener_that_needs_least(listeners, section):
    objects = Objects()
    for name in ("main-votes-0", "main-brokers-1"):
        meta = {"name": name, "namespace": "db", "labels": strimzi.selector("main").match_labels}
        meta["ownerReferences"] = [controller("StrimziPodSet", name[:-2])]
        spec = {"nodeName": "n1", "volumes": [objects.claim(f"data-{name}")]}
        objects.pods.append({"metadata": meta, "spec": spec})
    kafka = {
        "metadata": {"name": "main", "namespace": "db"},
        "spec": {"kafka": {"listeners": listeners}},
    }
    found = discover(objects.inventory(), Evidence(extras=[msgspec.convert(kafka, Kafka)]))
    (proposal,), _ = propose(found, [], "system")
    assert proposal.manifest["spec"] == {"kafka": {"cluster": "main"} | section, "budgets": "Leave"}


def test_a_kafka_users_certificate_is_used_without_the_clients_ca():
    data = {"ca.crt": b"clients", "user.crt": b"certificate", "user.key": b"key"}
    secret = Secret(metadata=Meta(name="me", labels={"strimzi.io/kind": "KafkaUser"}), data=data)
    assert strimzi.translate(secret).data == {"tls.crt": b"certificate", "tls.key": b"key"}


def test_only_the_clusters_public_ca_needs_no_label():
    def is_exempt(name, cluster="main", key="ca.crt"):
        meta = Meta(name=name, labels={strimzi.CLUSTER: cluster})
        return strimzi.authority("main").is_genuine(Secret(metadata=meta, data={key: b""}))

    assert is_exempt("main-cluster-ca-cert")
    assert not is_exempt("main-cluster-operator-certs")
    assert not is_exempt("main-cluster-ca-cert", cluster="other")
    assert not is_exempt("main-cluster-ca-cert", key="password")
