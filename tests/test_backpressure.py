"""Queues are bounded, items are prompt, and an idle pipeline sleeps."""

import itertools
import threading
from datetime import timedelta

import anyio
import pytest
from npipeline import (
    Channel,
    ChannelClosed,
    ListSink,
    PipelineBuilder,
    PipelineRunner,
    SinkNode,
)
from npipeline.runtime.waits import Waits
from support import (
    DEADLINE,
    AsyncSink,
    Boom,
    Sink,
    in_thread,
    unchanged,
    wait_until,
    wait_until_still,
)


def produced_while_stalled(kit, between, items=None):
    """How many items an endless source gives while the sink holds its first."""
    release = threading.Event()
    builder, source = PipelineBuilder(), kit.source(items or itertools.count())
    sink = Sink(limit=1, on_item=lambda _: release.wait(DEADLINE))
    between(builder.add_source(source)).to(sink)
    with PipelineRunner().start(builder):
        wait_until(lambda: sink.items)
        produced = wait_until_still(lambda: source.produced)
        release.set()
    return produced


@pytest.mark.parametrize("capacity", [1, 3, 100])
def test_the_capacity_waits_and_one_more_in_each_neighbour(kit, capacity):
    assert produced_while_stalled(kit, lambda outlet: outlet.buffer(capacity)) == capacity + 2


def test_the_default_capacity_starts_small(kit):
    assert produced_while_stalled(kit, lambda outlet: outlet.buffer()) == 8 + 2


def test_a_queued_batch_weighs_its_length(kit):
    def batched(outlet):
        return outlet.buffer(1).batch(10).buffer(30)

    assert produced_while_stalled(kit, batched) == (30 + 2 * 10) + (1 + 1)


def test_large_text_takes_more_of_an_adaptive_queue(kit):
    large = itertools.repeat("x" * 1_000_000)
    assert produced_while_stalled(kit, lambda outlet: outlet.buffer(), large) == 3


WIDE = dict.fromkeys(range(15 * 16))


@pytest.mark.parametrize("make", [lambda: WIDE, lambda: {key: [] for key in "abcd"}])
def test_an_adaptive_queue_of_wide_or_nested_records_stays_short(make):
    builder, made, ahead = PipelineBuilder(), [], []
    source = builder.add_source(made.append(None) or make() for _ in range(20_000))
    source.buffer().for_each(lambda _: ahead.append(len(made) - len(ahead)))
    PipelineRunner().run(builder)
    assert max(ahead) <= 4096 // 16 + 2


def test_flat_map_streams_its_generator(kit, run):
    builder, sink = PipelineBuilder(), kit.sink(limit=3)
    builder.add_source([0]).flat_map(kit.generator(itertools.count)).to(sink)
    run(builder)
    assert sink.items == [0, 1, 2]
    kit.assert_cleaned_up()


def test_an_endless_producer_thread_is_held_back_by_a_slow_async_sink():
    channel, sent, release = Channel(4), [], Channel(1)

    def produce():
        with pytest.raises(ChannelClosed):  # noqa: PT012
            for number in itertools.count():
                channel.send_blocking(number)
                sent.append(number)

    class Slow(AsyncSink):
        async def consume(self, stream, context):
            async for item in stream:
                self.items.append(item)
                await anext(release, None)

    builder, sink = PipelineBuilder(), Slow()
    builder.add_source(channel).to(sink)
    with PipelineRunner().start(builder):
        producer = in_thread(produce)
        wait_until(lambda: len(sent) >= 5)
        assert wait_until_still(lambda: len(sent)) == 5
        release.close()
    producer.join(DEADLINE)
    assert sink.items == sent


@pytest.mark.parametrize(
    ("overflow", "kept"), [("drop_oldest", [0, 7, 8, 9]), ("drop_newest", [0, 1, 2, 3])]
)
def test_drops_are_counted(run, overflow, kept):
    holding, finished = threading.Event(), threading.Event()

    def items():
        yield 0
        holding.wait(DEADLINE)
        yield from range(1, 10)
        finished.set()

    builder = PipelineBuilder()
    sink = Sink(on_item=lambda _: (holding.set(), finished.wait(DEADLINE)))
    builder.add_source(items()).buffer(3, overflow, name="lossy").to(sink)
    stats = run(builder).nodes["lossy"]
    assert sink.items == kept
    assert (stats.items_in, stats.items_out, stats.dropped) == (10, 4, 6)


