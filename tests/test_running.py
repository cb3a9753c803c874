"""The ways to run a pipeline."""

import asyncio
import contextvars
import itertools
import threading
import time

import anyio
import anyio.lowlevel
import pytest
from npipeline import (
    CancellationToken,
    Channel,
    CompositeNode,
    DataStream,
    ListSink,
    NodeKind,
    PipelineBuilder,
    PipelineCancelled,
    PipelineContext,
    PipelineDefinition,
    PipelineRunner,
    TransformNode,
)
from support import (
    DEADLINE,
    AsyncSource,
    Boom,
    Sink,
    Source,
    fail_on,
    in_thread,
    unchanged,
    wait_until,
)


class Scale(TransformNode):
    def setup(self, context):
        self.factor = context.parameters["factor"]

    def transform(self, item, context):
        context.parameters["seen"].append((item * self.factor, context.node_name, id(self)))


class Scaling(PipelineDefinition):
    def define(self, builder, context):
        source = builder.add_source(range(context.parameters["count"]))
        scale = builder.add_transform(Scale, "scale")
        builder.connect(source, scale)
        builder.connect(scale, builder.add_sink(ListSink[None]))


class AsyncScaling(Scaling):
    async def define(self, builder, context):
        await anyio.lowlevel.checkpoint()
        super().define(builder, context)


@pytest.mark.parametrize("definition", [Scaling, Scaling(), AsyncScaling])
def test_a_definition_and_its_nodes_get_the_parameters(run, definition):
    seen = []
    run(definition, PipelineContext({"count": 2, "factor": 10, "seen": seen}))
    assert [each[:2] for each in seen] == [(0, "scale"), (10, "scale")]


RESULTS = ListSink()
_builder = PipelineBuilder()
_builder.add_source(AsyncSource(range(3))).buffer().to(RESULTS)
BUILT_AT_IMPORT = _builder.build()


def test_a_pipeline_built_at_import_runs_again_on_other_loops(run):
    RESULTS.items.clear()
    assert [run(BUILT_AT_IMPORT).nodes["buffer"].items_out for _ in range(2)] == [3, 3]
    assert RESULTS.items == [0, 1, 2] * 2


def test_the_node_factory_makes_each_class_anew_even_in_another_colour():
    class Step(TransformNode):
        pass

    class Real(Step):
        async def transform(self, item, context):
            return -item

    class Inner(CompositeNode):
        def __init__(self, step):
            self.step = step

        def define(self, upstream):
            return upstream.via(self.step)

    made = []

    def factory(cls):
        made.append(Real() if cls is Step else Inner(Step))
        return made[-1]

    builder, sink = PipelineBuilder(), ListSink()
    builder.add_source([1]).via(Inner).to(sink)
    for _ in range(2):
        PipelineRunner(node_factory=factory).run(builder)
    assert (sink.items, [type(node) for node in made]) == ([-1, -1], [Inner, Real] * 2)


def test_a_node_that_cannot_be_made_is_named():
    builder = PipelineBuilder()
    builder.add_source([1]).via(TransformNode, "abstract").discard()
    with pytest.raises(TypeError, match="in node 'abstract'"):
        PipelineRunner().run(builder)


def test_a_single_stage_runs_on_the_calling_thread_unless_it_has_a_token():
    builder, threads = PipelineBuilder(), []
    builder.add_source([1]).for_each(lambda _: threads.append(threading.current_thread()))
    PipelineRunner().run(builder)
    PipelineRunner().run(builder, PipelineContext(cancellation=CancellationToken()))
    assert [thread is threading.current_thread() for thread in threads] == [True, False]


@pytest.mark.anyio
async def test_run_blocks_inside_a_running_loop(kit):
    builder, sink = PipelineBuilder(), kit.sink()
    builder.add_source([0]).map(lambda item: anyio.run(anyio.sleep, item)).to(sink)
    PipelineRunner().run(builder)
    assert sink.items == [None]


def test_nodes_see_the_callers_context_variables(kit, run):
    variable, builder, sink = contextvars.ContextVar("variable"), PipelineBuilder(), kit.sink()
    builder.add_source([1]).buffer().map(kit.function(lambda _: variable.get())).to(sink)
    variable.set("outer")
    run(builder)
    assert sink.items == ["outer"]


