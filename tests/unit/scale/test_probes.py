"""How often many policies are probed, on a virtual clock."""

import asyncio
from collections import Counter
from types import SimpleNamespace

from nodeevictor.daemon.controllers.webhook_probe import MOST_IN_A_PERIOD, WebhookProbeController
from nodeevictor.daemon.runtime.controller import run_controller
from nodeevictor.daemon.runtime.throttle import Throttle
from nodeevictor.daemon.webhook.probe_name import probe_echo
from nodeevictor.kube.errors import ApiError, UnreachableError
from nodeevictor.kube.topics import Topic
from nodeevictor.telemetry.metrics import Metrics
from tests.simulation.loop import VirtualLoop

PERIOD = 60
MANY = 5 * MOST_IN_A_PERIOD
BY_NAME = {"key": "kubernetes.io/metadata.name", "operator": "In", "values": ["db"]}
BY_LABEL = {"key": "control-plane", "operator": "DoesNotExist"}


class View:
    uses_webhook, probe, subject = True, None, None
    config = SimpleNamespace(name_prefixes={"db-"})
    placement, without_pod = SimpleNamespace(anchored=()), ()

    def __init__(self, number):
        self.key = self.uid = self.namespace = f"team-{number}"


class Site:
    """Stands in for the API server and for the registry of policies."""

    def __init__(self, policies, terms=(BY_NAME,)):
        self.policies = [View(number) for number in range(policies)]
        self.is_cut, self.probed, self.errors = False, Counter(), []
        self.loop = VirtualLoop(lambda *error: self.errors.append(error))
        entry = {
            "name": "evictions.nodeevictor.io",
            "namespaceSelector": {"matchExpressions": terms},
        }
        live = SimpleNamespace(webhooks=[entry])
        self.registration = SimpleNamespace(value=live, changed=Topic())
        self.subscribe = Topic().subscribe
        self.prober = WebhookProbeController(
            kube=self,
            policies=self,
            registration=self.registration,
            setup_problem=str,
            registration_failure=str,
            throttle=Throttle(),
            settings=SimpleNamespace(webhook_url="https://127.0.0.1", watch_period=PERIOD),
            credential=SimpleNamespace(token=""),
            clock=self.loop.wall,
            events=SimpleNamespace(emit=lambda *_, **__: None),
        )

    def views(self):
        return self.policies

    def view(self, key):
        return next((each for each in self.policies if each.key == key), None)

    def record_probe(self, view, result):
        is_news, view.probe = view.probe != result, result
        return is_news

    async def call(self, _, path, *, body, **__):
        await asyncio.sleep(0.005)
        self.probed[path.split("/")[4]] += 1
        if self.is_cut:
            raise UnreachableError("no answer in time")
        raise ApiError(429, "", probe_echo(body["metadata"]["name"]))

    def run(self, story):
        """The story begins half a period after the start."""

        async def tell():
            try:
                await asyncio.sleep(PERIOD / 2)
                assert all(view.probe.failure == "" for view in self.policies)
                await story()
            finally:
                self.loop.stop()

        self.loop.spawn(run_controller(self.prober, Metrics()))
        told = self.loop.spawn(tell())
        self.loop.run_forever()
        told.result()
        assert not self.errors

    async def probes_in(self, seconds):
        self.probed = Counter()
        await asyncio.sleep(seconds)
        return self.probed


def test_a_few_policies_are_each_probed_in_every_period():
    site = Site(MOST_IN_A_PERIOD)

    async def story():
        for _ in range(3):
            assert len(await site.probes_in(PERIOD)) == MOST_IN_A_PERIOD

    site.run(story)


def test_many_take_turns_and_none_is_left_out():
    site = Site(MANY)

    async def story():
        for _ in range(3):
            periods = [await site.probes_in(PERIOD) for _ in range(MANY // MOST_IN_A_PERIOD)]
            assert {each.total() for each in periods} == {MOST_IN_A_PERIOD}
            assert len(sum(periods, Counter())) == MANY

    site.run(story)


def test_none_waits_if_a_label_could_take_its_namespace_out():
    site = Site(MANY, (BY_NAME, BY_LABEL))

    async def story():
        assert len(await site.probes_in(PERIOD)) == MANY

    site.run(story)


def test_a_change_of_the_entry_for_evictions_has_all_probed():
    site = Site(MANY)

    async def story():
        entries = site.registration.value.webhooks
        entries.append({"name": "deletions.nodeevictor.io", "namespaceSelector": {}})
        site.registration.changed.publish()
        assert not await site.probes_in(1)
        entries[0] = entries[0] | {"failurePolicy": "Ignore"}
        site.registration.changed.publish()
        assert len(await site.probes_in(1)) == MANY

    site.run(story)


def test_a_fault_shows_on_every_policy_within_a_period_and_so_does_its_end():
    site = Site(MANY)

    async def story():
        site.is_cut = True
        await asyncio.sleep(PERIOD)
        assert all(view.probe.failure for view in site.policies)
        site.is_cut = False
        await asyncio.sleep(5)
        assert all(view.probe.failure == "" for view in site.policies)

    site.run(story)


def test_no_period_is_silent_after_the_policies_that_were_due_are_deleted():
    site = Site(MANY)

    async def story():
        site.policies = site.policies[-1:]
        await asyncio.sleep(PERIOD)
        assert await site.probes_in(PERIOD)

    site.run(story)
