"""What the planner and the daemon rely on in every driver."""

import asyncio
import contextlib
import json
from pathlib import Path

import pytest
import yaml
from msgspec.structs import replace

from nodeevictor.api.policy import DRIVER_FIELDS, PolicySpec
from nodeevictor.drivers.common.contract import DriverError
from nodeevictor.drivers.registry import DRIVERS
from nodeevictor.kube.errors import KubeError
from nodeevictor.kube.fence import write_only_while
from nodeevictor.model.drain_state import Setup, Stage, Strategy
from nodeevictor.model.observation import Health
from tests.drivers.harness import MODELS, Bench

ROOT = Path(__file__).parents[2]
TRAITS = {name: Bench(name).driver.traits for name in MODELS}
OFFERS = [(name, each) for name in MODELS for each in sorted(TRAITS[name].strategies)]
SEE_DATA = [name for name in MODELS if TRAITS[name].sees_data]


def offering(strategy):
    return [name for name, each in OFFERS if each is strategy]


def is_healthy(reading):
    return reading.unrest is None and {each.health for each in reading.members.values()} == {
        Health.UP
    }


async def begin(bench, strategy):
    """One member's move, once the database can spare it."""
    await bench.read_until(is_healthy)
    move = bench.move_of(bench.holders()[0], strategy)
    await bench.read_until(lambda reading: reading.refusal([move], []) is None)
    bench.moves = [move]


def is_prepared(bench):
    return lambda reading: reading.unprepared(bench.move, bench.order) is None


def test_every_driver_is_registered_and_under_this_contract():
    assert set(DRIVERS) == set(DRIVER_FIELDS) == set(MODELS)


@pytest.mark.parametrize("name", MODELS)
def test_it_has_a_sample_policy_and_sound_traits(name):
    sample = yaml.safe_load((ROOT / "config" / "samples" / f"{name}.yaml").read_text())
    assert getattr(PolicySpec.model_validate(sample["spec"]), name) is not None
    traits = TRAITS[name]
    # The planner picks Maintenance for every volume that returns, and asks nobody.
    assert Strategy.MAINTENANCE in traits.strategies
    assert traits.drain_interval < traits.max_reading_age <= Bench(name).model.reading_age
    assert traits.max_reading_age <= traits.read_timeout


@pytest.mark.parametrize("name", MODELS)
def test_its_pods_are_held_before_any_survey_and_no_others_are(name):
    async def story(bench):
        pods = await bench.pods()
        meta = replace(pods[0].metadata, name="web", labels={"app": "web"}, owner_references=())
        presumed = bench.driver.presumed
        unsurveyed = bench.driver.roster(pods, {})
        assert len(unsurveyed.seats) == len(pods)
        for scopes in (presumed, [await bench.driver.survey()]):
            assert all(any(scope.includes(pod) for scope in scopes) for pod in pods)
            assert not any(scope.includes(replace(pods[0], metadata=meta)) for scope in scopes)

    Bench(name).play(story)


@pytest.mark.parametrize("name", MODELS)
def test_a_whole_database_reads_as_up_on_its_very_pods_and_is_left_as_it_was(name):
    async def story(bench):
        reading = await bench.read_until(is_healthy)
        pods, seats = await bench.pods(), bench.roster.seats
        assert {each.pod_uid for each in reading.members.values()} == {p.metadata.uid for p in pods}
        assert (reading.members.keys(), reading.size) == (seats.keys(), len(pods))
        assert reading.taken_at < bench.loop.wall()  # when it began, and not when it ended
        assert all(seats[member].volumes for member in bench.holders())
        stored = json.loads(json.dumps(bench.memo))
        assert bench.driver.roster(pods, stored) == bench.driver.roster(pods, stored)
        assert bench.driver.roster(pods[1:], stored).size == reading.size
        assert not list(bench.model.leftovers())

    Bench(name).play(story)


