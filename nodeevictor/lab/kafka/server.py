"""Starts one Kafka node from its jars, as cheaply as it can be started."""

import dataclasses
import shlex
from collections.abc import Mapping
from pathlib import Path

from nodeevictor.lab.cluster import Lab
from nodeevictor.lab.host import programs
from nodeevictor.lab.machines.images import Container, Launch, ProcessImage
from nodeevictor.lab.objects import ZONE_LABEL

PORT, SECURE_PORT, _REPLICATION_PORT, _CONTROLLER_PORT = 9092, 9093, 9091, 9090
CONTROLLERS = 3
_CLUSTER_ID = "bm9kZWV2aWN0b3IgbGFiIQ"
_JVM = (
    "-Xmx192m",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-XX:-UsePerfData",
    "-XX:+UnlockDiagnosticVMOptions",
    "-XX:-BytecodeVerificationRemote",
    "-Djava.net.preferIPv4Stack=true",
    "-Djava.io.tmpdir=.",
    "-Dsun.net.inetaddr.ttl=0",
    "-Dsun.net.inetaddr.negative.ttl=0",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
)
_SETTINGS = {
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "REPLICATION",
    "log.dirs": "data/kafka",
    "log.cleaner.dedupe.buffer.size": 2 * 1024 * 1024,
    "log.index.size.max.bytes": 64 * 1024,
    "min.insync.replicas": 2,
    "num.io.threads": 2,
    "num.network.threads": 1,
    "background.threads": 2,
    # A throttle lets one fetch pass every 11 s, whatever its rate, so fetches must be small.
    "replica.fetch.max.bytes": 64 * 1024,
    "replica.fetch.response.max.bytes": 64 * 1024,
    # A starved machine must not look like a failed one.
    "broker.session.timeout.ms": 30_000,
    "controller.quorum.election.timeout.ms": 5000,
    "controller.quorum.fetch.timeout.ms": 20_000,
    "controller.quorum.request.timeout.ms": 10_000,
    "initial.broker.registration.timeout.ms": 600_000,
}


@dataclasses.dataclass(frozen=True, slots=True)
class Security:
    """A second listener with TLS and SCRAM, whose users need ACLs."""

    key_and_certificate: bytes  # in PEM, with the key as PKCS #8
    passwords: Mapping[str, str]  # by user


class KafkaImage:
    """Stands in for the image's entry point, and for the DNS names of the pods.

    The first three pods are brokers and controllers of a static quorum, and any others are only
    brokers. An empty disk is formatted, as Strimzi does.
    """

    format_options: tuple[str, ...] = ()

    def __init__(self, lab: Lab, bin_folder: Path, security: Security | None):
        self._lab = lab
        self._bin = bin_folder
        self._security = security
        self._addresses: dict[str, str] = {}
        self._hosts = lab.folder / "kafka-hosts"  # Java reads it again at each look-up

    async def start(self, launch: Launch) -> Container:
        self._addresses[launch.pod.name] = launch.ip
        self._hosts.write_text("".join(f"{ip} {name}\n" for name, ip in self._addresses.items()))
        self._hosts.chmod(0o644)
        lines = (f"{key}={value}\n" for key, value in self._settings_of(launch).items())
        files = {"server.properties": "".join(lines).encode()}
        options = list(self.format_options)
        if self._security:
            files["server.pem"] = self._security.key_and_certificate
            for name, password in self._security.passwords.items():
                options += ["--add-scram", f"SCRAM-SHA-512=[name={name},password={password}]"]
        for name, content in files.items():
            (launch.root / name).write_bytes(content)
            (launch.root / name).chmod(0o644)
        java = [str(self._bin / "java"), *_JVM, f"-Djdk.net.hosts.file={self._hosts}"]
        java += ["-cp", str(programs.jars_folder(self._bin) / "*")]
        formats = [*java, "kafka.tools.StorageTool", "format", "-t", _CLUSTER_ID, *options]
        script = (
            f"[ -e data/kafka/meta.properties ] || {shlex.join(formats)} -c server.properties; "
            f"exec {shlex.join(java)} kafka.Kafka server.properties"
        )
        return await ProcessImage().start(dataclasses.replace(launch, argv=["sh", "-c", script]))

    def _settings_of(self, launch: Launch) -> dict[str, object]:
        stem, _, number = launch.pod.name.rpartition("-")
        node = self._lab.view.nodes.get(launch.pod.node_name)
        ports = {"CLIENT": PORT, "REPLICATION": _REPLICATION_PORT}
        ports |= {"SECURE": SECURE_PORT} if self._security else {}
        votes = int(number) < CONTROLLERS
        ports |= {"CONTROLLER": _CONTROLLER_PORT} if votes else {}
        settings: dict[str, object] = {
            "node.id": number,
            "process.roles": "broker,controller" if votes else "broker",
            "broker.rack": node.metadata.labels.get(ZONE_LABEL, "") if node else "",
            "controller.quorum.voters": ",".join(
                f"{n}@{stem}-{n}:{_CONTROLLER_PORT}" for n in range(CONTROLLERS)
            ),
            "listeners": ",".join(f"{n}://{launch.ip}:{port}" for n, port in ports.items()),
            # Only the nodes can resolve these names.
            "advertised.listeners": ",".join(
                f"{n}://{launch.pod.name}:{port}" for n, port in ports.items()
            ),
            "listener.security.protocol.map": "CLIENT:PLAINTEXT,REPLICATION:PLAINTEXT,"
            "CONTROLLER:PLAINTEXT,SECURE:SASL_SSL",
        }
        if self._security:
            settings |= {
                "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
                "super.users": "User:ANONYMOUS",
                "listener.name.secure.sasl.enabled.mechanisms": "SCRAM-SHA-512",
                "listener.name.secure.scram-sha-512.sasl.jaas.config": (
                    "org.apache.kafka.common.security.scram.ScramLoginModule required;"
                ),
                "ssl.keystore.type": "PEM",
                "ssl.keystore.location": "server.pem",
            }
        return {**_SETTINGS, **settings}
