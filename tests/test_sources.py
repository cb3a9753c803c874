"""What can be a source, partitions and their origins, and draining."""

import itertools
import threading
import time

import anyio
import anyio.lowlevel
import pytest
from npipeline import (
    CancellationToken,
    Channel,
    ChannelClosed,
    DataStream,
    ListSink,
    PipelineBuilder,
    PipelineContext,
    PipelineRunner,
    SinkNode,
    SourceNode,
    TransformNode,
)
from npipeline.model.cancellation import NodeToken
from support import DEADLINE, AsyncSource, Boom, Sink, fail_on, in_thread, unchanged, wait_until


async def count_to(stop):
    for number in range(stop):
        await anyio.lowlevel.checkpoint()
        yield number


class ReturnsList(SourceNode):
    def open_stream(self, context):
        return [0, 1, 2]


class ReturnsAsync(SourceNode):
    def open_stream(self, context):
        return count_to(3)


class AwaitsList(SourceNode):
    async def open_stream(self, context):
        await anyio.lowlevel.checkpoint()
        return [0, 1, 2]


class AwaitsAsync(SourceNode):
    async def open_stream(self, context):
        return count_to(3)


@pytest.mark.parametrize(
    "make",
    [
        lambda: ReturnsList,
        lambda: ReturnsAsync,
        lambda: AwaitsList,
        lambda: AwaitsAsync,
        lambda: count_to(3),
        lambda: iter([0, 1, 2]),
        lambda: DataStream(range(3)),
        lambda: DataStream(count_to(3)),
    ],
)
def test_every_form_of_source(kit, run, make):
    builder, sink = PipelineBuilder(), kit.sink()
    builder.add_source(make(), "source").to(sink)
    assert run(builder).nodes["source"].items_out == 3
    assert sink.items == [0, 1, 2]


def test_any_value_is_an_item(kit, run):
    builder, sink = PipelineBuilder(), kit.sink()
    items = [None, (), (1, 2), StopIteration(1), StopAsyncIteration(), Boom(), StopIteration]
    builder.add_source(kit.source(items)).buffer().map(kit.function(unchanged)).to(sink)
    run(builder)
    assert sink.items == items


def test_a_used_up_iterator_is_refused_the_second_time():
    builder = PipelineBuilder()
    builder.add_source(iter([1])).discard()
    PipelineRunner().run(builder)
    with pytest.raises(RuntimeError, match="an earlier run used up"):
        PipelineRunner().run(builder)


class Parts(SourceNode):
    """Gives three items for each partition. Unless it is bounded, they must all be open at once."""

    def __init__(self, names, bounded=False, then=None):
        self.names, self.bounded, self.then = names, bounded, then
        self.open, self.left_open = set(), None

    def partitions(self):
        return self.names

    def dispose(self):
        self.left_open = set(self.open)

    def items(self, name):
        return (f"{name}{number}" for number in range(3))

    def open_stream(self, context):
        self.open.add(context.partition)
        try:
            yield from self.items(context.partition)
            if self.then:
                self.then(context.partition)
                context.cancellation.wait()
        finally:
            self.open.remove(context.partition)


class AsyncParts(Parts):
    async def partitions(self):
        return self.names

    async def open_stream(self, context):
        self.open.add(context.partition)
        try:
            for item in self.items(context.partition):
                yield item
            if self.then:
                self.then(context.partition)
                await anyio.sleep_forever()
        finally:
            self.open.remove(context.partition)


class DeferredParts(AsyncParts):
    def open_stream(self, context):
        return super().open_stream(context)


@pytest.fixture(params=[Parts, AsyncParts, DeferredParts])
def parts(request):
    return request.param


@pytest.mark.parametrize("names", ["", "abc"])
def test_a_bounded_sources_partitions_are_read_in_order(parts, run, names):
    builder, sink = PipelineBuilder(), ListSink()
    builder.add_source(parts(names, bounded=True)).to(sink)
    run(builder)
    assert sink.items == [f"{name}{number}" for name in names for number in range(3)]


def test_other_partitions_are_read_together_and_closed_before_dispose(parts, run):
    builder, source, sink = PipelineBuilder(), parts("abc", then=unchanged), ListSink()
    builder.add_source(source).take(9).to(sink)
    run(builder)
    assert sorted(sink.items, key=lambda item: item[0]) == [a + b for a in "abc" for b in "012"]
    assert source.left_open == set()


def test_one_partitions_failure_stops_the_others(parts, run):
    builder, source = PipelineBuilder(), parts("abc", then=fail_on("b"))
    builder.add_source(source, "parts").discard()
    with pytest.raises(Boom, match="in node 'parts'"):
        run(builder)
    assert source.left_open == set()


def test_a_drain_reaches_every_partition(parts):
    builder, sink = PipelineBuilder(), Sink()
    builder.add_source(parts("abc", then=unchanged)).to(sink)
    with PipelineRunner().start(builder):
        wait_until(lambda: len(sink.items) == 9)
    assert (sink.saw_end, sink.published) == (True, 1)


@pytest.mark.parametrize("bounded", [False, True])
def test_origins_travel_with_the_items(parts, kit, bounded):
    class Origins(SinkNode):
        def consume(self, stream, context):
            self.seen = {(item[:-1], iter(stream).origin) for item in stream}

    builder, sink = PipelineBuilder(), Origins()
    source = builder.add_source(parts("ab", bounded)).via(kit.stream_transform(unchanged))
    source.map("x{}".format).merge(source.buffer(1)).via(kit.stream_transform(unchanged)).to(sink)
    PipelineRunner().run(builder)
    assert sorted(path for path, _ in sink.seen) == ["a", "b", "xa", "xb"]
    assert len({origin for _, origin in sink.seen}) == 4


