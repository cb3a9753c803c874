"""`map_with_state`, `distinct` and `batch` by key."""

import weakref
from contextlib import contextmanager

import anyio.lowlevel
import pytest
from npipeline import Channel, ListSink, PipelineBuilder, PipelineRunner, Retry, Skip
from npipeline.testing import ManualClock
from support import Boom, collect, output, wait_until


def source(items):
    return PipelineBuilder().add_source(items)


def in_colour(kit, function):
    async def suspending(state, item):
        await anyio.lowlevel.checkpoint()
        return function(state, item)

    return suspending if kit.is_async else function


def count_to_two(count, item):
    if item == "a!":
        raise Boom
    count = (count or 0) + 1
    return None if count == 2 else count, f"{item}{count}"


def test_each_key_has_its_state_until_none_forgets_it(kit, run):
    function, items = in_colour(kit, count_to_two), ["a", "b", "a!", "a", "a", "b"]
    handler = Retry(2, backoff=0, then=Skip())
    builder, sink = collect(
        items, lambda o: o.map_with_state(function, 0, on_error=handler, name="n")
    )
    stats = run(builder).nodes["n"]
    assert (sink.items, stats.retries, stats.skipped) == (["a1", "b1", "a2", "a1", "b2"], 1, 1)
    assert output(source("abc").map_with_state(function, None)) == ["a1", "b2", "c1"]


def test_a_function_that_returns_no_pair_is_told_so():
    with pytest.raises(TypeError, match=r"must return a pair, \(state, output\), not this str"):
        output(source(["ab"]).map_with_state(lambda state, item: item, 0))


def test_distinct_keeps_the_first_of_each_key():
    assert output(source([2, None, 2.0, 1, None, True]).distinct()) == [2, None, 1]
    assert output(source(["ab", "ac", "bb"]).distinct(0)) == ["ab", "bb"]


def test_batches_by_key_leave_when_full_and_at_the_end():
    batches = output(source(["a1", "b1", "c1", "a2", "a3"]).batch(2, key=0))
    assert batches == [["a1", "a2"], ["b1"], ["c1"], ["a3"]]


@contextmanager
def live(step):
    channel, clock, sent = Channel(9), ManualClock(), []
    builder, sink = collect(channel, step, ListSink())
    with PipelineRunner(clock=clock).start(builder) as run:

        def send(item, then_wait_for):
            channel.send_blocking(item)
            sent.append(None)
            wait_until(lambda: run.nodes["step"].items_in == len(sent))
            wait_until(lambda: clock.alarms == [then_wait_for])

        yield send, sink.items, clock


def test_a_ttl_counts_from_the_keys_last_item():
    with live(lambda o: o.distinct(ttl=10, name="step")) as (send, items, clock):
        for now in (0, 9, 18, 28):
            clock.advance_to(now)
            send("a", then_wait_for=now + 10)
    assert items == ["a", "a"]


class Thing:
    pass


@pytest.mark.parametrize(
    "step",
    [
        lambda o: o.distinct(ttl=10, name="step").map(id),
        lambda o: o.map_with_state(lambda state, item: (item, 0), id, ttl=10, name="step"),
    ],
)
def test_expired_state_is_freed_though_its_key_never_returns(step):
    with live(step) as (send, _, clock):
        alive = weakref.ref(thing := Thing())
        send(thing, then_wait_for=10)
        del thing
        assert alive()
        clock.advance(10)
        wait_until(lambda: alive() is None and not clock.alarms)


def test_each_keys_timeout_counts_from_its_first_item():
    with live(lambda o: o.batch(9, 10, key=0, name="step")) as (send, batches, clock):
        for item in ("a1", "b1", "a2"):
            send(item, then_wait_for=10)
            clock.advance(3)
        clock.advance(1)
        wait_until(lambda: clock.alarms == [13])
        assert batches == [["a1", "a2"]]
    assert batches == [["a1", "a2"], ["b1"]]


def test_a_plain_batchs_timeout_also_goes_by_the_runs_clock():
    with live(lambda o: o.batch(9, 3600, name="step")) as (send, batches, clock):
        send("a", then_wait_for=3600)
        clock.advance(3600)
        wait_until(lambda: batches == [["a"]])