def test_a_token_cancelled_beforehand_sets_nothing_up(kit, run):
    token, builder = CancellationToken(), PipelineBuilder()
    builder.add_source(kit.source([1])).buffer().to(kit.sink())
    token.cancel()
    with pytest.raises(PipelineCancelled):
        run(builder, PipelineContext(cancellation=token))
    assert [node.setups for node in kit.nodes] == [0, 0]


def test_a_failure_does_not_cancel_the_callers_token():
    token, builder = CancellationToken(), PipelineBuilder()
    builder.add_source([1]).for_each(fail_on(1))
    with pytest.raises(Boom):
        PipelineRunner().run(builder, PipelineContext(cancellation=token))
    assert not token.cancelled


@pytest.mark.anyio
async def test_waiting_for_a_token():
    token = CancellationToken()
    assert (token.wait(0.001), await token.wait_async(0.001)) == (False, False)
    in_thread(token.cancel)
    assert (await token.wait_async(), token.wait(), token.cancelled) == (True, True, True)


def test_a_native_cancel_of_the_task_cleans_up(kit):
    async def main():
        builder, sink = PipelineBuilder(), kit.sink()
        builder.add_source(kit.source([1], idles=True)).to(sink)
        task = asyncio.create_task(PipelineRunner().run_async(builder))
        while not sink.items:  # noqa: ASYNC110
            await asyncio.sleep(0.001)
        while task.cancel():  # noqa: ASYNC110
            await asyncio.sleep(0)
        assert task.cancelled()
        kit.assert_cleaned_up()

    asyncio.run(main())


def test_a_run_left_behind_by_asyncio_run_cleans_up(kit):
    async def main():
        builder, sink = PipelineBuilder(), kit.sink()
        builder.add_source(kit.source([1], idles=True)).buffer().to(sink)
        task = asyncio.create_task(PipelineRunner().run_async(builder))
        while not sink.items:  # noqa: ASYNC110
            await asyncio.sleep(0.001)
        return task

    assert asyncio.run(main()).cancelled()
    kit.assert_cleaned_up()


def test_the_result_counts_items_and_time(run):
    def slow(batch):
        # The last batch follows the end of the source, and finds the queue full.
        wait_until(lambda: source.closed)
        time.sleep(0.05)

    builder, source = PipelineBuilder(), Source(range(10))
    odd = builder.add_source(source, "numbers").filter(lambda n: n % 2, name="odd")
    odd.batch(2, name="pairs").buffer(1).for_each(slow)
    result = run(builder)
    assert {name: (n.kind, n.items_in, n.items_out) for name, n in result.nodes.items()} == {
        "numbers": (NodeKind.SOURCE, 0, 10),
        "odd": (NodeKind.TRANSFORM, 10, 5),
        "pairs": (NodeKind.BATCH, 5, 3),
        "buffer": (NodeKind.STREAM_TRANSFORM, 3, 3),
        "slow": (NodeKind.SINK, 3, 0),
    }
    first, second = result.stages
    assert (first.nodes, second.nodes) == (("numbers", "odd", "pairs"), ("buffer", "slow"))
    assert result.duration >= second.busy >= 0.15
    assert first.blocked > 0 == first.starved == second.blocked
    assert (result.drained, result.tap_errors) == (False, [])


@pytest.mark.parametrize("buffered", [False, True])
def test_stream_makes_the_caller_the_sink_and_leaving_stops_the_run(kit, buffered):
    builder, tap = PipelineBuilder(), kit.sink()
    outlet = builder.add_source(kit.source(itertools.count()))
    if buffered:
        outlet = outlet.tap(tap).buffer()
    with PipelineRunner().stream(outlet) as items:
        assert list(itertools.islice(items, 3)) == [0, 1, 2]
    assert tap.published == buffered
    kit.assert_cleaned_up()
    with pytest.raises(PipelineCancelled):
        list(items)


@pytest.mark.anyio
async def test_async_stream(kit):
    outlet = PipelineBuilder().add_source(kit.source(range(100), idles=True))
    async with PipelineRunner().stream(outlet) as items:
        async for item in items:
            if item == 99:
                break
    assert kit.nodes[0].disposals == 1