def test_a_drain_closes_and_empties_a_channel(kit):
    channel, builder, sink = Channel(100), PipelineBuilder(), kit.sink()
    builder.add_source(channel).to(sink)
    with PipelineRunner().start(builder):
        channel.send_many_blocking(range(100))
    assert (sink.items, channel.closed) == (list(range(100)), True)


def test_senders_find_out_when_the_run_dies(kit):
    channel, builder = Channel(1), PipelineBuilder()
    builder.add_source(channel).for_each(kit.function(fail_on(1)))
    with pytest.raises(Boom) as caught, PipelineRunner().start(builder):
        channel.send_many_blocking(range(1000))
    assert ChannelClosed.__name__ in caught.value.__notes__[-1]


def test_a_drain_that_cuts_a_bounded_source_short_publishes_nothing(kit, run, caplog):
    token, builder = CancellationToken(), PipelineBuilder()
    sink = kit.sink(on_item=lambda _: token.drain())
    builder.add_source(kit.source(range(10**9), bounded=True)).to(sink, "report")
    assert run(builder, PipelineContext(cancellation=token)).drained
    assert (sink.saw_end, sink.published) == (True, 0)
    assert "'report' publishes nothing" in caplog.text


def test_a_drain_after_a_bounded_source_has_ended_publishes(kit, run):
    token, builder, source = CancellationToken(), PipelineBuilder(), kit.source([1], bounded=True)
    sink = Sink(on_item=lambda _: (wait_until(lambda: source.disposals), token.drain()))
    builder.add_source(source).buffer().to(sink)
    run(builder, PipelineContext(cancellation=token))
    assert sink.published == 1


def test_a_drain_does_not_cancel_the_node_after_an_async_source(run):
    token, finished = CancellationToken(), []

    async def slow(item):
        token.drain()
        await anyio.sleep(0.02)
        finished.append(item)

    builder = PipelineBuilder()
    builder.add_source(AsyncSource([1, 2], idles=True)).for_each(slow)
    run(builder, PipelineContext(cancellation=token))
    assert finished == [1]


def test_the_end_of_a_stage_may_await_after_its_source_was_interrupted(run):
    token, finished = CancellationToken(), []

    async def source():
        yield 1
        threading.Timer(0.01, token.drain).start()
        await anyio.sleep(DEADLINE)

    async def slow(batch):
        await anyio.sleep(0.02)
        finished.append(batch)

    builder = PipelineBuilder()
    builder.add_source(source()).batch(10).for_each(slow)
    run(builder, PipelineContext(cancellation=token))
    assert finished == [[1]]


def test_a_node_can_drain_its_own_run():
    class Enough(TransformNode):
        def transform(self, item, context):
            if item == 2:
                context.cancellation.drain()
            assert not context.cancellation.cancelled
            return item

    builder, sink = PipelineBuilder(), ListSink()
    builder.add_source(itertools.count()).via(Enough).to(sink)
    assert PipelineRunner().run(builder).drained
    assert sink.items == [0, 1, 2]


def test_a_bounded_source_that_ends_on_its_token_was_still_cut_short(monkeypatch):
    class Watching(SourceNode):
        bounded = True

        def open_stream(self, context):
            async def items():
                while not context.cancellation.cancelled:
                    yield 1

            return items()

    # The source gets time to notice its token before the drain goes on.
    fire = NodeToken.fire
    monkeypatch.setattr(NodeToken, "fire", lambda token: (fire(token), time.sleep(0.02)))
    token, builder, sink = CancellationToken(), PipelineBuilder(), Sink()
    builder.add_source(Watching).to(sink)
    drainer = in_thread(lambda: (wait_until(lambda: sink.items), token.drain()))
    PipelineRunner().run(builder, PipelineContext(cancellation=token))
    drainer.join(DEADLINE)
    assert (sink.saw_end, sink.published) == (True, 0)


def test_a_drain_lets_an_async_setup_finish(kit):
    source, builder = kit.source([1]), PipelineBuilder()
    source.setup = lambda context: anyio.sleep(0.05)
    builder.add_source(source).discard()
    with PipelineRunner().start(builder) as run:
        pass
    assert (run.result.drained, source.disposals) == (True, 1)


def test_a_drain_lets_an_ended_stream_close(run):
    token, closed = CancellationToken(), []

    class Cursor(SourceNode):
        async def open_stream(self, context):
            return self

        def __aiter__(self):
            return self

        async def __anext__(self):
            raise StopAsyncIteration

        async def aclose(self):
            token.drain()
            await anyio.sleep(0.02)
            closed.append(self)

    builder = PipelineBuilder()
    builder.add_source(Cursor).discard()
    run(builder, PipelineContext(cancellation=token))
    assert len(closed) == 1


@pytest.mark.parametrize("items", [[0, 1, 2], range(3), range(10**30)])
def test_a_drain_at_the_last_item_of_a_collection_cuts_nothing_short(items):
    token, builder = CancellationToken(), PipelineBuilder()
    sink = Sink(on_item=lambda item: item == 2 and token.drain())
    builder.add_source(items).to(sink)
    PipelineRunner().run(builder, PipelineContext(cancellation=token))
    assert (sink.items, sink.published) == ([0, 1, 2], items != range(10**30))


def test_a_list_that_changes_during_the_run_is_read_as_a_loop_would():
    items, seen, builder = [0, 1, 2], [], PipelineBuilder()

    def visit(item):
        seen.append(item)
        items[:] = [0, 1, 2, 3, 4] if item < 3 else []

    builder.add_source(items).for_each(visit)
    PipelineRunner().run(builder)
    assert seen == [0, 1, 2, 3]
