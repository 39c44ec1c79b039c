"""Kafka in KRaft mode, read and reassigned through its brokers' own protocol."""

from nodeevictor.drivers.common.info import DriverInfo
from nodeevictor.drivers.kafka.discovery import DISCOVERY
from nodeevictor.drivers.kafka.driver import KafkaDriver
from nodeevictor.drivers.kafka.spec import KafkaSpec
from nodeevictor.drivers.kafka.strimzi import PERMISSIONS

DRIVER = DriverInfo(
    name="kafka",
    description="A Kafka 4 cluster, under Strimzi or in plain StatefulSets.",
    spec=KafkaSpec,
    permissions=PERMISSIONS,
    discovery=DISCOVERY,
    create=KafkaDriver,
)