def test_a_streams_failure_is_raised_by_the_loop_once(kit):
    outlet = PipelineBuilder().add_source(range(5)).map(kit.function(fail_on(2)))
    with PipelineRunner().stream(outlet) as items, pytest.raises(Boom):
        list(items)
    with pytest.raises(Boom), PipelineRunner().stream(outlet) as items:
        list(items)


@pytest.mark.anyio
async def test_an_async_streams_failure_is_raised_by_the_loop(kit):
    outlet = PipelineBuilder().add_source(range(5)).map(kit.function(fail_on(2)))
    async with PipelineRunner().stream(outlet) as items:
        with pytest.raises(Boom):
            [item async for item in items]


def test_a_failed_setup_is_raised_by_a_stream(kit):
    source = kit.source([1])
    source.setup = lambda context: 1 / 0
    outlet = PipelineBuilder().add_source(source)
    with PipelineRunner().stream(outlet) as items, pytest.raises(ZeroDivisionError):
        list(items)


@pytest.mark.parametrize("way", ["start", "stream"])
def test_an_error_in_the_block_cancels_the_run(kit, way):
    builder, tap = PipelineBuilder(), kit.sink()
    outlet = builder.add_source(kit.source([1], idles=True)).tap(tap)
    outlet.discard()
    entered = PipelineRunner().start(builder) if way == "start" else PipelineRunner().stream(outlet)
    with pytest.raises(Boom), entered:
        raise Boom
    assert (tap.published, entered.done, entered.result) == (0, True, None)
    kit.assert_cleaned_up()


def test_start_is_live_and_leaving_waits_for_bounded_sources(kit):
    channel, builder, live, bounded = Channel(1), PipelineBuilder(), kit.sink(), kit.sink()
    builder.add_source(channel).to(live, "live")
    builder.add_source(range(50_000)).to(bounded)
    with PipelineRunner().start(builder) as run:
        channel.send_blocking(1)
        wait_until(lambda: run.nodes["live"].items_in == 1)
        assert (run.done, run.result) == (False, None)
    assert (run.done, run.result.drained, len(bounded.items), live.published) == (
        True,
        True,
        50_000,
        1,
    )


@pytest.mark.anyio
async def test_a_background_failure_shows_in_done_and_is_raised_on_leaving(kit):
    builder = PipelineBuilder()
    builder.add_source([1]).for_each(kit.function(fail_on(1)))
    with pytest.raises(Boom), anyio.fail_after(DEADLINE):  # noqa: PT012
        async with PipelineRunner().start(builder) as run:
            while not run.done:  # noqa: ASYNC110
                await anyio.sleep(0.001)
            reached_the_end = True
    assert reached_the_end


def test_a_pipeline_can_run_inside_a_node():
    def inner(count):
        with PipelineRunner().stream(PipelineBuilder().add_source(range(count)).buffer()) as items:
            yield from items

    builder, sink = PipelineBuilder(), Sink(limit=4)
    builder.add_source([2, 10**9]).flat_map(inner).to(sink)
    PipelineRunner().run(builder)
    assert sink.items == [0, 1, 0, 1]


@pytest.mark.anyio
async def test_a_node_can_be_tested_by_calling_it(kit):
    node, context = kit.stream_transform(unchanged), PipelineContext()
    outputs = DataStream(node.transform(DataStream([1, 2]), context))
    assert [item async for item in outputs] == [1, 2]
    assert list(DataStream(range(5)).batches(2)) == [[0, 1], [2, 3], [4]]
    with pytest.raises(Boom):
        context.reject(1, Boom())


def test_leaving_a_stream_drains_an_endless_source_that_has_another_sink(kit):
    outlet, other = PipelineBuilder().add_source(kit.source(itertools.count())), kit.sink()
    outlet.to(other)
    with PipelineRunner().stream(outlet) as items:
        next(iter(items))
    assert (other.saw_end, len(other.items)) == (True, kit.nodes[0].produced)


@pytest.mark.anyio
async def test_a_block_may_be_left_by_another_task(kit):
    async def rows():
        outlet = PipelineBuilder().add_source(kit.source(itertools.count()))
        async with PipelineRunner().stream(outlet) as items:
            async for item in items:
                yield item

    generator = rows()
    assert await anext(generator) == 0
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(generator.aclose)
    assert kit.nodes[0].disposals == 1
