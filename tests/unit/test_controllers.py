"""What a controller's results cause, and what the manager does in each term, on a virtual clock."""

import asyncio
import math

import pytest
import tenacity

from nodeevictor.daemon.runtime.controller import Controller, run_controller
from nodeevictor.daemon.runtime.leadership import Leadership
from nodeevictor.daemon.runtime.manager import Manager
from nodeevictor.kube.errors import ConflictError, UnreachableError
from nodeevictor.kube.fence import check_fence
from nodeevictor.kube.topics import Topic
from nodeevictor.telemetry.metrics import Metrics
from tests.simulation.loop import VirtualLoop


class Scripted(Controller):
    """Returns or raises each of the given results in turn, and notes when it ran."""

    error_label = "report"
    backoff = tenacity.wait_exponential()

    def __init__(self, *results, source=None, takes=0):
        super().__init__()
        self.results, self.source, self.takes = list(results), source or Topic(), takes
        self.runs = []

    def start(self):
        self.began = asyncio.get_running_loop().time()
        self.queue.add("a")
        return [self.source.subscribe(self.queue.add)]

    async def reconcile(self, key):
        self.runs.append((key, round(asyncio.get_running_loop().time() - self.began)))
        await asyncio.sleep(self.takes)
        result = self.results.pop(0) if self.results else None
        if isinstance(result, Exception):
            raise result
        return result


def play(running, story):
    errors = []
    loop = VirtualLoop(lambda *error: errors.append(error))

    async def tell():
        task = asyncio.create_task(running)
        try:
            await story()
            await asyncio.sleep(100)
        finally:
            task.cancel()
            await asyncio.wait([task])
            loop.stop()

    told = loop.spawn(tell())
    loop.run_forever()
    told.result()
    assert not errors


DOWN = UnreachableError("no answer")


@pytest.mark.parametrize(
    ("results", "changes_at", "runs_at"),
    [
        pytest.param([10, 0, None], [], [0, 10, 10], id="a number is the next run"),
        pytest.param([10, None], [3], [0, 3], id="a change comes before it, and replaces it"),
        pytest.param([DOWN, DOWN, DOWN, 1, DOWN], [], [0, 1, 3, 7, 8, 9], id="errors back off"),
        pytest.param([ValueError()], [1, 2], [0, 5], id="a change does not shorten a pause"),
    ],
)
def test_a_result_sets_the_next_run(results, changes_at, runs_at):
    controller = Scripted(*results)

    async def story():
        for at in changes_at:
            asyncio.get_running_loop().call_later(at, controller.source.publish, "a")

    play(run_controller(controller, Metrics()), story)
    assert [at for _, at in controller.runs] == runs_at


def test_changes_during_a_run_cause_one_more_run_and_a_failing_key_holds_up_no_other():
    controller = Scripted(ValueError(), takes=2)

    async def story():
        await asyncio.sleep(1)
        for key in "abab":
            controller.source.publish(key)

    play(run_controller(controller, Metrics()), story)
    assert controller.runs == [("a", 0), ("b", 2), ("a", 7)]


def test_a_leaders_controller_is_new_in_each_term_and_hears_nothing_after_it():
    leadership, source, made = Leadership(lambda: 0), Topic(), []
    manager = Manager(leadership, Metrics())
    manager.add_for_leader(lambda: made.append(Scripted(source=source)) or made[-1])

    async def story():
        await asyncio.sleep(1)
        assert not made
        for epoch, key in ((1, "b"), (2, "c")):
            leadership.lead(epoch, until=math.inf)
            await asyncio.sleep(1)
            source.publish(key)
            await asyncio.sleep(1)
        leadership.follow()
        await asyncio.sleep(1)
        source.publish("d")

    play(manager.run(), story)
    assert [each.runs for each in made] == [[("a", 0), ("b", 1)], [("a", 0), ("c", 1)]]


def test_a_write_is_refused_once_the_term_has_run_out_even_if_nobody_has_noticed():
    refused, leadership = [], Leadership(lambda: asyncio.get_running_loop().time())

    class Writer(Scripted):
        async def reconcile(self, key):
            for seconds in (1, 10):
                await asyncio.sleep(seconds)
                try:
                    check_fence()
                except ConflictError:
                    refused.append(seconds)

    manager = Manager(leadership, Metrics())
    manager.add_for_leader(Writer)

    async def story():
        leadership.lead(1, until=asyncio.get_running_loop().time() + 5)

    play(manager.run(), story)
    assert refused == [10]
