"""The rules for the Lease, the keys and the registration, with no cluster."""

import asyncio
import base64
import datetime
import json
import time

import pytest

from nodeevictor.cluster import lease
from nodeevictor.cluster.lease import UninstallRequest
from nodeevictor.daemon.runtime.leadership import Leadership
from nodeevictor.daemon.runtime.naming import own_identity
from nodeevictor.daemon.settings import (
    Settings,
    load_settings,
    published_marks,
    with_published_marks,
)
from nodeevictor.daemon.webhook import keys
from nodeevictor.daemon.webhook.entry import build_entry, registered_path, with_added_selectors
from nodeevictor.daemon.webhook.pod_names import PodNames
from nodeevictor.kube import certificates
from nodeevictor.kube.errors import ConflictError
from nodeevictor.kube.fence import check_fence, write_only_while
from nodeevictor.kube.object_watch import Document, Metadata

YEAR = 365 * 24 * 3600
NOW = float(int(time.time()))


@pytest.mark.parametrize(
    ("own", "seen", "epoch"),
    [
        (None, [], 1),
        (None, [0, 7, 3], 8),
        (4, [4, 2], 4),
        (4, [4, 9], 10),
        (None, [2, 2**31 - 1], 3),
        (None, [-5], 1),
    ],
)
def test_an_epoch_passes_every_one_that_was_seen(own, seen, epoch):
    assert lease.next_epoch(own, seen) == epoch


def test_only_a_process_at_the_same_address_is_taken_for_dead(monkeypatch):
    monkeypatch.setenv("POD_NAME", "a_name")
    here = own_identity([("127.0.0.1", 8443)])
    again = own_identity([("127.0.0.1", 8443)])
    assert here != again
    assert lease.share_a_seat(here, again)
    for other in (own_identity([("127.0.0.2", 8443)]), own_identity([("127.0.0.1", 1)]), "x", ""):
        assert not lease.share_a_seat(here, other)
    assert not lease.share_a_seat(own_identity(), own_identity())


def test_a_term_ends_by_the_clock_well_before_another_may_begin():
    now = 0
    role = Leadership(lambda: now)
    assert not role.is_leader
    role.lead(1, until=lease.GOOD_FOR)
    assert role.is_leader
    now = lease.DURATION - 5
    assert not role.is_leader


@pytest.mark.parametrize(
    ("observe_only", "asked", "stands_down", "lets_go", "forced"),
    [
        (False, None, False, False, False),
        (True, None, True, True, False),
        (True, UninstallRequest(by="x"), True, True, False),
        (False, UninstallRequest(by="x"), True, False, False),
        (False, UninstallRequest(by="x", removing=True), True, False, False),
        (False, UninstallRequest(by="x", forced=True), True, True, True),
    ],
)
def test_only_a_forced_uninstall_lets_policies_go(
    observe_only, asked, stands_down, lets_go, forced
):
    role = Leadership(time.time, observe_only=observe_only)
    role.obey(asked)
    assert (not role.is_enforcing, role.stops_holding, role.forced) == (
        stands_down,
        lets_go,
        forced,
    )


@pytest.mark.parametrize("text", ["", "true", "{}", '{"by": 1}', "[" * 100_000], ids=len)
def test_an_unreadable_request_asks_for_nothing(text):
    assert lease.request_on(Document(Metadata("x", annotations={lease.UNINSTALL: text}))) is None


async def test_a_fence_binds_its_own_task_alone():
    async def lapsed():
        write_only_while(lambda: False)
        check_fence()

    with pytest.raises(ConflictError, match="NotLeader"):
        await asyncio.create_task(lapsed())
    check_fence()


def test_each_step_of_a_renewal_waits_for_the_overlap():
    old, half = keys.generate(NOW, YEAR), NOW + YEAR / 2
    assert [keys.is_due(old, at, YEAR) for at in (half - 1, half)] == [False, True]
    assert keys.is_due(old, NOW + 1800, 3600)
    both = [old, new := keys.generate(half, YEAR)]
    assert keys.to_register(both, old, None, half + 9999, YEAR) is old
    assert keys.to_register(both, old, half, half + 119, YEAR) is old
    assert keys.to_register(both, old, half, half + 120, YEAR) is new
    assert keys.to_keep(both, None, half + 9999, YEAR) == both
    assert keys.to_keep(both, half, half + 119, YEAR) == both
    assert keys.to_keep(both, half, half + 120, YEAR) == [new]


def test_no_overlap_outlasts_the_old_certificate():
    both = [old := keys.generate(NOW, 100), new := keys.generate(NOW + 80, YEAR)]
    assert keys.to_register(both, old, NOW + 80, NOW + 90, YEAR) is new
    assert keys.to_register(both, old, None, NOW + 100, YEAR) is new
    assert keys.to_register(both, None, None, NOW, YEAR) is new
    assert keys.to_keep(both, None, NOW + 100, YEAR) == [new]