def test_a_dropping_buffer_does_not_drop_a_failure(kit, run):
    def items():
        yield from range(100)
        raise Boom

    builder = PipelineBuilder()
    builder.add_source(kit.source(items())).buffer(1, "drop_newest").to(kit.sink())
    with pytest.raises(Boom):
        run(builder)


def test_an_item_does_not_wait_for_a_later_one(kit):
    source, results = Channel(1), Channel(1)
    builder = PipelineBuilder()
    outlet = builder.add_source(source).map(kit.function(unchanged)).buffer(1000)
    outlet.via(kit.stream_transform(unchanged)).tap(kit.sink()).for_each(results.send)
    with PipelineRunner().start(builder):
        for number in range(20):
            source.send_blocking(number)
            assert results.receive_blocking() == number


def test_a_quiet_source_beside_an_ended_one_causes_no_wake_ups(kit, monkeypatch):
    waits, begin_wait = [], Waits.begin
    monkeypatch.setattr(Waits, "begin", lambda *a: waits.append(a[2]) or begin_wait(*a))
    quiet, builder, sink = Channel(1), PipelineBuilder(), kit.sink()
    builder.add_source(quiet).merge(builder.add_source([1])).to(sink)
    with PipelineRunner().start(builder):
        wait_until(lambda: sink.items == [1])
        assert wait_until_still(lambda: len(waits)) < 10
        assert set(waits) == {None}, "a wait has a timeout"
        quiet.send_nowait(2)
        wait_until(lambda: sink.items == [1, 2])


@pytest.mark.parametrize("count", [0, 10_000])
def test_a_short_batch_arrives_before_the_run_returns(kit, run, count):
    builder, sink = PipelineBuilder(), kit.sink()
    builder.add_source(kit.source(range(count))).batch(10_001, timedelta(hours=1)).to(sink)
    run(builder)
    assert sink.items == ([list(range(count))] if count else [])


def test_a_batch_timeout_fires_with_no_further_input(kit):
    builder, sink = PipelineBuilder(), kit.sink()
    builder.add_source(kit.source([1], idles=True)).batch(100, 0.01).to(sink)
    with PipelineRunner().start(builder):
        wait_until(lambda: sink.items == [[1]])


def test_a_batch_timeout_fires_under_a_flood():
    builder, sink = PipelineBuilder(), ListSink()
    builder.add_source(itertools.repeat(0)).batch(10**12, 0.01).map(len).take(3).to(sink)
    PipelineRunner().run(builder)
    assert len(sink.items) == 3


def test_batches_gives_what_is_ready_without_waiting_for_more(kit):
    class Batches(SinkNode):
        def consume(self, stream, context):
            for batch in stream.batches(3):
                seen.send_blocking(batch)

    class AsyncBatches(SinkNode):
        async def consume(self, stream, context):
            async for batch in stream.batches(3):
                await seen.send(batch)

    source, seen, builder = Channel(5), Channel(5), PipelineBuilder()
    source.send_many_blocking(range(5))
    builder.add_source(source).to(AsyncBatches if kit.is_async else Batches)
    with PipelineRunner().start(builder):
        assert [seen.receive_blocking(), seen.receive_blocking()] == [[0, 1, 2], [3, 4]]


@pytest.mark.anyio
async def test_a_busy_async_stage_lets_other_tasks_run():
    async def zeros():
        while True:
            yield 0

    builder = PipelineBuilder()
    builder.add_source(zeros()).discard(name="end")
    async with PipelineRunner().start(builder) as run:
        while run.nodes["end"].items_in < 100_000:  # noqa: ASYNC110
            await anyio.sleep(0.001)
    assert run.result.drained
