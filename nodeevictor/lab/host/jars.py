"""Fetches jars, with all that they need at run time, by a bundle's own Maven.

Maven reads the user's `~/.m2/settings.xml` and `MAVEN_OPTS` by itself. Java ignores `HTTPS_PROXY`
and `SSL_CERT_FILE`, which the other installers honor, so those are translated for it.
"""

import os
import ssl
import subprocess
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit
from xml.etree import ElementTree

from cryptography import x509
from cryptography.hazmat.primitives.serialization import NoEncryption, pkcs12

from nodeevictor.lab.errors import LabError
from nodeevictor.lab.host.programs import JARS_FOLDER

_COPY = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"


def fetch(prefix: Path, coordinates: Sequence[str], scratch: Path) -> None:
    """Fill the bundle's folder of jars. Everything else that Maven writes goes to `scratch`."""
    scratch.mkdir(parents=True, exist_ok=True)
    (scratch / "pom.xml").write_bytes(_pom(coordinates))
    # MAVEN_OPTS is split at spaces, so its one path is relative. The user's come last, and win.
    options = [
        *proxy_options(os.environ),
        *_trust_options(scratch),
        os.environ.get("MAVEN_OPTS", ""),
    ]
    result = subprocess.run(
        [
            prefix / "bin/mvn",
            "--batch-mode",
            "--quiet",
            "--strict-checksums",
            f"-Dmaven.repo.local={scratch / 'repository'}",
            f"-DoutputDirectory={prefix / JARS_FOLDER}",
            "-DincludeScope=runtime",
            "-Dmdep.prependGroupId=true",
            _COPY,
        ],
        cwd=scratch,
        env={**os.environ, "JAVA_HOME": str(prefix / "lib/jvm"), "MAVEN_OPTS": " ".join(options)},
        capture_output=True,
        text=True,
    )
    if result.returncode:
        lines = (result.stdout + result.stderr).splitlines()
        errors = [line.partition("[ERROR] ")[2] for line in lines if "[ERROR] " in line]
        raise LabError("Maven: " + " ".join(errors[:3] or lines[-1:]))


def proxy_options(environment: Mapping[str, str]) -> list[str]:
    """Java's options for the proxy that the environment names.

    A password is left out, since every user can read a command line: `settings.xml` takes one.
    """
    address = environment.get("https_proxy") or environment.get("HTTPS_PROXY")
    if not address:
        return []
    proxy = urlsplit(address if "://" in address else f"http://{address}")
    direct = environment.get("no_proxy") or environment.get("NO_PROXY") or ""
    hosts = [host for part in direct.split(",") if (host := part.strip().lstrip("*."))]
    if direct.strip() == "*":
        return []
    return [
        "-Daether.connector.http.useSystemProperties=true",
        f"-Dhttps.proxyHost={proxy.hostname}",
        f"-Dhttps.proxyPort={proxy.port or 80}",
        "-Dhttp.nonProxyHosts=" + "|".join(f"{host}|*.{host}" for host in hosts),
    ]


def _trust_options(scratch: Path) -> list[str]:
    """Java's options for trusting the certificates that this Python trusts."""
    trusted = ssl.get_default_verify_paths().cafile
    if not trusted or "javax.net.ssl.trustStore" in os.environ.get("MAVEN_OPTS", ""):
        return []
    certificates = []
    for number, der in enumerate(ssl.create_default_context(cafile=trusted).get_ca_certs(True)):
        # Some old roots have a serial number that the parser objects to.
        with warnings.catch_warnings(action="ignore"), suppress(ValueError):
            certificate = x509.load_der_x509_certificate(der)
            certificates.append(pkcs12.PKCS12Certificate(certificate, str(number).encode()))
    store = scratch / "trusted.p12"
    store.write_bytes(pkcs12.serialize_java_truststore(certificates, NoEncryption()))
    return [f"-Djavax.net.ssl.trustStore={store.name}"]


def _pom(coordinates: Sequence[str]) -> bytes:
    project = ElementTree.Element("project")
    ElementTree.SubElement(project, "modelVersion").text = "4.0.0"
    _describe(project, "nodeevictor:bundle:1")
    dependencies = ElementTree.SubElement(project, "dependencies")
    for jar in coordinates:
        _describe(ElementTree.SubElement(dependencies, "dependency"), jar)
    return bytes(ElementTree.tostring(project))


def _describe(element: ElementTree.Element, jar: str) -> None:
    parts = jar.split(":")
    if len(parts) not in (3, 4):
        raise LabError(f"{jar} is not GROUP:ARTIFACT:VERSION[:CLASSIFIER]")
    for tag, text in zip(("groupId", "artifactId", "version", "classifier"), parts, strict=False):
        ElementTree.SubElement(element, tag).text = text