@pytest.mark.parametrize("how", ["missing", "unparsable"])
@pytest.mark.parametrize("name", SEE_DATA)
def test_an_answer_that_is_missing_or_unparsable_holds_and_says_why(name, how):
    async def story(bench):
        await bench.read_until(is_healthy)
        bench.model.garbled = how, bench.loop.now + 200
        assert (await bench.read()).failure.cause
        bench.model.garbled = "", 0
        await bench.read_until(is_healthy)

    Bench(name).play(story)


@pytest.mark.parametrize("name", MODELS)
def test_a_member_that_has_crashed_is_down_with_a_reason(name):
    async def story(bench):
        await bench.read_until(is_healthy)
        member = bench.holders()[0]
        bench.model.crash(bench.pod_of(member), 200, wipes=False)
        await asyncio.sleep(bench.model.reading_age)
        reading = await bench.read_until(lambda _: True)
        assert reading.members[member].health is not Health.UP
        assert reading.members[member].detail

    Bench(name).play(story)


@pytest.mark.parametrize(
    ("name", "strategy"), [o for o in OFFERS if o[0] in SEE_DATA and not TRAITS[o[0]].own_zones]
)
def test_it_never_spares_every_member_that_holds_data(name, strategy):
    """Node labels can put them all in one zone. A database's own zones cannot."""

    async def story(bench):
        await begin(bench, strategy)
        hold = bench.reading.refusal([bench.move_of(m, strategy) for m in bench.holders()], [])
        assert hold.cause

    Bench(name).play(story)


@pytest.mark.parametrize("name", offering(Strategy.MAINTENANCE))
def test_a_restart_is_over_only_once_the_member_is_back_and_then_leaves_nothing(name):
    async def story(bench):
        await begin(bench, Strategy.MAINTENANCE)
        await bench.prepare_until(is_prepared(bench))
        assert not bench.reading.is_void(bench.move)
        assert not bench.model.leads(bench.pod_of(bench.move.member))
        bench.advance(stage=Stage.RELEASED, released_at=bench.loop.wall())
        assert bench.reading.unrecovered(bench.move), "its pod has not even stopped"

        bench.delete_pod(bench.move.member)
        await bench.prepare_until(lambda reading: reading.unrecovered(bench.move) is None)
        assert bench.model.absentees() == {}
        bench.advance(stage=Stage.RECOVERED)
        for _ in range(2):
            await bench.finish()
            assert not list(bench.model.leftovers())
            bench.restart()
            await bench.read()

    Bench(name).play(story)


@pytest.mark.parametrize("name", offering(Strategy.EXCLUSION))
def test_an_exclusion_holds_until_the_disk_has_nothing(name):
    async def story(bench):
        await begin(bench, Strategy.EXCLUSION)
        disk = bench.pod_of(bench.move.member).disk
        assert bench.reading.unprepared(bench.move, bench.order).cause
        await bench.prepare_until(is_prepared(bench))
        assert bench.model.copies_without(disk) is None

    Bench(name).play(story)


@pytest.mark.parametrize(("name", "strategy"), OFFERS)
def test_a_move_that_is_withdrawn_leaves_nothing_whether_or_not_its_order_went_out(name, strategy):
    async def story(bench):
        await begin(bench, strategy)
        bench.advance(setup=Setup.STARTED)
        for went_out in (False, True):
            if went_out:
                await bench.driver.prepare(bench.order, bench.roster)
            bench.advance(stage=Stage.WITHDRAWN)
            try:
                await bench.finish()
            except DriverError:  # it may first wait out a write that could still be in flight
                await asyncio.sleep(30)
                await bench.finish()
            assert not list(bench.model.leftovers())
            bench.advance(stage=Stage.PREPARING)

    Bench(name).play(story)


@pytest.mark.parametrize(("name", "strategy"), OFFERS)
def test_a_replica_that_no_longer_leads_changes_nothing(name, strategy):
    async def story(bench):
        await begin(bench, strategy)
        bench.advance(setup=Setup.STARTED)
        write_only_while(lambda: False)
        with contextlib.suppress(DriverError, KubeError):
            await bench.driver.prepare(bench.order, bench.roster)
        assert not list(bench.model.leftovers())

    Bench(name).play(story)
