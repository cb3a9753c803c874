"""A node that needs no more stops only what feeds nothing else."""

import asyncio
import itertools

import anyio
import pytest
from npipeline import (
    Channel,
    ListSink,
    PipelineBuilder,
    PipelineError,
    PipelineRunner,
    SinkNode,
    StreamTransformNode,
)
from support import DEADLINE, unchanged, wait_until


@pytest.mark.parametrize("count", [0, 3])
def test_take_pulls_no_extra_item(kit, run, count):
    builder, source, sink = PipelineBuilder(), kit.source(itertools.count()), kit.sink()
    builder.add_source(source).take(count).to(sink)
    run(builder)
    assert (sink.items, sink.saw_end, source.produced) == (list(range(count)), True, count)


def test_one_branch_stops_and_the_other_gets_everything(kit, run):
    builder, quitter, stayer = PipelineBuilder(), kit.sink(limit=1), kit.sink()
    source = builder.add_source(kit.source(range(500)))
    source.to(quitter)
    source.to(stayer)
    run(builder)
    assert (quitter.items, stayer.items) == ([0], list(range(500)))


def test_an_idle_source_stops_when_all_its_branches_have(kit, run):
    builder = PipelineBuilder()
    source = builder.add_source(kit.source(range(3), idles=True)).buffer()
    source.take(2).discard()
    source.to(kit.sink(limit=3))
    run(builder)
    kit.assert_cleaned_up()


def test_a_tap_keeps_nothing_alive_and_ends_normally(kit, run):
    builder, tap = PipelineBuilder(), kit.sink()
    builder.add_source(kit.source(itertools.count())).tap(tap).take(3).discard()
    run(builder)
    assert (tap.items, tap.saw_end, tap.published) == ([0, 1, 2], True, 1)


def test_a_tap_that_stops_leaves_the_main_path_whole(kit, run):
    builder, sink = PipelineBuilder(), kit.sink()
    builder.add_source(range(500)).tap(kit.sink(limit=1)).to(sink)
    run(builder)
    assert sink.items == list(range(500))


def test_a_stream_transform_that_returns_stops_upstream_at_once(kit):
    class First(StreamTransformNode):
        def transform(self, stream, context):
            yield next(iter(stream))

    class Lingering(ListSink):
        def consume(self, stream, context):
            super().consume(stream, context)
            wait_until(lambda: source.disposals == 1)

    builder, source, sink = PipelineBuilder(), kit.source(itertools.count()), Lingering()
    builder.add_source(source).buffer().via(First).to(sink)
    PipelineRunner().run(builder)
    assert sink.items == [0]


def test_a_stop_passes_through_a_thousand_stages():
    builder, sink = PipelineBuilder(), ListSink()
    outlet = builder.add_source(itertools.count())
    for _ in range(1000):
        outlet = outlet.buffer(1)
    outlet.take(2).to(sink)
    PipelineRunner().run(builder)
    assert sink.items == [0, 1]


def test_a_stop_closes_a_source_channel_and_leaves_its_items():
    channel, builder = Channel(5), PipelineBuilder()
    channel.send_many_blocking(range(5))
    builder.add_source(channel).take(2).discard()
    PipelineRunner().run(builder)
    assert list(channel) == [2, 3, 4]


def test_a_sink_that_never_reads_is_an_error(kit, run):
    class Idle(SinkNode):
        def consume(self, stream, context):
            pass

    class AsyncIdle(SinkNode):
        async def consume(self, stream, context):
            pass

    builder = PipelineBuilder()
    builder.add_source([1]).to(AsyncIdle if kit.is_async else Idle, "idle")
    with pytest.raises(PipelineError, match=r"(?s)without reading its stream.*'idle'"):
        run(builder)


def test_a_timeout_around_a_read_loses_no_item(run):
    timed_out = Channel(1)

    async def slow(item):
        await timed_out.receive()
        return item

    class Impatient(ListSink):
        async def consume(self, stream, context):
            while True:
                with anyio.move_on_after(0.002):
                    async for item in stream:
                        self.items.append(item)
                    return
                if not len(timed_out):
                    timed_out.send_nowait(None)

    builder, sink = PipelineBuilder(), Impatient()
    builder.add_source(range(10)).map(slow).to(sink)
    run(builder)
    assert sink.items == list(range(10))


@pytest.mark.anyio
async def test_a_second_reader_of_one_stream_is_refused():
    builder = PipelineBuilder()
    outlet = builder.add_source(Channel(1)).map(unchanged)
    with anyio.fail_after(DEADLINE):
        async with PipelineRunner().stream(outlet) as items, anyio.create_task_group() as tasks:

            async def read():
                await anext(aiter(items))

            tasks.start_soon(read)
            await anyio.wait_all_tasks_blocked()
            with pytest.raises(RuntimeError, match="already being read"):
                await read()
            tasks.cancel_scope.cancel()


def test_each_read_is_its_own_awaitable():
    async def main():
        channel = Channel(2)
        async with PipelineRunner().stream(PipelineBuilder().add_source(channel)) as stream:
            items = aiter(stream)
            asyncio.ensure_future(anext(items)).cancel()
            asyncio.get_running_loop().call_later(0.01, channel.send_many_blocking, "ab")
            first = await asyncio.wait_for(anext(items), DEADLINE)
            channel.send_nowait("c")
            reads = [anext(items), anext(items)]
            assert reads[0] is not reads[1], "gather() would give one item twice"
            return first, [await read for read in reads]

    assert asyncio.run(main()) == ("a", ["b", "c"])


def test_flatten_leaves_the_callers_iterators_open():
    channel, builder = Channel(2), PipelineBuilder()
    channel.send_many_blocking([1, 2])
    builder.add_source([channel]).flatten().take(1).discard()
    PipelineRunner().run(builder)
    assert (channel.closed, len(channel)) == (False, 1)
