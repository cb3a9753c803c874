"""`timeout` on tasks and threads, by a clock that the tests move."""

import asyncio
import itertools
import threading

import anyio
import pytest
from npipeline import (
    DeadLetter,
    ListSink,
    PipelineBuilder,
    PipelineRunner,
    Retry,
    Skip,
    TransformNode,
    WorkerError,
)
from npipeline.runtime.calls.timeouts import MOST_ABANDONED
from npipeline.testing import ManualClock
from support import (
    ASYNC,
    SYNC,
    Gates,
    Kit,
    collect,
    notes,
    running,
    unchanged,
    wait_until,
    wait_until_still,
)


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture(params=[1, 2], ids=["fused", "concurrent"])
def timed(request):
    return {"timeout": 5, "concurrency": request.param, "name": "step"}


def expire(clock, gates, calls):
    wait_until(lambda: len(gates.entered) >= calls and clock.alarms)
    clock.advance(5)


def wait_for_abandoned_threads():
    wait_until(lambda: not any(each.name.endswith(" call") for each in threading.enumerate()))


def test_a_call_that_takes_too_long_fails_the_run(kit, run, clock, timed):
    gates = Gates(kit)
    with running(
        run, collect([0], lambda o: o.map(gates.function, **timed))[0], clock=clock
    ) as end:
        wait_until(lambda: gates.entered and clock.alarms == [5])
        clock.advance(4.9)
        assert not wait_until_still(end.done)
        clock.advance(0.2)
    assert type(end.exception()) is TimeoutError
    assert str(end.exception()) == "the call took longer than its timeout of 5 s"
    assert notes(end.exception()) == "in node 'step', at item 1"
    assert gates.left == ([0] if kit.is_async else [])
    gates.open(0)
    wait_for_abandoned_threads()


def test_each_attempt_of_a_task_has_the_whole_timeout(run, clock, timed):
    attempts = itertools.count()
    gates = Gates(Kit(ASYNC), held=lambda item: next(attempts) < 2)
    builder, sink = collect(
        [0], lambda o: o.map(gates.function, on_error=Retry(3, backoff=0), **timed)
    )
    with running(run, builder, clock=clock) as future:
        for call in (1, 2):
            wait_until(lambda call=call: clock.alarms == [5 * call])
            expire(clock, gates, call)
    assert (sink.items, future.result().nodes["step"].retries) == ([0], 2)
    assert clock.alarms == []


def test_an_abandoned_call_is_not_retried_and_its_result_is_not_used(run, clock, timed):
    gates, letters = Gates(Kit(SYNC), held=lambda item: item == 0), ListSink()
    handler = Retry(3, backoff=0, then=DeadLetter())
    builder, sink = collect([0], lambda o: o.map(gates.function, on_error=handler, **timed))
    builder.dead_letters.to(letters)
    with running(run, builder, clock=clock):
        expire(clock, gates, 1)
    gates.open(0)
    wait_for_abandoned_threads()
    assert (gates.entered, sink.items) == ([0], [])
    assert [(type(each.error), each.attempts) for each in letters.items] == [(TimeoutError, 1)]


def test_a_step_goes_on_after_a_timeout(kit, run, clock):
    gates = Gates(kit, held=lambda item: item == 0)
    builder, sink = collect(range(4), lambda o: o.map(gates.function, timeout=5, on_error=Skip()))
    with running(run, builder, clock=clock):
        expire(clock, gates, 1)
    gates.open(0)
    wait_for_abandoned_threads()
    assert sink.items == [1, 2, 3]


def test_abandoned_threads_are_capped():
    gates = Gates(Kit(SYNC))
    builder, _ = collect(range(99), lambda o: o.map(gates.function, timeout=5, on_error=Skip()))
    with pytest.raises(WorkerError, match=f"more than {MOST_ABANDONED} calls have timed out"):
        PipelineRunner(clock=ManualClock(jumps=True)).run(builder)
    gates.open(*range(99))
    wait_for_abandoned_threads()
    assert len(gates.entered) == MOST_ABANDONED + 1


def test_the_real_clock_cancels_a_task_whose_finally_may_await(timed):
    events = []

    async def hang(item):
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.01)
            events.append("cleaned")

    with pytest.raises(TimeoutError) as caught:
        PipelineRunner().run(collect([0], lambda o: o.map(hang, **timed | {"timeout": 0.01}))[0])
    assert events == ["cleaned"]
    assert isinstance(caught.value.__cause__, asyncio.CancelledError)


def test_the_calls_own_timeout_error_is_left_as_it_is(kit, run, timed):
    def fail(item):
        raise TimeoutError("mine")

    with pytest.raises(TimeoutError, match="mine"):
        run(collect([0], lambda o: o.map(kit.function(fail), **timed))[0])


def test_waiting_for_room_is_not_part_of_a_generators_time(kit, run, clock):
    gates, generate = Gates(kit, held=lambda item: item == 0), kit.generator(range)
    builder, sink = collect([999], lambda o: o.flat_map(generate, timeout=5).map(gates.function))
    with running(run, builder, clock=clock):
        wait_until(lambda: gates.entered)
        wait_until(lambda: not wait_until_still(lambda: clock.alarms))
        clock.advance(100)
        gates.open(0)
    assert sink.items == list(range(999))


def test_a_generator_that_times_out_adds_nothing_later(kit, run, clock):
    gates = Gates(kit, held=lambda item: item == "slow")

    def generate(item):
        yield item
        yield gates.function(item)

    async def generate_async(item):
        with anyio.CancelScope():
            yield item
            yield await gates.function(item)

    function = generate_async if kit.is_async else generate
    builder, sink = collect(
        ["slow", "next"], lambda o: o.flat_map(function, timeout=5, on_error=Skip()).map(unchanged)
    )
    with running(run, builder, clock=clock):
        expire(clock, gates, 1)
        wait_until(lambda: "next" in gates.entered)
        gates.open("slow")
    wait_for_abandoned_threads()
    assert sink.items == ["slow", "next", "next"]


def test_a_generator_that_never_suspends_times_out(run):
    async def endless(item):
        while True:
            yield item

    builder = PipelineBuilder()
    builder.add_source([0]).flat_map(endless, timeout=0.02).discard()
    with pytest.raises(TimeoutError):
        run(builder)


def test_an_abandoned_call_cannot_reject(run, clock):
    gates, letters = Gates(Kit(SYNC)), ListSink()

    class Late(TransformNode):
        def transform(self, item, context):
            gates.function(item)
            if item == 0:
                context.reject(item, KeyError())

    builder, _ = collect([0, 1], lambda o: o.via(Late, timeout=5, on_error=DeadLetter()))
    builder.dead_letters.to(letters)
    with running(run, builder, clock=clock):
        expire(clock, gates, 1)
        wait_until(lambda: 1 in gates.entered)
        gates.open(0)
        wait_until(lambda: sum(each.name.endswith(" call") for each in threading.enumerate()) == 1)
        gates.open(1)
    assert [type(each.error) for each in letters.items] == [TimeoutError]