def encoded(**files):
    return {name.replace("_", "."): base64.b64encode(text).decode() for name, text in files.items()}


def test_stored_keys_are_read_back_and_never_shown():
    generation = keys.generate(NOW, YEAR)
    assert keys.decode(keys.encode([generation])) == [generation]
    assert not any(secret in repr(generation) for secret in (generation.path, generation.token))
    with pytest.raises(keys.NewerKeysError, match="format 2, from a newer"):
        keys.decode(encoded(keys_json=b'{"version": 2}'))
    whole = base64.b64decode(keys.encode([generation])["keys.json"])
    for damaged in (b"", b"[]", whole[:-5], whole.replace(b"PRIVATE", b"PIRATE")):
        with pytest.raises(keys.KeysError, match="cannot be read"):
            keys.decode(encoded(keys_json=damaged))


def test_todays_secret_and_lease_open_whole():
    pair = certificates.new_authority("made here, so that no key is kept in the repository")
    pem = {"authority": pair.certificate.decode(), "key": pair.key.decode()}
    stored = {
        "version": 1,
        "generations": [pem | {"path": "p", "token": "t", "madeAt": 1, "expiresAt": 2}],
    }
    assert keys.decode(encoded(keys_json=json.dumps(stored).encode())) == [
        keys.WebhookKeys(**pem, path="p", token="t", made_at=1, expires_at=2)
    ]
    asked = {"nodeevictor.io/uninstall": '{"by":"x","forced":true,"removing":true,"beat":3}'}
    assert lease.request_on(Document(Metadata("x", annotations=asked))) == UninstallRequest(
        by="x", forced=True, removing=True, beat=3
    )


def test_a_supplied_certificate_is_checked_before_it_is_served():
    issuer, stranger = certificates.new_authority("a"), certificates.new_authority("b")
    pair = certificates.issue(issuer, "x", hosts=["x.svc"])
    good = {"tls_crt": pair.certificate, "tls_key": pair.key, "ca_crt": issuer.certificate}

    def load(host="x.svc", **changes):
        files = {name: text for name, text in (good | changes).items() if text is not None}
        return keys.from_supplied(encoded(**files), host, NOW)

    from_windows = {n: b"\xef\xbb\xbf" + t.replace(b"\n", b"\r\n") for n, t in good.items()}
    assert load(**from_windows).server_pair("x.svc") == load().server_pair("x.svc") == pair
    chain = pair.certificate + issuer.certificate
    assert load(ca_crt=None, tls_crt=chain).authority == issuer.certificate.decode()
    assert load(ca_crt=b"").authority == pair.certificate.decode()

    past = datetime.datetime.now(datetime.UTC) - datetime.timedelta(days=1)
    old = certificates.issue(certificates.new_authority("c", past), "x", hosts=["x.svc"])
    for changes, complaint in (
        ({"host": "y.svc"}, "no good for y.svc"),
        ({"ca_crt": stranger.certificate}, "no good for x.svc"),
        ({"tls_crt": old.certificate, "tls_key": old.key, "ca_crt": None}, "expired"),
        ({"tls_key": stranger.key}, "not a certificate and its key"),
        ({"tls_crt": b"\xff"}, "not a certificate and its key"),
        ({"tls_key": None}, "has no tls.key"),
    ):
        with pytest.raises(keys.KeysError, match=complaint):
            load(**changes)


def test_added_selectors_keep_their_place_when_ours_changes():
    def entry(*namespaces):
        pods = PodNames(dict.fromkeys(namespaces, "^db-.*$"), {})
        return build_entry(Settings(), pods, path="secret", bundle="", fails_open=False)

    (old,), (new,) = (e["namespaceSelector"]["matchExpressions"] for e in (entry("a"), entry("b")))
    theirs = {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["kube-system"]}
    for live, wanted in (([theirs, old], [theirs, new]), ([theirs], [new, theirs]), ([], [new])):
        selector = {"matchLabels": {"x": "y"}, "matchExpressions": live}
        merged = with_added_selectors(entry("b"), {"namespaceSelector": selector})
        assert merged["namespaceSelector"] == selector | {"matchExpressions": wanted}
        assert with_added_selectors(entry("b"), merged) == merged
    assert registered_path(entry("a")) == "secret"


def test_uninstall_learns_the_daemons_marks_from_its_lease():
    row = {"name": "ours", "marks": [{"taint": "example.com/going"}], "deadline": "5m"}
    daemon = Settings.model_validate({"drainTaints": ["a"], "drainers": [row], "metricsPort": 1})
    own = load_settings(None, {"NODEEVICTOR_DRAIN_TAINTS": "b"}, {})
    merged = with_published_marks(own, published_marks(daemon))
    assert (merged.drain_taints, merged.drainers) == (["a", "b"], daemon.drainers)
    assert merged.metrics_port == own.metrics_port
    assert with_published_marks(own, '{"fromTheFuture": 1}') == own
