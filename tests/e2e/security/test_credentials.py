"""Where a policy's password may go, for every driver that has one. The member is a real server."""

import base64
import contextlib
import datetime
import ssl
import time

import msgspec
import pytest
from aiohttp import web

from nodeevictor.drivers.common.contract import DriverContext, DriverError
from nodeevictor.drivers.registry import DRIVERS
from nodeevictor.kube import certificates
from nodeevictor.kube.objects import Pod
from nodeevictor.lab import workloads
from nodeevictor.lab.objects import manifest
from nodeevictor.model import names
from tests.drivers.opensearch.recording import LABELS, NAMES, OWN, recorded

ADDRESS = "127.0.8.1"
LOGIN = {"username": b"admin", "password": b"sesame"}
ECK = {f"elasticsearch.k8s.elastic.co/{k}": "logs" for k in ("cluster-name", "statefulset-name")}
OWNER = {
    "apiVersion": "opensearch.org/v1",
    "kind": "OpenSearchCluster",
    "name": "logs",
    "uid": "1",
    "controller": True,
}


class Namespace:
    """Holds one member, which answers as a recorded OpenSearch node does, and some Secrets."""

    def __init__(self, lab, name, labels=LABELS):
        self.lab, self.name, self.labels, self.passwords = lab, name, labels, []

    async def store(self, name, data, **metadata):
        encoded = {key: base64.b64encode(value).decode() for key, value in data.items()}
        secret = manifest("v1", "Secret", name, self.name, data=encoded)
        secret["metadata"] |= metadata or {"labels": {names.CREDENTIALS: "true"}}
        await self.lab.apply(secret)

    @contextlib.asynccontextmanager
    async def serving(self, authority=None):
        async def answer(request):
            self.passwords.append(request.headers.get("Authorization"))
            env, name = recorded()["healthy"], NAMES.get(request.path)
            return web.json_response((env["pods"]["logs-0"] if name in OWN else env).get(name))

        options = {"storage_class": "local", "labels": self.labels}
        await self.lab.apply(workloads.stateful_set("logs", self.name, 1, **options))
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER) if authority else None
        if authority:
            certificates.load_into(tls, certificates.issue(authority, "logs"))
        runner = web.ServerRunner(web.Server(answer))
        await runner.setup()
        await web.TCPSite(runner, ADDRESS, 0, ssl_context=tls).start()
        self.port = runner.addresses[0][1]
        try:
            yield
        finally:
            await runner.cleanup()

    def driver(self, name="opensearch", **section):
        info = DRIVERS[name]
        section |= {"cluster": "logs"} if name == "opensearch" else {"matchLabels": self.labels}
        section |= {"cluster": "logs"} if name == "patroni" else {}
        spec = info.spec.model_validate(section | {"secret": "login", "port": self.port})
        return info.build(spec, DriverContext(self.lab.kube, self.name, time.time, list))

    async def read(self, driver):
        await driver.resolve_selector()
        status = {"phase": "Running", "podIP": ADDRESS}
        meta = {"name": "logs-0", "uid": "1", "labels": self.labels}
        pod = msgspec.convert({"metadata": meta, "spec": {"nodeName": "n"}, "status": status}, Pod)
        return await driver.read(driver.members([pod], {}), (), time.time())


@pytest.mark.parametrize("name", ["opensearch", "hook", "patroni"])
async def test_a_password_with_no_authority_is_refused_unless_the_policy_asks(lab, namespace, name):
    here = Namespace(lab, namespace)
    await here.store("login", LOGIN)
    async with here.serving():
        with pytest.raises(DriverError, match="allowPlaintextPassword"):
            await here.read(here.driver(name))
        assert here.passwords == []
        await here.read(here.driver(name, allowPlaintextPassword=True))
    assert here.passwords
    assert any(here.passwords) == (name == "opensearch")  # the others sign only their orders


@pytest.mark.parametrize(
    ("labels", "secret", "metadata"),
    [
        (LABELS, "logs-ca", {"ownerReferences": [OWNER]}),
        (ECK, "logs-es-http-certs-public", {"labels": ECK}),
    ],
)
async def test_the_operators_own_authority_is_followed_and_no_other_secret_is(
    lab, namespace, labels, secret, metadata
):
    here = Namespace(lab, namespace, labels)
    await here.store("login", LOGIN)
    first, second = (certificates.new_authority(name) for name in ("first", "second"))
    async with here.serving(first):
        driver = here.driver()
        await here.store(secret, {"ca.crt": first.certificate}, labels={})
        with pytest.raises(DriverError, match="would go in clear"):
            await here.read(driver)
        # Nothing but its ca.crt is used.
        others = {"username": b"other", "password": b"other", "tls.crt": b"", "tls.key": b""}
        await here.store(secret, {"ca.crt": second.certificate, **others}, **metadata)
        assert "certificate" in (await here.read(driver)).blocker.cause
        assert here.passwords == []

        await here.store(secret, {"ca.crt": first.certificate, **others}, **metadata)
        assert (await here.read(driver)).blocker is None
        assert set(here.passwords) == {"Basic " + base64.b64encode(b"admin:sesame").decode()}

        # Whoever made the Secret has said whom its password is for.
        await here.store("login", LOGIN | {"ca.crt": second.certificate})
        assert "certificate" in (await here.read(driver)).blocker.cause


async def test_a_reading_warns_before_a_copied_authority_expires(lab, namespace):
    here, soon = (
        Namespace(lab, namespace),
        datetime.datetime.now(datetime.UTC) + datetime.timedelta(minutes=5),
    )
    authority = certificates.new_authority("logs", soon)
    await here.store("login", LOGIN | {"ca.crt": authority.certificate})
    async with here.serving(authority):
        warnings = (await here.read(here.driver())).warnings
    assert any("ca.crt of Secret login expires" in each for each in warnings)
