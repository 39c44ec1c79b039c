"""TLS to a member, against real servers on loopback."""

import datetime
import ssl
import time

import pytest
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from nodeevictor.drivers.common.access import read_access
from nodeevictor.drivers.common.contract import DriverError
from nodeevictor.drivers.common.endpoint import Endpoint
from nodeevictor.drivers.common.transport import (
    NetworkTransport,
)
from nodeevictor.kube import certificates


def in_days(days):
    return datetime.datetime.now(datetime.UTC) + datetime.timedelta(days=days)


def signed_again(pair, signer, expires):
    """The same subject, key and extensions, under another issuer or expiry."""
    own, issuer = (x509.load_pem_x509_certificate(each.certificate) for each in (pair, signer))
    builder = x509.CertificateBuilder(
        issuer.subject, own.subject, own.public_key(), own.serial_number
    )
    for each in own.extensions:
        builder = builder.add_extension(each.value, each.critical)
    builder = builder.not_valid_before(in_days(-400)).not_valid_after(expires)
    made = builder.sign(serialization.load_pem_private_key(signer.key, None), hashes.SHA256())
    return certificates.KeyPair(made.public_bytes(serialization.Encoding.PEM), pair.key)


@pytest.fixture
async def serve():
    """`await serve(pair)` gives the port of a server that answers 200. With None it has no TLS."""
    runners = []

    async def answer(_):
        return web.Response()

    async def serve(pair):
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER) if pair else None
        if pair:
            certificates.load_into(tls, pair)
        runners.append(runner := web.ServerRunner(web.Server(answer)))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
        return runner.addresses[0][1]

    yield serve
    for runner in runners:
        await runner.cleanup()


async def call(port, authority):
    credentials = read_access({"ca.crt": authority.certificate}, "Secret db")
    return (
        await Endpoint(NetworkTransport(), "127.0.0.1", port, credentials, "hook.secret").call(
            "/", limit=30
        )
    )[0]


async def test_an_intermediate_authority_is_trusted_and_its_sibling_is_not(serve):
    root = certificates.new_authority("root")
    ours, sibling = (
        signed_again(certificates.new_authority(name), root, in_days(900)) for name in "ab"
    )
    port = await serve(certificates.issue(ours, "db"))
    assert await call(port, ours) == 200
    with pytest.raises(DriverError, match="unable to get local issuer certificate"):
        await call(port, sibling)


async def test_a_failure_has_openssls_reason_and_says_whose_certificate_expired(serve):
    authority = certificates.new_authority("ours")
    server = certificates.issue(authority, "db")
    expired = signed_again(authority, authority, in_days(-1))
    with pytest.raises(DriverError, match=r"certificate has expired.*ca.crt of Secret db expired"):
        await call(await serve(server), expired)
    with pytest.raises(DriverError, match="certificate has expired") as refused:
        await call(await serve(signed_again(server, authority, in_days(-1))), authority)
    assert "db expired" not in str(refused.value)
    with pytest.raises(DriverError, match=r"wrong version number|record layer failure"):
        await call(await serve(None), authority)


@pytest.mark.parametrize(
    ("days", "renewed", "warns"), [(20, False, True), (40, False, False), (20, True, False)]
)
def test_an_authority_that_will_soon_expire_is_warned_of(days, renewed, warns):
    authority = certificates.new_authority("ours")
    bundle = signed_again(authority, authority, in_days(days)).certificate
    credentials = read_access({"ca.crt": bundle + authority.certificate * renewed}, "Secret db")
    said = f"ca.crt of Secret db expires on {in_days(days):%Y-%m-%d}"
    assert [said in each for each in credentials.warnings(time.time())] == [True] * warns
